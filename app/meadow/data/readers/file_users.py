"""Names each table file's user, for `partition: {scheme: natural, by: file}` or `by: folder`."""

from collections.abc import Mapping
from pathlib import Path

from meadow.data.decoding import Decoding
from meadow.data.readers.folders import TEST, TRAIN, VALIDATION, WORD, is_named, part_folders
from meadow.data.readers.log_files import ROTATION
from meadow.text import list_names

NO_FOLDER = "."  # the user of files that lie beside the users' folders


def users_of_files(part_of: Mapping[Path, str], decoding: Decoding) -> dict[Path, str]:
    """Return each file's user, or nothing where the data has no such users, as a device's own may not."""
    if not (by := decoding.reading.user_by):
        return {}
    tops, users = part_folders(decoding.path)[0], {}
    for file, part in part_of.items():
        *folders, name = _path_in_part(file, part, tops, decoding)
        users[file] = "/".join([*folders, name]) if by == "file" else next(iter(folders), NO_FOLDER)
    if {*users.values()} == {NO_FOLDER}:
        return {}
    if loose := [decoding.shown(file) for file, user in users.items() if user == NO_FOLDER]:
        decoding.note(f"Warning: the files in no user's folder count as one more user: {list_names(loose)}")
    trained = {user for file, user in users.items() if part_of[file] != "_test"}
    if untrained := [user for user in dict.fromkeys(users.values()) if user not in trained]:
        problem = f"the test data of {list_names(untrained)} has no training data under the same {by} name"
        decoding.note(f"Warning: {problem}. If the data is divided, it goes to other users' devices")
    return users


def _path_in_part(file: Path, part: str, tops: Mapping[str, Path], decoding: Decoding) -> list[str]:
    """Return the names in a file's path, without what marks its part or its rotation."""
    *folders, name = Path(decoding.shown(file)).parts
    name = ROTATION.sub("", name, 1)
    if part in tops:
        return [*folders[len(tops[part].relative_to(decoding.path).parts) :], name]
    # Names mark the parts, as in a_train.csv, a/train.csv or a/train/1.csv.
    return [*filter(None, map(_unmarked, folders)), _unmarked(Path(name).stem) + Path(name).suffix]


def _unmarked(name: str) -> str:
    marks = (*TRAIN, *TEST, *VALIDATION)
    return WORD.sub(lambda word: "" if is_named(word[0], marks) else word[0], name).strip("_-. ")
