"""Converts to LiteRT, with built-in operations only."""

from contextlib import ExitStack, contextmanager
from typing import Any, Iterator, List, Optional
from unittest import mock

import tensorflow as tf

from meadow.export.litert_graph import LiteGraph
from meadow.export.source_model import Graph


def to_litert(graph: Graph, quantize: Optional[str] = None, calibration: Optional[List[Any]] = None) -> bytes:
    """Return the LiteRT model. Its inputs and outputs are float32, however the rest is quantized."""
    frozen = graph.unscaled().frozen(batch=1)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
    if quantize:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if quantize == "float16":
        converter.target_spec.supported_types = [tf.float16]
    elif quantize == "int8" and graph.threshold is None:  # anomalies lie outside any calibrated range, which would clip
        arrays = graph.scaled(calibration or [])
        converter.representative_dataset = lambda: ([each[None] for each in row] for row in zip(*arrays))
    is_mixed = converter.representative_dataset and graph.takes_sound
    content: bytes = _with_float_spectrogram(converter, frozen) if is_mixed else converter.convert()
    if graph.scale is None and not graph.units and not graph.output_names:
        return content

    # These steps come after quantizing, since raw values differ too much in size for int8, and may overflow float16.
    lite = LiteGraph(content)
    lite.order_outputs([tensor.op.name for tensor in frozen.outputs])
    for place, (factor, offset) in (graph.units or {}).items():
        lite.rescale_output(place, factor, offset)
    if graph.threshold is not None:
        lite.score_reconstruction(graph.threshold)
    if graph.scale is not None:
        lite.scale_input(*graph.scale)
    lite.name_outputs(graph.output_names or [])
    return lite.packed()


def _with_float_spectrogram(converter: Any, frozen: Any) -> bytes:
    """Quantize only what follows the logarithm. Before it, a sound's power spans far more than 8 bits can hold."""
    plain = LiteGraph(tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert())
    options = tf.lite.experimental.QuantizationDebugOptions(denylisted_nodes=plain.names_until_logarithm())
    debugger = tf.lite.experimental.QuantizationDebugger(
        converter=converter, debug_dataset=converter.representative_dataset, debug_options=options
    )
    return bytes(debugger.get_nondebug_quantized_model())


@contextmanager
def unrolled(model: Any) -> Iterator[None]:
    """Unroll the model's recurrent layers for the block, since int8 calibration does not see inside a loop."""
    with ExitStack() as stack:
        for layer in model._flatten_layers():
            if isinstance(layer, tf.keras.layers.RNN):
                stack.enter_context(mock.patch.dict(vars(layer), unroll=True))
        yield
