"""Writes made-up recordings of a machine that hums, whines or knocks, and new.wav, in which it knocks."""

import wave
from pathlib import Path

import numpy as np

RATE = 8000
random = np.random.RandomState(0)


def write_clip(path, kind):
    time = np.arange(int(RATE * random.uniform(0.4, 0.7))) / RATE
    pitch = random.uniform(1500, 2500) if kind == "whine" else random.uniform(100, 200)
    sound = np.sin(2 * np.pi * pitch * time) + random.normal(0, 0.05, len(time))
    if kind == "knock":
        sound += random.normal(0, 1, len(time)) * np.exp(-60 * (time % random.uniform(0.08, 0.15)))
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((sound / np.abs(sound).max() * random.uniform(3000, 20_000)).astype("<i2").tobytes())


for kind in ("hum", "whine", "knock"):
    Path("data", kind).mkdir(parents=True, exist_ok=True)
    for number in range(50):
        write_clip(Path("data", kind, f"{number}.wav"), kind)
write_clip(Path("new.wav"), "knock")
