"""Prints, as JSON, all that a program can use of the Meadow that this Python imports."""

import ast
import functools
import importlib
import inspect
import json
import pkgutil
import sys
import textwrap
from pathlib import Path

import typer
from fleet.config.model import Fleet

import fleet
import meadow
from fleet.cli.main import app


def parameters(function):
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [[each.name, each.kind.name, each.default is not each.empty] for each in found]


def defined_in(module):
    """The names that the module itself defines, as against those that it imports."""
    for node in ast.parse(Path(module.__file__).read_bytes()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            stored = (each for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store))
            yield from (each.id for each in stored if hasattr(module, each.id))
    yield from getattr(module, "__all__", ())


@functools.cache
def syntax_of(kind):
    return ast.parse(textwrap.dedent(inspect.getsource(kind)))


def members(kind):
    """A class's methods, fields and the attributes that its methods set."""
    for base in (base for base in kind.__mro__ if base.__module__.split(".")[0] in ("meadow", "fleet")):
        yield from (*vars(base), *getattr(base, "__annotations__", ()))
        for node in ast.walk(syntax_of(base)):
            if (
                isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and getattr(node.value, "id", 0) == "self"
            ):
                yield node.attr


def names(wanted):
    """Each public name with its parameters. `wanted` lists, by module, an earlier release's to look for as well."""
    found = {}
    modules = [each.name for top in (meadow, fleet) for each in pkgutil.walk_packages(top.__path__, f"{top.__name__}.")]
    for path in {*modules, *wanted}:
        module = importlib.import_module(path)  # of another name, if it has moved
        found[path] = described = {}
        for name in {*defined_in(module), *(name for name in wanted.get(path, ()) if hasattr(module, name))}:
            value = getattr(module, name)
            is_ours = getattr(value, "__module__", "").split(".")[0] in ("meadow", "fleet")
            described[name] = parameters(value) if is_ours and callable(value) else []
            for member in members(value) if is_ours and inspect.isclass(value) else ():
                method = getattr(value, member, None)
                described[f"{name}.{member}"] = parameters(method) if inspect.isroutine(method) else []
    return {
        module: {name: each for name, each in described.items() if not name.startswith("_") and "._" not in name}
        for module, described in found.items()
    }


def commands(command, path="fleet"):
    yield path, [[each.opts, each.required, each.nargs] for each in command.params]
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{path} {name}")


def config_keys():
    schema = Fleet.model_json_schema()
    return {name: list(section["properties"]) for name, section in ({"Fleet": schema} | schema["$defs"]).items()}


if __name__ == "__main__":
    found = names(json.load(sys.stdin))
    print(json.dumps({"names": found, "commands": dict(commands(typer.main.get_command(app))), "keys": config_keys()}))
