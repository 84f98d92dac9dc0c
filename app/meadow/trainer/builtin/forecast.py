"""A built-in model's forecast: each label's value in the window's last row, plus a change that starts at zero."""

from typing import Any, Callable, Dict, List, Optional, Tuple

from meadow.trainer.builtin.bodies import last_step
from meadow.trainer.builtin.vocabulary import Layers, through
from meadow.trainer.inputs import table_scale


def later_values(layers: Layers, window: Any, schema: Dict[str, Any], body: Optional[Callable[[Any], Any]]) -> Any:
    """Return the forecast in the columns' units. The change is linear in the window and in what `body` finds there."""
    labels = [target["name"] for target in schema.get("targets", ())] or [schema["label"]]
    names = [feature.casefold() for feature in schema["features"]]
    places = [names.index(label.casefold()) for label in labels]
    now, scale = last_step(layers, window), table_scale(schema)
    seen, spreads = _from_now(layers, window, now, is_scaled=scale is not None)
    change = layers.Dense(len(places), kernel_initializer="zeros")(layers.Flatten()(seen))
    if body:  # in a layer of its own, so that --from can add inputs to the linear one
        more = layers.Dense(len(places), use_bias=False, kernel_initializer="zeros")(body(seen))
        change = layers.Add()([change, more])
    if spreads is not None:
        change = layers.Multiply()([change, _columns(layers, spreads, places)])
    later = layers.Add()([_columns(layers, now, places), change])
    return layers.Rescaling(scale[1][places].tolist(), scale[0][places].tolist())(later) if scale else later


def _from_now(layers: Layers, window: Any, now: Any, is_scaled: bool) -> Tuple[Any, Any]:
    """Return the window as the weights see it, and the unit of each column's change, or None for the input's own.

    Earlier rows become differences from the last, since a slow column's rows are otherwise almost equal.
    Columns that Meadow has not scaled may differ in size by millions, so each is scaled by its spread in the window.
    """
    if window.shape[1] == 1:
        return window, None
    last = layers.Reshape([1, now.shape[1]])(now)
    differences = layers.Subtract()([window, last])
    if is_scaled:
        return layers.Concatenate(axis=1)([layers.Cropping1D((0, 1))(differences), last]), None
    sizes = layers.Maximum()([differences, layers.Rescaling(-1)(differences)])
    # The factor stands in for a tiny epsilon, which a float16 export would round to 0: a flat column would give NaN.
    enlarged = layers.Rescaling(1e4)(differences)
    standard = layers.LayerNormalization(axis=1, epsilon=1e-4, center=False, scale=False)(enlarged)
    return standard, layers.GlobalAveragePooling1D()(sizes)


def _columns(layers: Layers, row: Any, places: List[int]) -> Any:
    count = row.shape[1]
    upright = layers.Reshape([count, 1])(row)
    cells = [through([layers.Cropping1D((place, count - 1 - place)), layers.Flatten()], upright) for place in places]
    return layers.Concatenate()(cells) if len(cells) > 1 else cells[0]
