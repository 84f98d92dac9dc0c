"""Every strategy with its defaults, on an even and on a skewed split of the sample; and against a noisy device."""

import tempfile
from pathlib import Path

from benchmarks.common import train
from meadow.strategies.catalogue import BUILT_IN

DEVICES = 5
PARTITIONS = ("iid", "{scheme: dirichlet, alpha: 0.3}")
NOISE = Path(__file__).with_name("noisy_device.py")


def accuracy(*flags: str, **settings: object) -> str:
    with tempfile.TemporaryDirectory() as folder:
        record, _ = train(["simulate", "--workers=1", *flags], Path(folder, "run"), DEVICES, model="mlp", **settings)
    return f"{record['metrics']['accuracy']:.3f}"


def main() -> None:
    print("| Strategy | IID | Dirichlet 0.3 | IID, one device sends noise |\n| --- | --- | --- | --- |")
    for name in BUILT_IN:
        cells = [accuracy(strategy=name, partition=partition) for partition in PARTITIONS]
        is_attacked = name in ("fedavg", "median", "trimmed_mean")
        cells.append(accuracy(strategy=f"{{name: '{NOISE}:Noisy', strategy: {name}}}") if is_attacked else "")
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    print(f"| Centralized | {accuracy('--centralized')} | | |")


if __name__ == "__main__":
    main()
