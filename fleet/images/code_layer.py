"""Makes an image's last layer, which holds Meadow's code, from an earlier one. Only changed files are compiled."""

import base64
import io
import json
import tarfile
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath

from fleet.hosts.host import Host

APP = PurePosixPath("opt/meadow/app")
PACKAGE = APP / "meadow"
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


class NotOnlyCodeError(Exception):
    """The layer holds something besides Meadow's code."""


def updated_layer(earlier: bytes, sources: Mapping[str, bytes], compile_files: Callable[[Files], Files]) -> bytes:
    """Return the layer with exactly these sources in the package, by their paths in it, and with their bytecode."""
    held, parents = _read(earlier)
    wanted = {PACKAGE / name: content for name, content in sources.items()}
    changed = {path: content for path, content in wanted.items() if held.get(path) != content}
    kept = {
        path: content
        for path, content in held.items()
        if not path.is_relative_to(PACKAGE) or (_source_of(path) in wanted and _source_of(path) not in changed)
    }
    return _write(kept | changed | (compile_files(changed) if changed else {}), parents)


def compile_in_image(host: Host, image: str, sources: Files) -> Files:
    """Return the sources' bytecode files. Raise MeadowError if the image does not run there, or a source is wrong."""
    request = json.dumps({str(path): base64.b64encode(content).decode() for path, content in sources.items()})
    done = host.run(RUN_PYTHON, image, COMPILE, feed=[request.encode()])
    compiled = json.loads(done.or_fail("the changed code did not compile", "Correct it."))
    return {PurePosixPath(path): base64.b64decode(content) for path, content in compiled.items()}


def _source_of(path: PurePosixPath) -> PurePosixPath:
    return path.parents[1] / f"{path.name.rsplit('.', 2)[0]}.py" if path.suffix == ".pyc" else path


def _read(layer: bytes) -> tuple[Files, dict[PurePosixPath, tarfile.TarInfo]]:
    """Return the layer's files, and the folders above the code, whose owners and modes are the base's."""
    files, parents = Files(), {}
    with tarfile.open(fileobj=io.BytesIO(layer)) as archive:
        for member in archive:
            path = PurePosixPath(member.name)
            is_code = path.is_relative_to(APP) and not path.name.startswith(".wh.")  # .wh. deletes a base's file
            if member.isdir() and APP.is_relative_to(path):
                parents[path] = member
            elif is_code and member.isfile() and (content := archive.extractfile(member)):
                files[path] = content.read()
            elif not (is_code and member.isdir()):
                raise NotOnlyCodeError(member.name)
    if PACKAGE / "__init__.py" not in files:
        raise NotOnlyCodeError("no package")
    return files, parents


def _write(files: Files, parents: Mapping[PurePosixPath, tarfile.TarInfo]) -> bytes:
    folders = {folder for path in files for folder in path.parents if folder.is_relative_to(APP)}
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for path in sorted({*parents, *folders, *files}):
            member = tarfile.TarInfo(str(path))
            if path in files:
                member.size = len(files[path])
            else:
                member.type, member.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(parents.get(path, member), io.BytesIO(files.get(path, b"")))
    return content.getvalue()
