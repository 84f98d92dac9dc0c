from typing import get_type_hints

from meadow.runs.folder import RunFolder
from meadow.runs.record import RunRecord, UpdateFields
from meadow.settings import Training


def test_a_new_record_has_every_required_key_and_no_unknown_one(tmp_path):
    (run := RunFolder(tmp_path)).create("run", Training())
    assert type(record := run.read()) is dict
    assert RunRecord.__required_keys__ <= record.keys() <= RunRecord.__annotations__.keys()


def test_every_field_that_can_be_written_is_in_the_record_with_the_same_type():
    assert get_type_hints(UpdateFields).items() <= get_type_hints(RunRecord).items()
