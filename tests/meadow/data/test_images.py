import numpy as np
import pytest
from PIL import Image

from meadow.data import limits
from meadow.data.image_shape import propose_shape, settle_shape
from meadow.data.readers import images
from meadow.errors import InputError
from meadow.settings import Training
from tests.support import save_image, stored

DOT = {"image_shape": (1, 1, 3)}


@pytest.fixture
def folder(tmp_path):
    save_image(tmp_path / "data/cat/1.png", (9, 0, 0))
    save_image(tmp_path / "data/dog/1.png", (0, 9, 0))
    return tmp_path / "data"


def test_a_folder_is_a_class_with_all_that_is_under_it(read, folder):
    save_image(folder / "dog/2026/05/2.PNG", (0, 0, 9))
    for leftover in (".DS_Store", "cat/._1.png", "cat/Thumbs.db", "__MACOSX/cat/1.png", ".thumbnails/1.png"):
        (folder / leftover).parent.mkdir(parents=True, exist_ok=True)
        (folder / leftover).write_bytes(b"leftover")
    dataset = read(folder, **DOT)
    assert stored(dataset) == ([[[[9, 0, 0]]], [[[0, 9, 0]]], [[[0, 0, 9]]]], ["cat", "dog", "dog"])
    assert dataset.findings.lines() == []


@pytest.mark.parametrize(
    "train, test",
    [
        ("train", "test"),
        ("Training", "Validation"),
        ("train", "val"),
        ("seg_train/seg_train", "seg_test"),
        ("training_set", "TestData"),
    ],
)
def test_train_and_test_folders_are_the_parts(read, tmp_path, train, test):
    for number, place in enumerate((f"{train}/cat", f"{train}/dog", f"{test}/dog", "extra/bird")):
        save_image(tmp_path / "data" / place / "1.jpg", (60 * number, 0, 0))
    dataset = read(tmp_path / "data", **DOT)
    assert (stored(dataset, "train")[1], stored(dataset, "test")[1]) == (["cat", "dog"], ["dog"])
    assert dataset.findings.notes == ["extra was not read: Meadow does not take it for part of the data"]


def test_train_can_be_a_class(read, folder):
    save_image(folder / "train/1.jpg", "red")
    assert stored(read(folder, **DOT))[1] == ["cat", "dog", "train"]


def test_an_accent_is_the_same_in_a_name_from_macos(read, folder):
    save_image(folder / "cafe\u0301/1.jpg", "red")
    assert stored(read(folder, **DOT))[1][0] == "caf\u00e9"


@pytest.mark.parametrize(
    "orientation, undo", [(3, "ROTATE_180"), (6, "ROTATE_90"), (8, "ROTATE_270"), (2, "FLIP_LEFT_RIGHT")]
)
def test_a_phone_photo_is_turned_upright(tmp_path, orientation, undo):
    upright = Image.fromarray(np.kron([[0, 80], [160, 240]], np.ones((400, 240))).astype("uint8"))
    (exif := Image.Exif())[0x0112] = orientation
    upright.transpose(Image.Transpose[undo]).save(tmp_path / "a.JPG", exif=exif)
    upright.save(tmp_path / "b.png")
    photo, clean = (images.decode_image(tmp_path / name, (8, 6, 1)).astype(int) for name in ("a.JPG", "b.png"))
    assert np.abs(photo - clean).max() <= 2
    assert clean[[0, 0, -1, -1], [0, -1, 0, -1], 0].tolist() == [0, 80, 160, 240]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "name, mode, colour",
    [
        ("a.png", "L", 100),
        ("a.png", "LA", (100, 255)),
        ("a.png", "RGBA", (100, 100, 100, 255)),
        ("a.png", "I;16", 25700),
        ("a.gif", "P", (100, 100, 100)),
        ("a.jpg", "CMYK", (155, 155, 155, 0)),
        ("a.bmp", "RGB", (100, 100, 100)),
        ("a.tiff", "RGB", (100, 100, 100)),
        ("a.webp", "RGB", (100, 100, 100)),
    ],
)
def test_every_colour_mode_gives_the_same_grey(tmp_path, name, mode, colour, channels):
    pixels = images.decode_image(save_image(tmp_path / name, colour, (31, 7), mode), (4, 5, channels))
    np.testing.assert_allclose(pixels, np.full((4, 5, channels), 100), atol=1)


def test_a_transparent_background_becomes_white(tmp_path):
    assert images.decode_image(save_image(tmp_path / "a.png", (0, 0, 0, 0), mode="RGBA"), (1, 1, 1)).item() == 255


@pytest.mark.parametrize("mode", ["F", "I"])
def test_values_of_no_known_range_are_not_guessed(read, folder, mode):
    save_image(folder / "cat/heat.tiff", 300, mode=mode)
    assert "cat/heat.tiff: its 32-bit values" in read(folder, **DOT).findings.named[0]


def test_a_table_beside_images_is_meant_if_a_label_is_named(read, folder):
    (folder / "log.csv").write_text("a,state\n1,x\n")
    assert read(folder, **DOT).findings.notes[0].startswith("log.csv was not read")
    assert stored(read(folder, label="state")) == ([[1]], ["x"])


def test_classes_that_all_hold_the_same_folders_get_a_note(read, tmp_path):
    for place in ("north/cat", "north/dog", "south/cat", "south/dog"):
        save_image(tmp_path / "data" / place / "1.jpg", "red")
    assert "every class has the folders cat, dog" in read(tmp_path / "data", **DOT).findings.notes[0]


def test_unreadable_images_are_counted_and_named(read, folder):
    for number in range(5):
        whole = save_image(folder / f"dog/{number}.jpg", "red", (200, 200)).read_bytes()
    (folder / "cat/cut.jpg").write_bytes(whole[:-500])
    (folder / "cat/empty.jpg").touch()
    (folder / "cat/gone.jpg").symlink_to("nowhere")
    (folder / "cat/phone.HEIC").write_bytes(b"ftypheic")
    (folder / "cat/1.xml").touch()
    (folder / "loose.jpg").write_bytes(whole)
    findings = read(folder, **DOT).findings
    assert findings.unreadable == 5
    assert findings.named[0].startswith("cat/cut.jpg: it is truncated")
    assert findings.named[1:] == [
        "cat/empty.jpg: it is not an image",
        "cat/gone.jpg: No such file or directory",
        "cat/phone.HEIC: HEIC is not read: convert it to JPEG",
        "loose.jpg: it is not in a class's folder",
    ]
    assert findings.notes == [".xml files are not images, and were not read"]


def test_data_that_is_mostly_unreadable_is_refused(read, folder):
    for number in range(3):
        (folder / f"cat/{number}.heic").touch()
    with pytest.raises(InputError, match=r"only 2 of its 5 images can be read\n  cat/0\.heic: HEIC"):
        read(folder, **DOT)


def test_images_without_class_folders_are_refused(read, folder):
    with pytest.raises(InputError, match="not in a folder for each class"):
        read(folder / "cat", **DOT)


def test_only_what_was_collected_since_is_decoded(read, folder, monkeypatch):
    read(folder, **DOT)
    opened, decode = [], images.decode_with_digest
    monkeypatch.setattr(
        images, "decode_with_digest", lambda file, *more: opened.append(file.name) or decode(file, *more)
    )
    save_image(folder / "ant/new.png", (0, 0, 9))
    (folder / "cat/1.png").unlink()
    assert stored(read(folder, **DOT)) == ([[[[0, 0, 9]]], [[[0, 9, 0]]]], ["ant", "dog"])
    assert opened == ["new.png"]
    assert len(list(folder.parent.glob(".cache/*/*"))) == 1


def test_too_many_files_are_refused_before_any_is_opened(read, folder, monkeypatch):
    monkeypatch.setattr(limits, "IMAGE_FILES", 1)
    with pytest.raises(InputError, match="has 2 files or more, and Meadow takes 1"):
        read(folder)


@pytest.mark.parametrize(
    "found, setting, model, shape",
    [
        ([(28, 28, 1)], None, [], (28, 28, 1)),
        ([(28, 28, 1), (32, 32, 3)], None, [], (64, 64, 3)),
        ([(480, 640, 3)], None, [], (64, 64, 3)),
        ([(480, 640, 3)], [30, 40], [None, None, 1], (30, 40, 1)),
        ([(28, 28, 1)], None, [96, 128, 3], (96, 128, 3)),
        ([(40, 40, 3)], None, [28, 28], (28, 28, 1)),
    ],
)
def test_the_size_is_the_models_or_the_settings_or_the_files(found, setting, model, shape):
    settings = Training(image_size=setting)
    assert settle_shape(settings, propose_shape(settings, found), model) == shape
