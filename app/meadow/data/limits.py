"""The largest data that Meadow takes. docs/data.md lists these."""

from meadow.errors import InputError

EXAMPLES = 20_000_000
IMAGE_FILES = 1_000_000
PIXELS = 120_000_000  # in one image file
EXAMPLE_BYTES = 1 << 26
COLUMNS = 5_000
CATEGORIES = 1_000  # in one column
CLASSES = 10_000
CHARACTERS = 10_000  # different ones
TEXT_LENGTH = 10_000
USERS = 500_000
LINE = 1_000_000  # characters
NAME = 200  # characters in a table's class or category
NESTING = 32  # levels of JSON, YAML or folders
GZIP_RATIO = 500  # for a text file of more than GZIP_FREE bytes
GZIP_FREE = 50_000_000


def require_at_most(count: int, limit: int, what: str, where: object) -> None:
    if count > limit:
        hint = "Use less of it, or make it smaller first."
        raise InputError(f"{where} has {count:,} {what} or more, and Meadow takes {limit:,}", hint)
