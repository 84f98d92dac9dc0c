"""The container's side of a call over `docker exec`: `fleet` runs a program with `OP JSON`, and reads lines of JSON."""

import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

from meadow.errors import MeadowError


def answer(operation_named: Callable[[str], Any]) -> None:
    """Run the operation that the command line names, and print each of its results, or its error."""
    try:
        result = operation_named(sys.argv[1])(**json.loads(sys.argv[2]))
        for each in result if isinstance(result, Iterator) else [result]:
            print(json.dumps({"answer": each}), flush=True)
    except MeadowError as error:
        print(json.dumps({"error": error.without_content().to_json()}))
    except OSError as error:
        print(json.dumps({"error": MeadowError.from_os_error(error).to_json()}))
