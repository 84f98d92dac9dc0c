"""A layer of changes, on top of the layer that a build made, gives what a new build would."""

import compileall
import io
import py_compile
import shutil
import subprocess
import sys
import tarfile
from types import SimpleNamespace

import pytest

from fleet.hosts.host import Result
from fleet.images.archive import as_archive
from fleet.images.code_layer import PACKAGE, NotOnlyCodeError, changes_layer, compile_in_image
from fleet.images.layers import add_layer, read_layer
from meadow.errors import MeadowError

FIRST = {"__init__.py": b"", "same.py": b"A = 1", "edited.py": b"B = 1", "gone.py": b"C = 1", "old/deep/d.py": b"D = 1"}


def run_here(_script, _image, program, feed):
    done = subprocess.run([sys.executable, "-I", "-c", program], input=feed[0].decode(), capture_output=True, text=True)
    return Result(done.returncode, done.stdout, done.stderr)


def compile_here(files):
    return compile_in_image(SimpleNamespace(run=run_here), "image", files)


def build(root, sources):
    """Do what the Dockerfiles do, and return the layer."""
    for name, content in sources.items():
        (root / PACKAGE / name).parent.mkdir(parents=True, exist_ok=True)
        (root / PACKAGE / name).write_bytes(content)
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    assert compileall.compile_dir(root, quiet=1, invalidation_mode=mode, stripdir=root, prependdir="/")
    (root / "opt").chmod(0o751)
    with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as archive:
        archive.add(root / "opt", "opt")
    return layer.getvalue()


def unpack(layer, root):
    with tarfile.open(fileobj=io.BytesIO(layer)) as archive:
        archive.extractall(root, filter="fully_trusted")
    for whiteout in list(root.rglob(".wh.*")):
        deleted = whiteout.with_name(whiteout.name.removeprefix(".wh."))
        shutil.rmtree(deleted) if deleted.is_dir() else deleted.unlink()
        whiteout.unlink()


def tree(root):
    """Of bytecode, only the header, which has the source's hash. The rest varies from process to process."""
    return {
        str(path.relative_to(root)): path.is_dir() or path.read_bytes()[: 16 if path.suffix == ".pyc" else None]
        for path in root.rglob("*")
    }


@pytest.mark.parametrize(
    "sources", [FIRST, {"__init__.py": b"", "same.py": b"A = 1", "edited.py": b"def f(): 2", "new/e.v2.py": b"E = 1"}]
)
def test_the_two_layers_together_hold_what_a_new_build_would(tmp_path, sources):
    layer = changes_layer(build(tmp_path / "updated", FIRST), sources, compile_here)
    unpack(layer, tmp_path / "updated")
    build(tmp_path / "new", sources)
    assert tree(tmp_path / "updated") == tree(tmp_path / "new")
    assert (tmp_path / "updated/opt").stat().st_mode & 0o777 == 0o751
    assert b"same" not in layer
    assert all(b"/opt/meadow/app/meadow/" in file.read_bytes() for file in (tmp_path / "updated").rglob("*.pyc"))


def test_a_file_that_does_not_compile_is_an_error(tmp_path):
    with pytest.raises(MeadowError, match="SyntaxError"):
        changes_layer(build(tmp_path, FIRST), FIRST | {"edited.py": b"def"}, compile_here)


@pytest.mark.parametrize("other", ["etc/passwd", f"{PACKAGE}/.wh.deleted.py"])
def test_a_layer_that_holds_more_than_the_code_is_refused(other):
    with pytest.raises(NotOnlyCodeError):
        changes_layer(as_archive({f"{PACKAGE}/__init__.py": b"", other: b""}), FIRST, compile_here)


def test_a_damaged_layer_in_the_cache_is_not_built_on(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "meadow/layers").mkdir(parents=True)
    layer, other = add_layer(content := bytes(5 << 20)), add_layer(b"other")
    assert read_layer(layer) == content
    for damage in (layer.file.read_bytes()[:-5], other.file.read_bytes()):
        layer.file.write_bytes(damage)
        with pytest.raises(ValueError, match="cannot be read"):
            read_layer(layer)
