import struct
import subprocess
import sys
import tracemalloc
import wave

import numpy as np
import pytest
import soundfile

from meadow.data.readers.clips import Unusable, decode_clip, read_clip
from meadow.errors import InputError
from tests.support import save_image, stored

RATE = 16000


def tone(rate=RATE, seconds=1.0, pitch=440, level=0.5):
    return level * np.sin(2 * np.pi * pitch * np.arange(round(rate * seconds)) / rate)


def save(file, samples, rate=RATE, subtype="PCM_16", **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(file, samples, rate, subtype, **options)
    return file


def said(dataset):
    return "\n".join(dataset.findings.lines())


@pytest.fixture
def folder(tmp_path):
    for number in range(6):
        save(tmp_path / f"data/{['no', 'yes'][number % 2]}/{number}.wav", tone(seconds=0.1, pitch=300 + 50 * number))
    return tmp_path / "data"


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_every_depth_that_python_writes_has_the_same_scale(tmp_path, width):
    values = np.array([0, 64, -64, 127, -128])
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, width, RATE, 0, "NONE", ""))
        signed = b"".join((int(each) << 8 * (width - 1)).to_bytes(width, "little", signed=True) for each in values)
        file.writeframes(bytes((values + 128).tolist()) if width == 1 else signed)
    clip = decode_clip(tmp_path / "a.wav", RATE, 7)
    assert (clip.dtype, clip.tolist()) == (np.int16, [*(256 * values), 0, 0])


@pytest.mark.parametrize(
    "rate, channels, form, subtype",
    [
        (8000, 1, "WAV", "PCM_16"),
        (44100, 2, "WAV", "FLOAT"),
        (48000, 6, "WAVEX", "PCM_24"),
        (96000, 1, "RF64", "DOUBLE"),
        (22050, 2, "FLAC", "PCM_24"),
    ],
)
def test_any_rate_and_form_gives_the_same_tone(tmp_path, rate, channels, form, subtype):
    file = save(tmp_path / "a.wav", np.tile(tone(rate)[:, None], channels), rate, subtype, format=form)
    clip = read_clip(file, RATE, RATE)
    assert np.abs(clip.samples - 32768 * tone())[200:-200].max() < 4
    assert (clip.recorded_rate, clip.remarks) == (rate, set())


def test_a_pitch_above_half_the_rate_is_removed_and_not_folded_down(tmp_path):
    file = save(tmp_path / "a.wav", tone(48000, pitch=15000), 48000)
    assert np.abs(decode_clip(file, RATE, RATE)[200:-200]).max() < 4


@pytest.mark.parametrize("start", [0, 65_000, 130_001, 198_400])
def test_the_loudest_part_of_a_long_file_is_kept(tmp_path, start):
    samples = np.random.default_rng(0).integers(-50, 50, 200_000).astype(np.int16)
    samples[start : start + 1600] = np.random.default_rng(1).integers(1000, 9000, 1600)
    assert np.array_equal(decode_clip(save(tmp_path / "a.wav", samples), RATE, 1600), samples[start : start + 1600])


def test_a_long_file_is_not_held_in_memory(tmp_path):
    file = save(tmp_path / "a.wav", np.ones(600 * RATE, np.int16))
    decode_clip(save(tmp_path / "imports.wav", tone()), RATE, RATE)
    tracemalloc.start()
    decode_clip(file, RATE, RATE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < file.stat().st_size / 4


@pytest.mark.parametrize("riff, data", [(0, 0), (36, 0), (8, 0), (236, 200), (2**31 + 36, 2**31), (2**32 - 1,) * 2])
def test_a_wrong_length_in_the_header_loses_nothing(tmp_path, riff, data):
    whole = read_clip(file := save(tmp_path / "a.wav", tone()), RATE, RATE)
    content = file.read_bytes()
    file.write_bytes(content[:4] + struct.pack("<I", riff) + content[8:40] + struct.pack("<I", data) + content[44:])
    clip = read_clip(file, RATE, RATE)
    assert (clip.samples.tolist(), clip.key, clip.remarks) == (whole.samples.tolist(), whole.key, {"damaged"})


@pytest.mark.parametrize("tag", [b"LIST\x0c\0\0\0INFOISFT\0\0\0\0", b"TAG" + b"x" * 125, b"ID3\x04" + bytes(60)])
def test_tags_after_the_samples_are_not_sound(tmp_path, tag):
    whole = read_clip(file := save(tmp_path / "a.wav", tone(seconds=0.5)), RATE, RATE)
    file.write_bytes(file.read_bytes() + tag)
    clip = read_clip(file, RATE, RATE)
    assert (clip.samples.tolist(), clip.key, clip.remarks) == (whole.samples.tolist(), whole.key, set())


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_a_truncated_file_is_read_as_far_as_it_goes(tmp_path, name):
    samples = np.random.default_rng(0).integers(-9000, 9000, 2 * RATE).astype(np.int16)
    content = (file := save(tmp_path / name, samples)).read_bytes()
    file.write_bytes(content[: len(content) // 2 + 1])
    clip = read_clip(file, RATE, 2 * RATE)
    assert (clip.samples[:8000].tolist(), clip.remarks) == (samples[:8000].tolist(), {"damaged"})


def test_a_flac_file_of_unknown_length_is_read_whole(tmp_path):
    whole = decode_clip(file := save(tmp_path / "a.flac", tone()), RATE, RATE)
    file.write_bytes(file.read_bytes()[:22] + bytes(20) + file.read_bytes()[42:])  # the count and the checksum
    assert np.array_equal(decode_clip(file, RATE, RATE), whole)


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg"])
def test_a_compressed_file_reads_in_blocks_as_it_does_at_once(tmp_path, name):
    file = save(tmp_path / name, tone(48000), 48000, None)
    assert np.abs(decode_clip(file, 48000, 48000) - 32768 * soundfile.read(file)[0]).max() < 2


def test_a_damaged_header_never_crashes(tmp_path):
    content, outcomes = (file := save(tmp_path / "a.wav", tone(seconds=0.02))).read_bytes(), set()
    for at in range(44):
        for damaged in (content[:at], *(content[:at] + byte + content[at + 1 :] for byte in (b"\0", b"\xff"))):
            file.write_bytes(damaged)
            try:
                outcomes.add(decode_clip(file, RATE, 400).shape)
            except Unusable:
                outcomes.add("refused")
    assert outcomes == {(400,), "refused"}


@pytest.mark.parametrize("right, level, remarks", [(-1, 1, {"antiphase"}), (0, 0.5, set()), (1, 1, set())])
def test_channels_are_averaged_unless_they_cancel(tmp_path, right, level, remarks):
    clip = read_clip(save(tmp_path / "a.wav", np.c_[tone(), right * tone()]), RATE, RATE)
    assert np.abs(clip.samples - 32768 * level * tone()).max() < 2
    assert clip.remarks == remarks


def test_a_folder_is_a_class(read, folder):
    dataset = read(folder, sample_rate=8000, clip_length=0.25)
    x, y = stored(dataset)
    assert (np.shape(x), y) == ((6, 2000), ["no"] * 3 + ["yes"] * 3)
    assert (dataset.layout.sound.model_dump(), said(dataset)) == ({"sample_rate": 8000, "recorded_rate": RATE}, "")


def test_train_and_test_folders_are_the_parts(read, tmp_path):
    for number, place in enumerate(["train/no", "train/yes", "test/yes"]):
        save(tmp_path / "data" / place / "1.WAV", tone(pitch=300 + number))
    dataset = read(tmp_path / "data")
    assert (stored(dataset, "train")[1], stored(dataset, "test")[1]) == (["no", "yes"], ["yes"])


@pytest.mark.parametrize(
    "samples, note",
    [
        (tone(seconds=2), r"are longer than 1 s (yes/odd.wav)"),
        (tone(level=1e-4), "are so quiet that 16 bits keep little"),
        (tone(level=1e-6), "are so quiet that 16 bits keep only silence"),
        (tone(level=0), "hold nothing but silence"),
        (tone(level=20000), "exceed full scale"),
    ],
)
def test_what_is_lost_is_counted_and_named(read, folder, samples, note):
    save(folder / "yes/odd.wav", samples, subtype="FLOAT")
    assert f"1 of 7 sound files {note}" in said(read(folder))


@pytest.mark.parametrize("level, problem", [(1e-6, "keep only silence"), (0, "are silent")])
def test_silence_is_not_trained_on(read, tmp_path, level, problem):
    for name in ("no", "yes"):
        save(tmp_path / "data" / name / "1.wav", tone(level=level), subtype="PCM_24")
    with pytest.raises(InputError, match=problem):
        read(tmp_path / "data")


def test_unreadable_files_are_left_out_and_named(read, folder):
    (folder / "no/empty.wav").touch()
    (folder / "no/gone.wav").symlink_to("nowhere")
    (folder / "no/phone.m4a").write_bytes(b"ftypM4A secret")
    save(folder / "no/header.wav", [])
    save(folder / "no/nan.wav", [np.nan], subtype="FLOAT")
    assert read(folder).findings.named == [
        "no/empty.wav: it is empty",
        "no/gone.wav: No such file or directory",
        "no/header.wav: it holds no sound",
        "no/nan.wav: it holds NaN or infinity",
        "no/phone.m4a: .m4a is not read: convert it to WAV or FLAC",
    ]


def test_the_split_survives_new_names_new_files_and_another_rate(read, tmp_path):
    def held_out(**options):
        x = np.array(stored(read(tmp_path / "data", clip_length=0.1, **options), "test")[0])
        return {pitch for pitch in 10 * np.abs(np.fft.rfft(x)).argmax(axis=1) if pitch < 1000}

    def add(pitches):
        return [save(tmp_path / f"data/{at % 20}/{at}.wav", tone(seconds=0.1, pitch=at)) for at in pitches]

    files, before = add(range(400, 1000, 10)), held_out()
    for number, file in enumerate(reversed(files)):
        file.rename(file.with_name(f"take {number}.wav"))
    add(range(1000, 1200, 10))
    assert held_out(sample_rate=8000) == before != set()


def test_files_that_describe_the_clips_do_not_hide_them(read, folder):
    (folder / "testing_list.txt").write_text("".join(f"yes/{number}_0.wav\n" for number in range(30)))
    (folder / "info.json").write_text('{"name": "words"}')
    assert read(folder).layout.sound


def test_images_and_tables_are_preferred_to_sound_beside_them(read, folder):
    (folder / "log.csv").write_text("a,label\n" + "".join(f"{row},{row % 2}\n" for row in range(30)))
    table = read(folder)
    assert (len(table.layout.columns), "Warning: no sound was read" in said(table)) == (1, True)
    for name in ("no", "yes"):
        save_image(folder / name / "1.png", (len(name), 0, 0))
    assert np.shape(stored(read(folder, image_shape=(1, 1, 3)))[0]) == (2, 1, 1, 3)


def test_other_jobs_do_not_import_the_sound_libraries():
    code = "import sys, meadow.data.prepare; print({'soundfile', 'soxr'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
