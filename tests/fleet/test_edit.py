from pathlib import Path

import pytest

from fleet.config.edit import Editor
from fleet.config.load import load_config
from fleet.deploy.add import name_for
from meadow.errors import InputError

FILE = Path("fleet.yaml")


def edited(content, change):
    FILE.write_bytes(content if isinstance(content, bytes) else content.encode())
    change(editor := Editor(FILE))
    editor.save()
    return FILE.read_bytes() if isinstance(content, bytes) else FILE.read_bytes().decode()


def add(editor):
    editor.put("devices", "b", {"ssh": "pi@b"}, "Pi")


@pytest.mark.parametrize(
    "before, after",
    [
        ("name: é  # mine", "name: é  # mine\ndevices:\n  b: {ssh: pi@b}  # Pi\n"),
        ("devices:  # soon\n# next\nname: x\n", "devices:  # soon\n  b: {ssh: pi@b}  # Pi\n# next\nname: x\n"),
        ("devices: {}  # soon\n", "devices:  # soon\n  b: {ssh: pi@b}  # Pi\n"),
        ("devices: {a: {ssh: a}}\n", "devices: {a: {ssh: a}, b: {ssh: pi@b}}\n"),
        (
            "devices:\n    a:\n        tags:\n        - x  # why\n\n# next\nname: x\n",
            "devices:\n    a:\n        tags:\n        - x  # why\n    b: {ssh: pi@b}  # Pi\n\n# next\nname: x\n",
        ),
        (
            "devices:\n  a: &pi {ssh: a}\n  c: *pi\n",
            "devices:\n  a: &pi {ssh: a}\n  c: *pi\n  b: {ssh: pi@b}  # Pi\n",
        ),
    ],
)
def test_adding_keeps_comments_and_layout(before, after):
    assert edited(before, add) == after


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_stays_as_its_editor_saved_it(encoding):
    after = edited("# café\r\ndevices:\r\n".encode(encoding), add)
    assert after == "# café\r\ndevices:\r\n  b: {ssh: pi@b}  # Pi\r\n".encode(encoding)


@pytest.mark.parametrize(
    "before, after",
    [
        ("devices:\n  a:\n    ssh: a  # old\n  # north\n  b: {}\n", "devices:\n  # north\n  b: {}\n"),
        ("devices:  # all\n  a: {ssh: a}\nname: x\n", "devices:  # all\nname: x\n"),
        ("devices: {a: {ssh: a}, b: {}}\n", "devices: {b: {}}\n"),
    ],
)
def test_deleting_takes_only_that_device(before, after):
    assert edited(before, lambda editor: editor.delete("devices", "a")) == after


def test_an_edit_that_would_break_another_device_is_refused():
    text = "devices:\n  a: &pi {data: /d}\n  b: {<<: *pi}\n"
    with pytest.raises(InputError, match="cannot be edited safely"):
        edited(text, lambda editor: editor.delete("devices", "a"))
    assert FILE.read_text() == text


@pytest.mark.parametrize("text", ['/my data/it\'s "$(x)" #1, {a}: b', "~", "true", "007", "1e3", "/données\\"])
def test_any_text_stays_that_text(text):
    edited("", lambda editor: editor.put("devices", "1", {"data": text, "tags": [text]}, "a\nb: c"))
    device = load_config(None).fleet.devices["1"]
    assert (device.data, device.tags) == (text, [text])


@pytest.mark.parametrize(
    "login, name",
    [
        ("jetson@nano-1.local", "nano-1"),
        ("pi@192.168.1.5:2222", "192-168-1-5"),
        ("ssh://pi@raspberrypi.local:22", "raspberrypi-2"),
        ("server", "server-2"),
        ("pi@[fd00::5]:22", "fd00-5"),
    ],
)
def test_a_device_is_named_after_what_was_typed(login, name):
    assert name_for(login, {"raspberrypi"}) == name
