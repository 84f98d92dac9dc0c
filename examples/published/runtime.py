"""Runs a published model for the programs beside this file. It imports only the runtime that the model needs.

A TensorFlow run's model needs `pip install ai-edge-litert`, and a PyTorch run's `pip install onnxruntime`.
"""

import os
import sys

import numpy as np


def open_model(version, facts):
    """Return a function that takes one example, and returns a flat array for each of the model's outputs."""
    path, (form,) = str(version / facts["file"]), facts["inputs"]
    if facts["model_format"] not in ("litert", "onnx"):
        sys.exit(f"{path} is neither LiteRT nor ONNX. Run fleet publish --format litert.")
    run = open_onnx(path) if facts["model_format"] == "onnx" else open_litert(path)
    return lambda example: [each.ravel() for each in run(np.asarray(example, "float32").reshape(1, *form["shape"]))]


def open_litert(path):
    from ai_edge_litert.interpreter import Interpreter

    model = Interpreter(path)
    model.allocate_tensors()
    (taken,) = model.get_input_details()

    def run(batch):
        model.set_tensor(taken["index"], batch)
        model.invoke()
        return [model.get_tensor(each["index"]) for each in model.get_output_details()]

    return run


def open_onnx(path):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, on import
    from onnxruntime import InferenceSession

    session = InferenceSession(path, providers=["CPUExecutionProvider"])
    (taken,) = session.get_inputs()
    return lambda batch: session.run(None, {taken.name: batch})
