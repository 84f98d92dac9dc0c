"""Makes a layer that holds the changes to Meadow's code since an image was built."""

import base64
import io
import json
import tarfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePosixPath

from fleet.hosts.host import Host

APP = PurePosixPath("opt/meadow/app")
PACKAGE = APP / "meadow"
WHITEOUT = ".wh."  # a file whose name starts like this deletes a file of the layers below
# Runs in the image's own Python, and makes the same bytecode as the Dockerfiles' compileall.
COMPILE = """
import base64, importlib.util, json, pathlib, py_compile, sys, tempfile
source, compiled, mode = pathlib.Path(tempfile.mkdtemp(), "source"), {}, py_compile.PycInvalidationMode.UNCHECKED_HASH
for path, content in json.load(sys.stdin).items():
    source.write_bytes(base64.b64decode(content))
    result = py_compile.compile(source, f"{source}.pyc", f"/{path}", doraise=True, invalidation_mode=mode)
    compiled[importlib.util.cache_from_source(path)] = base64.b64encode(pathlib.Path(result).read_bytes()).decode()
json.dump(compiled, sys.stdout)
"""
RUN_PYTHON = (
    "docker run --rm --interactive --network=none --cap-drop=ALL --log-driver=none "
    '--entrypoint=/opt/meadow/bin/python "$1" -I -c "$2"'
)

Files = dict[PurePosixPath, bytes]
Folders = dict[PurePosixPath, tarfile.TarInfo]


class NotOnlyCodeError(Exception):
    """The layer holds something besides Meadow's code."""


def changes_layer(built: bytes, sources: Mapping[str, bytes], compile_files: Callable[[Files], Files]) -> bytes:
    """Return a layer that turns the package in the layer `built` into these sources, with their bytecode.

    The sources are named by their paths in the package.
    """
    held, folders = _read(built)
    wanted = {PACKAGE / name: content for name, content in sources.items()}
    changed = {path: content for path, content in wanted.items() if held.get(path) != content}
    kept = {path for path in held if not path.is_relative_to(PACKAGE) or _source_of(path) in wanted}
    files = changed | (compile_files(changed) if changed else {})
    remaining = {*kept, *files, *_folders_of({*kept, *files})}
    # Deleting a folder deletes all that is in it.
    gone = [path for path in (*held, *folders) if path not in remaining and path.parent in remaining]
    return _write(files | {path.with_name(f"{WHITEOUT}{path.name}"): b"" for path in gone}, folders)


def compile_in_image(host: Host, image: str, sources: Files) -> Files:
    """Return the sources' bytecode files. Raise MeadowError if the image does not run there, or a source is wrong."""
    request = json.dumps({str(path): base64.b64encode(content).decode() for path, content in sources.items()})
    done = host.run(RUN_PYTHON, image, COMPILE, feed=[request.encode()])
    compiled = json.loads(done.or_fail("the changed code did not compile", "Correct it."))
    return {PurePosixPath(path): base64.b64decode(content) for path, content in compiled.items()}


def _source_of(path: PurePosixPath) -> PurePosixPath:
    return path.parents[1] / f"{path.name.rsplit('.', 2)[0]}.py" if path.suffix == ".pyc" else path


def _folders_of(files: Iterable[PurePosixPath]) -> set[PurePosixPath]:
    return {folder for path in files for folder in path.parents[:-1]}


def _read(layer: bytes) -> tuple[Files, Folders]:
    files, folders = Files(), Folders()
    with tarfile.open(fileobj=io.BytesIO(layer)) as archive:
        for member in archive:
            path = PurePosixPath(member.name)
            is_code = path.is_relative_to(APP) and not path.name.startswith(WHITEOUT)
            if member.isdir() and (is_code or APP.is_relative_to(path)):
                folders[path] = member
            elif is_code and member.isfile() and (content := archive.extractfile(member)):
                files[path] = content.read()
            else:
                raise NotOnlyCodeError(member.name)
    if PACKAGE / "__init__.py" not in files:
        raise NotOnlyCodeError("no package")
    return files, folders


def _write(files: Files, earlier: Folders) -> bytes:
    """Return the files as a layer. A folder that was there before keeps its owner and mode."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for path in sorted({*files, *_folders_of([*files, PACKAGE])}):
            member = tarfile.TarInfo(str(path))
            if path in files:
                member.size = len(files[path])
            else:
                member.type, member.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(earlier.get(path, member), io.BytesIO(files.get(path, b"")))
    return content.getvalue()
