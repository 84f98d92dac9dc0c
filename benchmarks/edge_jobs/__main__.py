"""Personal models, anomalies, forecasts, sound and rare classes on real data, each over three seeds.

`python -m benchmarks.edge_jobs DATA [CHECK...]`. The exit status is 1 if a result misses its bar.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from benchmarks.common import scratch
from benchmarks.edge_jobs import digits, pump, rare_class, smartwatch
from benchmarks.edge_jobs.bench import Bench

SEEDS = (0, 1, 2)
CHECKS = {
    "smartwatch": (smartwatch.everyone_did_all, smartwatch.bars_with_all),
    "missing-exercises": (smartwatch.each_lacks_two, smartwatch.bars_lacking_two),
    "anomalies": (pump.anomalies, pump.anomaly_bars),
    "forecast": (pump.forecast, pump.forecast_bars),
    "digits": (digits.measure, digits.bars),
    "rare-class": (rare_class.measure, rare_class.bars),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with watch_dataset.npy, skab/valve1/ and spoken-digits/")
    parser.add_argument("checks", nargs="*", help=f"some of {', '.join(CHECKS)}")
    parser.add_argument("--simulate", action="store_true", help="use fleet simulate, which starts faster than local")
    arguments, missed = parser.parse_intermixed_args(), False
    if unknown := set(arguments.checks) - CHECKS.keys():
        parser.error(f"there is no check {min(unknown)}")
    for name in arguments.checks or CHECKS:
        (measure, bars), results = CHECKS[name], []
        for seed in SEEDS:
            with scratch() as folder:
                results.append(measure(Bench(arguments.data.absolute(), folder, seed, arguments.simulate)))
            print(f"{name}, seed {seed}: {shown(results[-1])}", flush=True)
        means = {key: float(np.mean([each[key] for each in results])) for key in results[0]}
        print(f"{name}, mean: {shown(means)}")
        for bar, is_met in bars(means).items():
            print(f"  {'met' if is_met else 'MISSED'}: {bar}", flush=True)
            missed |= not is_met
    sys.exit(missed)


def shown(figures: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in figures.items())


if __name__ == "__main__":
    main()
