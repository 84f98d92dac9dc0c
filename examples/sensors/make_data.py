"""Writes made-up logs of three pumps. A worn one shakes more, and a blocked one loses pressure."""

import csv
import random
from datetime import datetime, timedelta
from pathlib import Path

random.seed(0)
Path("data").mkdir(exist_ok=True)
for pump, size in {"east": "small", "west": "large", "well": "small"}.items():
    with Path("data", f"{pump}.csv").open("w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["time", "pump", "size", "pressure_pa", "vibration_g", "state"])
        for second in range(1800):
            if second % 60 == 0:
                state = random.choice(["ok", "worn", "blocked"])
            pressure = random.gauss(180_000 if state == "blocked" else 210_000, 9_000)
            vibration = random.gauss(0, 0.08 if state == "worn" else 0.02)
            log.writerow(
                [
                    datetime(2026, 5, 1) + timedelta(seconds=second),
                    pump,
                    size,
                    round(pressure),
                    round(vibration, 4),
                    state,
                ]
            )
