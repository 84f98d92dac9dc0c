"""Applies the schema to stored inputs: their order, their shape and their scale."""

from typing import Any, Dict, List, Optional, Tuple

import numpy as np


class Inputs:
    """Shapes, scales and arranges a model's inputs.

    A model with one input gets an array. A model with several gets a tuple, or a dictionary if it was built with one.
    """

    def __init__(self, schema: Dict[str, Any], model: Any) -> None:
        lone = {"name": None, "shape": schema["input_shape"], "divide_by": schema.get("divide_by", 1)}
        self.forms: List[Dict[str, Any]] = [dict(form) for form in schema.get("inputs") or [lone]]
        # A device's images may have another bit depth than the run's. This is their type, and the factor to apply.
        self._other_depth: Optional[Tuple[str, float]] = None
        if not schema.get("inputs") and (schema.get("sixteen_bit_images") or schema.get("eight_bit_images")):
            self._other_depth = ("uint8", 257) if schema.get("sixteen_bit_images") else ("uint16", 1 / 257)
        taken = input_shape(model)
        if len(self.forms) == 1 and taken and list(lone["shape"]) == [np.prod([size or 0 for size in taken])]:
            self.forms[0]["shape"] = taken  # flattened pixels, as LEAF stores them
        names, own = [form["name"] for form in self.forms], getattr(model, "inputs", None) or []
        theirs = [tensor.name.split(":")[0] for tensor in own]
        self._order = [names.index(name) for name in theirs] if sorted(theirs) == sorted(map(str, names)) else None
        built_with: Any = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))
        self._keys = None
        if hasattr(built_with, "keys"):
            self._keys = names if set(built_with) == set(names) else list(built_with)

    def of(self, stored: Any, scale: Optional[Tuple[Any, Any]] = None) -> Any:
        """Return stored values as the model takes them. `scale` is a mean and deviation, applied after `divide_by`."""
        arrays = []
        for form in self.forms:
            values = np.asarray(stored[form["name"]] if form["name"] else stored, "float32")
            if self._other_depth and stored.dtype == self._other_depth[0]:
                values = values * np.float32(self._other_depth[1])
            values = values.reshape((len(values), *form["shape"])) / np.float32(form["divide_by"])
            arrays.append((values - np.float32(scale[0])) / np.float32(scale[1]) if scale else values)
        return self.arranged(arrays)

    def filled(self, place: int = 0, value: float = 0) -> Any:
        """Return two examples of zeros, in which only the input at `place` holds `value`."""
        return self.arranged(
            [np.full((2, *form["shape"]), value * (at == place), "float32") for at, form in enumerate(self.forms)]
        )

    def arranged(self, arrays: List[Any]) -> Any:
        if self._keys:
            return dict(zip(self._keys, arrays))
        if len(arrays) == 1:
            return arrays[0]
        return tuple(arrays[at] for at in self._order or range(len(arrays)))


class Table:
    """Converts one device's columns and categories to the run's features."""

    def __init__(self, schema: Dict[str, Any], stored_columns: List[Dict[str, Any]]) -> None:
        stored = {column["name"].casefold(): (at, column) for at, column in enumerate(stored_columns)}
        places, codes, fills, bounds = [], [], [], []
        for column in schema["columns"]:
            at, own = stored.get(column["name"].casefold(), (-1, {"categories": None}))  # this device may lack it
            code_of = {category: code for code, category in enumerate(own["categories"] or ())}
            for category in column["categories"] or [None]:
                places.append(at)
                codes.append(np.nan if category is None else code_of.get(category, -1))
                fills.append(column.get("mean", 0) if column.get("fill") is None else column["fill"])
                bounds.append(column.get("clip") or (-np.inf, np.inf))
        self._places, self._codes, self._fills = np.array(places), np.array(codes), np.array(fills, float)
        self._bounds = np.array(bounds).T
        self._scale: Tuple[Any, Any] = table_scale(schema) or (0, 1)

    def features(self, stored: Any) -> Any:
        values, (mean, deviation) = stored[..., self._places], self._scale
        numbers = np.clip(np.where(np.isnan(values) | (self._places < 0), self._fills, values), *self._bounds)
        return (np.where(np.isnan(self._codes), numbers, values == self._codes) - mean) / deviation


def schema_for_user(schema: Dict[str, Any]) -> Dict[str, Any]:
    """Return the schema as the user's `build_model` gets it."""
    given = dict(schema, input_shape=tuple(schema["input_shape"]))
    if 0 in schema.get("scaled_by_model", ()) and schema["eight_bit_images"]:
        given["divide_by"] = 255  # as it was when the model was found to divide by it
    if 0 in schema.get("scaled_by_model", ()) and schema.get("sixteen_bit_images"):
        given["divide_by"] = 65535
    return given


def input_scale(schema: Dict[str, Any]) -> Optional[Tuple[Any, Any]]:
    """Return the mean and deviation that a saved or exported model applies in its first layers."""
    return table_scale(schema) or pixel_scale(schema)


def pixel_scale(schema: Dict[str, Any]) -> Optional[Tuple[Any, Any]]:
    if not schema.get("pixel_scale") or schema["scaled_by_model"]:
        return None
    return np.float64(schema["pixel_scale"][0]), np.float64(schema["pixel_scale"][1])


def table_scale(schema: Dict[str, Any]) -> Optional[Tuple[Any, Any]]:
    """Return the mean and deviation of each feature, or None if Meadow does not scale the table."""
    columns = [column for column in schema.get("columns", ()) for _ in column["categories"] or [None]]
    mean, deviation = (np.array([column[key] for column in columns], "float64") for key in ("mean", "deviation"))
    return (mean, deviation) if (mean.any() or (deviation != 1).any()) and not schema["scaled_by_model"] else None


def text_as_numbers(texts: Any, schema: Dict[str, Any]) -> Any:
    """Encode each character as a number. Padding goes in front, so that the model always reads a text's end last."""
    length = schema["input_shape"][0]
    known = {character: place for place, character in enumerate(schema["characters"], 1)}
    numbers = np.zeros((len(texts), length), "float32")
    for row, text in zip(numbers, texts.tolist()):
        text = text[-length:]  # an older model may meet a longer text than it was built for
        row[length - len(text) :] = [known.get(character, 0) for character in text]
    return numbers


def input_shape(model: Any) -> List[Optional[int]]:
    """Return the shape of the model's first input without the batch axis, or [] if the model states none."""
    inputs = getattr(model, "inputs", None)
    return list(inputs[0].shape[1:]) if inputs else []
