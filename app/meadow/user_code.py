"""A Python file of the user's, and the modules beside it that it imports. They are read here, and never run."""

import ast
import io
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from meadow.errors import InputError


@dataclass(frozen=True)
class UserCode:
    files: dict[str, bytes]  # by path, relative to the model file's folder
    loads_data: bool

    def write_to(self, folder: Path) -> None:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    def zipped(self) -> bytes:
        """Return the files as a ZIP archive. The same files always give the same bytes, which devices cache by hash."""
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as writer:
            for name, content in sorted(self.files.items()):
                writer.writestr(zipfile.ZipInfo(name), content)
        return archive.getvalue()


def read_user_code(model_file: Path) -> UserCode:
    """Read a model file and its imports. Raise InputError, with file and line, for mistakes seen without running it."""
    if not model_file.is_file():
        raise InputError(f"the model file {model_file} does not exist", "Check training.model.")
    trees = _with_imports(model_file)
    names = set(_top_level_names(trees[model_file]))
    if not names & {"build_model", "*"}:
        raise InputError(
            f"{model_file}:1: there is no build_model", "Define build_model() or build_model(schema) to return a model."
        )
    _check_parameters(model_file, trees[model_file])
    return UserCode(_contents(trees, model_file.parent), "load_data" in names)


def read_strategy_code(file: Path, class_name: str) -> UserCode:
    trees = _with_imports(file)
    if not set(_top_level_names(trees[file])) & {class_name, "*"}:
        raise InputError(f"{file}:1: there is no class {class_name}", "Define it, or check training.strategy.")
    return UserCode(_contents(trees, file.parent), False)


def _with_imports(first: Path) -> dict[Path, ast.Module]:
    trees: dict[Path, ast.Module] = {}
    waiting = [first]
    while waiting:
        file = waiting.pop()
        if file not in trees:
            trees[file] = _parse(file)
            waiting += _imported_files(trees[file], first.parent)
    return trees


def _contents(files: Iterable[Path], folder: Path) -> dict[str, bytes]:
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def _parse(file: Path) -> ast.Module:
    try:
        tree = ast.parse(file.read_bytes(), str(file))
        compile(tree, str(file), "exec")  # finds more than the parser, such as a stray `return`
    except (SyntaxError, ValueError) as error:
        line, reason = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise InputError(f"{file}:{line}: {reason}", "Fix that line, and save the file as UTF-8.") from None
    return tree


def _imported_files(tree: ast.Module, folder: Path) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules = [node.module]
        else:
            continue
        for top in {module.partition(".")[0] for module in modules}:
            yield from folder.glob(f"{top}.py")
            # A package is sent whole. Hidden files are editors' and macOS's leftovers.
            yield from (file for file in folder.glob(f"{top}/**/*.py") if not file.name.startswith("."))


def _top_level_names(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield child.name
        elif isinstance(child, ast.alias):
            yield child.asname or child.name
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id
        else:
            yield from _top_level_names(child)


def _check_parameters(file: Path, tree: ast.Module) -> None:
    forms = {"build_model": (0, "build_model() or build_model(schema)"), "load_data": (1, "load_data(path)")}
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name in forms:
            fewest, form = forms[node.name]
            count = len(node.args.posonlyargs + node.args.args)
            if count - len(node.args.defaults) > 1 or (count < fewest and not node.args.vararg):
                raise InputError(
                    f"{file}:{node.lineno}: {node.name} takes the wrong arguments", f"Define it as {form}."
                )
