"""Shows, starts or recovers a device's ledger. `fleet` runs this in the device's container."""

import argparse
import json
import math
from pathlib import Path

from meadow.errors import MeadowError
from meadow.privacy.ledger import Ledger


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m meadow.privacy", description="Manage a device's privacy ledger.")
    parser.add_argument("records", type=Path, help="the device's folder of records")
    parser.add_argument("action", choices=["show", "create", "recover"])
    parser.add_argument("--spent", type=float, default=math.nan, help="the epsilon that a lost ledger had reached")
    arguments = parser.parse_args()
    if arguments.action == "recover" and not 0 <= arguments.spent < math.inf:
        parser.error("recover needs --spent, with an epsilon of 0 or more")
    ledger = Ledger(arguments.records.absolute())
    try:
        if arguments.action == "create":
            ledger.create()
        elif arguments.action == "recover":
            ledger.recover(arguments.spent)
        print(json.dumps(ledger.summary()))
    except (MeadowError, OSError) as error:
        print(json.dumps({"error": MeadowError.of(error).to_json()}))
        raise SystemExit(1) from None


if __name__ == "__main__":
    main()
