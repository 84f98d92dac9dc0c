"""Reads YAML, and records the file and line of every key."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import yaml

from meadow.data import limits
from meadow.errors import InputError

SHORT_FORMS = {"optimizer": "name", "strategy": "name", "partition": "scheme"}  # the key that a bare word sets
# `--set` keeps these keys' values as text. Whole paths are matched, since a device may be named `data` too.
AS_TYPED = r"ssh_config|server/(address|data)|devices/[^/]+/data|training/(data|model|label)"

MOST_BYTES, MOST_VALUES = 1_000_000, 200_000
TOO_DEEP = f"this is nested more than {limits.NESTING} levels deep, which is the most that Meadow takes"

KeyPath = tuple[str, ...]
TAG = "tag:yaml.org,2002:"


class Loader(yaml.SafeLoader):
    """A YAML loader without YAML 1.1's surprises: `off` as false, `1e-3` as text and `010` as eight."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.depth > limits.NESTING:
            raise yaml.MarkedYAMLError(problem=TOO_DEEP, problem_mark=self.peek_event().start_mark)  # type: ignore[no-untyped-call]
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        """Join surrogate pairs, which JSON writes for an emoji.

        PyYAML leaves them apart, and they cannot be saved so.
        """
        node = super().compose_scalar_node(anchor)
        try:
            node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise yaml.MarkedYAMLError(problem="this has half a character", problem_mark=node.start_mark) from None
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Raise a YAML error for a value that does not fit a tag such as `!!bool`. PyYAML's own error can be any."""
        try:
            return super().construct_object(node, deep)
        except (AttributeError, LookupError, TypeError, ValueError):
            problem = f"this cannot be read as {node.tag.removeprefix(TAG)}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?\d+(_\d+)*",
    "float": r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?",
    "merge": r"<<",
}.items():
    Loader.add_implicit_resolver(TAG + _tag, re.compile(f"(?:{_pattern})$", re.ASCII), None)
Loader.add_constructor(TAG + "int", lambda _, node: int(node.value))


@dataclass(frozen=True)
class Origin:
    place: str  # `fleet.yaml:7`, or `--set training.rounds=0`
    folder: Path  # what a path given there is relative to


@dataclass
class Document:
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[KeyPath, Origin] = field(default_factory=dict)

    def origin(self, keys: KeyPath) -> Origin | None:
        """Return where the key was given, or else where its nearest parent was."""
        return next((self.origins[keys[:end]] for end in range(len(keys), 0, -1) if keys[:end] in self.origins), None)

    def set(self, assignment: str) -> None:
        """Apply one `--set KEY=VALUE`."""
        place = f"--set {assignment}"
        key, equals, text = assignment.partition("=")
        keys = self._keys_of(key.strip())
        if not equals or not all(keys):
            raise InputError(f"{place}: this is not KEY=VALUE", "Write it like --set training.rounds=3.")
        is_text = re.fullmatch(AS_TYPED, "/".join(keys)) and text not in ("", "null")
        is_list = keys[-1] == "label" and re.fullmatch(r"""\[.*[,"'].*]""", text, re.DOTALL)  # [kg] may be a column
        value = text if is_text and not is_list else _parse(text, lambda _: place, {})
        section = self.values
        for depth, name in enumerate(keys[:-1], 1):
            inner = section.get(name)
            if name in SHORT_FORMS and isinstance(inner, str):
                inner = {SHORT_FORMS[name]: inner}
            section[name] = dict(inner) if isinstance(inner, dict) else {}  # copied, as aliases share a dict
            section = section[name]
            self.origins.setdefault(keys[:depth], Origin(place, Path.cwd()))
        section[keys[-1]] = value
        self.origins = {other: origin for other, origin in self.origins.items() if other[: len(keys)] != keys}
        self.origins[keys] = Origin(place, Path.cwd())

    def _keys_of(self, path: str) -> KeyPath:
        """Split a dotted path into keys. An existing key can hold dots, as in pi.local, and the longest match wins."""
        keys: list[str] = []
        words, section = path.split("."), self.values
        while words:
            length = next((end for end in range(len(words), 1, -1) if ".".join(words[:end]) in section), 1)
            keys.append(".".join(words[:length]))
            inner = section.get(keys[-1])
            words, section = words[length:], inner if isinstance(inner, dict) else {}
        return tuple(keys)


def read_document(path: Path) -> Document:
    lines: dict[KeyPath, int] = {}
    limits.require_at_most(path.stat().st_size, MOST_BYTES, "bytes", path)
    values = _parse(path.read_bytes(), lambda line: f"{path}:{line}", lines)
    if not isinstance(values, dict | None):
        raise InputError(f"{path}:1: this is not a list of keys and values", "Start it with a line like `training:`.")
    folder = path.absolute().parent
    return Document(values or {}, {keys: Origin(f"{path}:{line}", folder) for keys, line in lines.items()})


def parse_values(text: str) -> Any:
    return _parse(text, str, {})


def _parse(source: str | bytes, place: Any, lines: dict[KeyPath, int]) -> Any:
    """Parse YAML, and record each key's line in `lines`. `place` formats a line number for an error."""
    try:
        loader = Loader(source)
        if pasted := re.search(r"^([^#\n]*:| *)\xa0", loader.buffer, re.MULTILINE):
            line = loader.buffer.count("\n", 0, pasted.end()) + 1
            raise InputError(f"{place(line)}: this has a non-breaking space", "Type the line's spaces again.")
        root = loader.get_single_node()
        if root and _size(root, {}, 0) > MOST_VALUES:
            problem = f"with its aliases written out, this has more than {MOST_VALUES:,} values"
            raise InputError(f"{place(1)}: {problem}, which is the most that Meadow takes", "Use fewer aliases.")
        return root and _build(loader, root, (), place, lines)
    except yaml.MarkedYAMLError as error:
        # An unclosed bracket or quote is noticed only further on, so report where it opens.
        unclosed = any(word in (error.context or "") for word in ("flow", "quoted", "simple key"))
        mark = error.context_mark if unclosed else error.problem_mark
        hint = "Check the indentation, brackets and quotes, and put a space after each colon."
        if "'\\t'" in (error.problem or ""):
            hint = "Use spaces, not tabs."
        raise InputError(f"{place(mark.line + 1 if mark else 1)}: {error.problem}", hint) from None
    except yaml.reader.ReaderError as error:
        line = source[: error.position].count(b"\n") + 1 if isinstance(source, bytes) else 1
        raise InputError(f"{place(line)}: this is not plain text: {error.reason}", "Save the file as UTF-8.") from None
    except (OverflowError, RecursionError, ValueError) as error:
        raise InputError(f"{place(1)}: this cannot be read: {error}", "Remove its tags and looping aliases.") from None


def _size(node: yaml.Node, known: dict[int, int], depth: int) -> int:
    """Count the values under a node, without writing its aliases out."""
    if isinstance(node, yaml.ScalarNode):
        return 1
    if depth > limits.NESTING:
        raise ValueError(TOO_DEEP)
    if id(node) not in known:
        children = [each for pair in node.value for each in pair] if isinstance(node, yaml.MappingNode) else node.value
        known[id(node)] = 1 + sum(_size(child, known, depth + 1) for child in children)
    return known[id(node)]


def _build(loader: Loader, node: yaml.Node, keys: KeyPath, place: Any, lines: dict[KeyPath, int]) -> Any:
    if not isinstance(node, yaml.MappingNode):
        return loader.construct_object(node, deep=True)
    seen: dict[str, int] = {}
    for key, _ in node.value:
        line = _line_of(key, place)
        if key.value in seen:
            hint = f"It is also on line {seen[key.value]}. Keep one of them."
            raise InputError(f"{place(line)}: {'.'.join((*keys, key.value))} is given twice", hint)
        seen[key.value] = line
    merged = yaml.MappingNode(node.tag, list(node.value))  # a copy, since an alias may bring us here again
    loader.flatten_mapping(merged)
    values = {}
    for key, value in merged.value:
        lines[*keys, key.value] = _line_of(key, place)  # a merged key has not been checked yet
        values[key.value] = _build(loader, value, (*keys, key.value), place, lines)
    return values


def _line_of(key: yaml.Node, place: Any) -> int:
    line: int = key.start_mark.line + 1
    if not isinstance(key, yaml.ScalarNode):
        raise InputError(f"{place(line)}: a key must be a name", "Check the brackets.")
    return line
