import wave
from pathlib import Path

import numpy as np

from meadow.export import check
from meadow.export.runtimes import open_model
from tests.export.test_outputs import keras_says
from tests.export.training import train_in


def test_int8_keeps_the_spectrogram_in_float_and_so_hears_quiet_clips(fleet, tmp_path):
    random, clips = np.random.RandomState(0), []
    for pitch in (300, 900):
        (folder := tmp_path / "clips" / str(pitch)).mkdir(parents=True)
        for number, loudness in enumerate(np.geomspace(50, 20_000, 20)):
            tone = np.sin(2 * np.pi * pitch * np.arange(1000) / 4000) + 0.1 * random.randn(1000)
            clips.append((loudness * tone).astype("<i2"))
            with wave.open(str(folder / f"{number}.wav"), "wb") as file:
                file.setparams((1, 2, 4000, 0, "NONE", ""))
                file.writeframes(clips[-1].tobytes())
    run = train_in(tmp_path, data="clips", sample_rate=4000, clip_length=0.25, rounds=1, epochs=8)
    folder = Path(fleet("export", run.path, "--format=litert", "--quantize=int8", "--json")["folder"])
    samples = np.float32(clips) / 32768
    found = open_model(folder).predict([samples])
    np.testing.assert_allclose(found, keras_says(run, samples), atol=0.05)
    assert found.argmax(1).tolist() == [0] * 20 + [1] * 20
    assert check.check(folder)["difference"] < 0.2
