import pytest

from meadow.errors import InputError
from meadow.user_code import read_user_code

BUILD = "def build_model():\n    pass\n"


def test_only_the_modules_that_are_imported_travel(tmp_path):
    sources = {
        "task.py": "import numpy, blocks\ndef build_model():\n    from nets.small import net\n",
        "blocks.py": "import task, deeper",
        "deeper.py": "",
        "nets/small.py": "from . import parts",
        "nets/parts.py": "",
    }
    for name, source in {**sources, "secrets.py": "", "nets/._small.py": "\0", "numpy/notes.txt": ""}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    code = read_user_code(tmp_path / "task.py")
    assert code.files == {name: source.encode() for name, source in sources.items()}
    assert not code.loads_data


@pytest.mark.parametrize(
    "source",
    [
        b"\xef\xbb\xbf" + f"{BUILD}def load_data(path): pass".replace("\n", "\r\n").encode(),
        b"from elsewhere import build_model, read as load_data",
        b"# coding: latin-1\nif True:  # \xe9\n    build_model = load_data = print",
    ],
)
def test_files_as_people_write_them_are_understood(tmp_path, source):
    (tmp_path / "task.py").write_bytes(source)
    assert read_user_code(tmp_path / "task.py").loads_data


@pytest.mark.parametrize(
    "source, problem",
    [
        (BUILD + "def broken(:\n", "task.py:3: invalid syntax"),
        (BUILD + "return 1\n", "task.py:3: 'return' outside function"),
        ("def make_model():\n    build_model = 1", "task.py:1: there is no build_model"),
        ("\ndef build_model(a, b): pass", "task.py:2: build_model takes the wrong arguments"),
        (BUILD + "def load_data(): pass", "task.py:3: load_data takes the wrong arguments"),
        (BUILD + "import helper", "helper.py:2: "),
    ],
)
def test_a_mistake_has_its_file_and_line(tmp_path, source, problem):
    (tmp_path / "task.py").write_text(source)
    (tmp_path / "helper.py").write_text("\n  x = (")
    with pytest.raises(InputError, match=problem):
        read_user_code(tmp_path / "task.py")
