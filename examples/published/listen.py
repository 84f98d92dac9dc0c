"""Classifies sound with a device's current model: WAV files, or else raw samples on standard input.

    python3 listen.py ~/meadow-models/FLEET CLIP.wav...
    arecord -q -t raw -f S16_LE -c 1 -r 16000 | python3 listen.py ~/meadow-models/FLEET

Give arecord the `sample_rate` in meadow.json. It needs runtime.py, which names the runtime to install, and nothing
else of Meadow's.
"""

import json
import sys
import wave
from pathlib import Path

import numpy as np
from runtime import open_model

# Follow the link once, so that every file is of one version even while another is being published.
version = Path(sys.argv[1], "current").resolve()
facts = json.loads((version / "meadow.json").read_bytes())
predict = open_model(version, facts)
(form,) = facts["inputs"]
rate, samples = form["sample_rate"], form["samples"]


def answer(clip):
    output = predict(np.pad(clip, (0, samples - len(clip))) / form["divide_by"])[0]
    if "threshold" in facts:
        return f"score={output[0]:.6g} {'normal' if output[0] <= facts['threshold'] else 'ANOMALY'}"
    is_second = output[0] > (0 if facts["outputs"][0]["given_as"] == "logits" else 0.5)
    return facts["classes"][output.argmax() if len(output) > 1 else int(is_second)]


def read_clip(path):
    """Return the loudest part of a recording, as training took it: in mono, and at the model's rate."""
    with wave.open(path) as file:
        channels, width, own_rate, count = file.getparams()[:4]
        if width != 2 or not count:
            sys.exit(f"{path} holds no 16-bit samples.")
        frames = np.frombuffer(file.readframes(count), "<i2").reshape(-1, channels).astype(float)
    length = min(len(frames), -(-samples * own_rate // rate))
    energy = np.concatenate([[0], np.square(frames).sum(axis=1).cumsum()])
    start = (energy[length:] - energy[:-length]).argmax()
    clip = frames[start : start + length].mean(axis=1)
    if own_rate != rate:  # a second of silence at least, so that the clip's end does not wrap round to its start
        seconds = length // own_rate + 2
        resampled = np.fft.irfft(np.fft.rfft(clip, seconds * own_rate), seconds * rate) * rate / own_rate
        clip = resampled[: round(length * rate / own_rate)]
    return clip[:samples].round()


for path in sys.argv[2:]:
    print(path, answer(read_clip(path)))
heard = 0
while len(sys.argv) == 2:
    raw = sys.stdin.buffer.read(2 * samples)
    if len(raw) < 2 * samples:
        break
    print(f"{heard / rate:.1f}s", answer(np.frombuffer(raw, "<i2")), flush=True)
    heard += samples
