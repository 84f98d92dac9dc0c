"""Reads sound files that are sorted into a folder for each class."""

from collections import Counter

import numpy as np

from meadow.data.arrays import rows_in_a_chunk
from meadow.data.dataset import Sound
from meadow.data.decoding import Decoding, Files
from meadow.data.readers import clips
from meadow.data.readers.clips import Clip, Remark, Unusable, read_clip, why_unreadable
from meadow.data.readers.example_files import ExampleFile, ExampleWriter, find_examples, is_placed
from meadow.errors import InputError
from meadow.text import list_names

SUFFIXES = (*clips.SUFFIXES, *clips.NOT_DECODED)
COMMON = 0.1  # a rate is common if this share of the files has it or a lower one
FILES_NAMED = 3
AMPLIFY = "Record with more gain, or amplify all files alike"
NOTES: dict[Remark, str] = {
    "long": "{count} are longer than {length:g} s ({files}). Only the loudest {length:g} s of each is used. "
    "To use more, raise training.clip_length, or cut them into several files",
    "damaged": "{count} are cut short, or have a wrong length in the header ({files}). What they hold was read",
    "antiphase": "{count} have channels that cancel each other ({files}). One channel of each is used",
    "overloaded": "Warning: {count} exceed full scale, and are clipped ({files}). Scale float samples to -1 to 1",
    "faint": f"Warning: {{count}} are so quiet that 16 bits keep little of the sound ({{files}}). {AMPLIFY}",
    "lost": f"Warning: {{count}} are so quiet that 16 bits keep only silence ({{files}}). {AMPLIFY}",
    "silent": "Warning: {count} hold nothing but silence ({files}). Check the microphone, unless that is meant",
}


def read(files: Files, decoding: Decoding) -> None:
    parts = find_examples(files, SUFFIXES, "sound", decoding)
    reader = _Reader(decoding, sum(map(len, parts.values())))
    decoding.layout.sound = Sound(sample_rate=(rate := decoding.reading.sample_rate), recorded_rate=rate)
    decoding.require_room(2 * reader.samples * reader.total)
    for part, found in parts.items():
        writer, step = ExampleWriter(part, decoding), rows_in_a_chunk(2 * reader.samples)
        for start in range(0, len(found), step):
            if read := {each: clip for each in found[start : start + step] if (clip := reader.clip(each))}:
                x = np.array([clip.samples for clip in read.values()])
                writer.add(list(read), x, [clip.key for clip in read.values()])
        writer.finish()
    decoding.require_mostly_readable(decoding.total(), "sound files")
    reader.finish()


class _Reader:
    """Decodes the files, and counts their rates and what the user should know of them."""

    def __init__(self, decoding: Decoding, total: int) -> None:
        self._decoding, self.total, self._done = decoding, total, 0
        self.samples = round(decoding.reading.sample_rate * decoding.reading.clip_length)
        self._rates: Counter[int] = Counter()
        self._remarked: dict[Remark, list[str]] = {remark: [] for remark in NOTES}

    def clip(self, example: ExampleFile) -> Clip | None:
        decoding, name = self._decoding, self._decoding.shown(example.file)
        self._done += 1
        self._advance()
        if not is_placed(example, decoding):
            return None
        try:
            clip = read_clip(example.file, decoding.reading.sample_rate, self.samples, self._advance)
        except (Unusable, OSError) as error:
            decoding.leave_out(name, why_unreadable(example.file, error))
            return None
        self._rates[clip.recorded_rate] += 1
        for remark in clip.remarks:
            self._remarked[remark].append(name)
        return clip

    def finish(self) -> None:
        decoding, rates = self._decoding, sorted(self._rates.elements())
        self._require_sound(len(rates))
        recorded_rate = rates[int(COMMON * len(rates))]
        decoding.layout.sound = Sound(sample_rate=decoding.reading.sample_rate, recorded_rate=recorded_rate)
        for remark, names in self._remarked.items():
            if names:
                count = f"{len(names):,} of {len(rates):,} sound files"
                files = ", ".join(names[:FILES_NAMED]) + ", ..." * (len(names) > FILES_NAMED)
                decoding.note(NOTES[remark].format(count=count, files=files, length=decoding.reading.clip_length))
        if rates[0] < min(rates[-1], decoding.reading.sample_rate):
            listed = list_names([f"{count:,} at {rate:,} Hz" for rate, count in sorted(self._rates.items())])
            decoding.note(f"the files differ in rate: {listed}. A model may learn the rate, if it goes with the class")

    def _advance(self) -> None:
        self._decoding.on_progress(self._done / self.total)

    def _require_sound(self, count: int) -> None:
        path, lost, silent = self._decoding.path, len(self._remarked["lost"]), len(self._remarked["silent"])
        if 2 * lost > count:
            problem = f"{lost:,} of its {count:,} sound files are so quiet that 16 bits keep only silence"
            raise InputError(f"{path}: {problem}", f"{AMPLIFY}.")
        if lost + silent == count:
            raise InputError(f"{path}: all its sound files are silent", "Check the microphone, and record again.")
