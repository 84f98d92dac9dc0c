"""Exports `cnn` and each example in each format: `python -m benchmarks.exports [NAME...]`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.common import PROGRAMS

EXAMPLES = Path(__file__).parent.parent / "examples"
TARGETS = ("keras", "savedmodel", "onnx", "litert", "litert float16", "litert int8")


def fleet(folder: Path, *arguments: str) -> dict[str, Any]:
    done = subprocess.run([PROGRAMS / "fleet", *arguments, "--json"], cwd=folder, capture_output=True, text=True)
    return json.loads(done.stdout) if done.stdout else sys.exit(done.stderr)


def train(name: str, folder: Path) -> dict[str, Any]:
    if (EXAMPLES / name).is_dir():
        shutil.copytree(EXAMPLES / name, folder, dirs_exist_ok=True)
    if (folder / "make_data.py").exists():
        subprocess.run([sys.executable, "make_data.py"], cwd=folder, check=True)
    model = [f"--set=training.model={EXAMPLES / name}"] if name.endswith(".py") else []
    return fleet(folder, "local", "--out=run", *model)


def figures(result: dict[str, Any]) -> str:
    if result.get("difference") is None:
        return f"{result['error']['message']} | | |"
    past = " (past the tolerance)" * ("error" in result)
    agreement = "" if result["agreement"] is None else f"{result['agreement']:.1%}"
    size, latency = f"{result['bytes'] / 1000:,.0f} kB", f"{result['latency_ms']:.3g} ms"
    return f"{result['difference']:.1e}{past} | {agreement} | {size} | {latency}"


def main() -> None:
    everything = ["cnn", "task.py", *sorted(file.parent.name for file in EXAMPLES.glob("*/task.py"))]
    if unknown := set(sys.argv[1:]) - set(everything):
        sys.exit(f"There is no example {min(unknown)}. Choose from {', '.join(everything)}.")
    print("| Model | Format | Largest difference | Agreement | Size | Latency |\n" + "| --- " * 6 + "|")
    for name in sys.argv[1:] or everything:
        with TemporaryDirectory() as scratch:
            if error := train(name, Path(scratch))["error"]:
                print(f"| {name} | | Not trained: {error['message']} | | | |")
                continue
            for target in TARGETS:
                format, *quantize = target.split()
                options = [f"--format={format}", *(f"--quantize={each}" for each in quantize)]
                print(f"| {name} | {target} | {figures(fleet(Path(scratch), 'export', 'run', *options))} |", flush=True)


if __name__ == "__main__":
    main()
