import hashlib
import os

from meadow.client.input_cache import KEPT, InputCache


def test_a_clock_that_went_back_does_not_evict_the_inputs_in_use(tmp_path):
    inputs = InputCache(tmp_path)
    for number in range(KEPT):
        inputs.store([bytes([number])], in_use=[])
    for folder in tmp_path.iterdir():
        os.utime(folder, (2**33, 2**33))
    inputs.store([b"new"], in_use=[digest := hashlib.sha256(b"new").hexdigest()])
    assert (inputs.path(digest).read_bytes(), len(list(tmp_path.iterdir()))) == (b"new", KEPT)
