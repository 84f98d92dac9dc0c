"""Runs a light model's frozen front in LiteRT or ONNX Runtime, one example at a time.

The runtime is loaded only when an example's features are not in the cache.
"""

import ctypes
import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable, List, Optional, Sequence

import numpy as np

from meadow.trainer.errors import Refusal
from meadow.trainer.front.base import Front, arrays_of, digest

Run = Callable[[List[Any]], List[Any]]  # from one example's inputs to its outputs, each with a batch axis
PACKAGES = {"litert": "ai-edge-litert", "onnx": "onnxruntime"}


class RuntimeFront(Front):
    def __init__(self, kind: str, path: str, shapes: Sequence[Sequence[int]]) -> None:
        """`kind` is litert or onnx, and `shapes` are those of the outputs."""
        self._kind, self._path = kind, path
        self._run: Optional[Run] = None
        self.forms = [(tuple(shape), "float32") for shape in shapes]
        self.identity = digest(kind, _installed_version(kind), _file_hash(path))

    def compute(self, inputs: Any) -> List[Any]:
        self._run = self._run or open_front(self._kind, self._path)
        examples = zip(*(np.ascontiguousarray(each, "float32") for each in arrays_of(inputs)))
        outputs = [self._run([each[None] for each in example]) for example in examples]
        return [np.concatenate(each) for each in zip(*outputs)]

    def release(self) -> None:
        """Free the runtime's copy of the weights. The next `compute` loads them again."""
        if self._run:
            self._run = None
            with suppress(AttributeError):  # only glibc has it
                ctypes.CDLL(None).malloc_trim(0)


def open_front(kind: str, path: str) -> Run:
    threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        return _litert(path, threads) if kind == "litert" else _onnx(path, threads)
    except ImportError as error:
        hint = "Run fleet deploy, which gives a device with role: light the runtime for the fleet's framework."
        raise Refusal(f"it cannot run the model's frozen layers: {error}", hint) from None


def _litert(path: str, threads: int) -> Run:
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError:
        if "tensorflow" not in sys.modules:
            raise
        Interpreter = sys.modules["tensorflow"].lite.Interpreter  # the server's image has only this one

    interpreter = Interpreter(model_path=path, num_threads=threads)  # by its path, the file is mapped and not copied
    interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def run(arrays: List[Any]) -> List[Any]:
        for tensor, array in zip(inputs, arrays):
            interpreter.set_tensor(tensor["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(tensor["index"]) for tensor in outputs]

    return run


def _onnx(path: str, threads: int) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, on import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, threads
    # The arena, and each optimization that rewrites the weights, would keep a second copy of them.
    options.enable_cpu_mem_arena = False
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda arrays: list(session.run(None, dict(zip(names, arrays))))


def _installed_version(kind: str) -> Optional[str]:
    """Return the runtime's version, without loading the runtime."""
    from importlib import metadata  # Python 3.6 lacks it, and has neither runtime

    try:
        return metadata.version(PACKAGES[kind])
    except metadata.PackageNotFoundError:
        return None


def _file_hash(path: str) -> bytes:
    hashed = hashlib.sha256()
    with Path(path).open("rb") as file:
        for piece in iter(lambda: file.read(1 << 20), b""):
            hashed.update(piece)
    return hashed.digest()
