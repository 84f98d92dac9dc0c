"""Builds and converts a model on a device, from sources that its node has checked: `python from_sources.py FOLDER OUT`.

OUT becomes a tar archive of the export. The program answers as on_device.py does, and also runs on Python 3.6.
"""

import json
import runpy
import sys
from pathlib import Path
from typing import Any, Dict


def convert_sources(folder: Path, out: Path) -> Dict[str, Any]:
    from meadow.export.input_descriptions import describe_inputs
    from meadow.export.on_device import source_model, trainers_learner, write_export

    template = json.loads((folder / "template.json").read_bytes())
    manifest = template["manifest"]
    subject = source_model(trainers_learner(folder, (folder / "weights").read_bytes()), manifest.get("threshold"))
    manifest["inputs"] = describe_inputs(subject, **template["inputs"])
    manifest["outputs"] = getattr(subject, "meanings", None) or manifest["outputs"]
    return write_export(subject, manifest, out)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit("usage: python from_sources.py FOLDER OUT")
    runpy.run_path(str(Path(__file__).with_name("check.py")))["expose_meadow"]()
    from meadow.export.on_device import answer

    folder, out = map(Path, sys.argv[1:])
    answer(lambda: convert_sources(folder, out), folder / "code")


if __name__ == "__main__":
    main()
