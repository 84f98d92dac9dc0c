"""Writes made-up logs of three healthy fans, and today.csv, in which a bearing starts to rub at line 202."""

import csv
import random
from datetime import datetime, timedelta
from pathlib import Path


def write_log(path, rows, rubs_from=None):
    with path.open("w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["time", "speed_rpm", "current_a", "airflow_m3h", "vibration_g"])
        for second in range(rows):
            speed = random.uniform(900, 1500)
            friction = 1.4 if rubs_from is not None and second >= rubs_from else 1
            readings = [speed, friction * speed / 500, speed / 3, friction * speed / 20_000]
            noisy = [round(value * random.gauss(1, 0.01), 4) for value in readings]
            log.writerow([datetime(2026, 5, 1) + timedelta(seconds=second), *noisy])


random.seed(0)
Path("data").mkdir(exist_ok=True)
for fan in ("attic", "hall", "kitchen"):
    write_log(Path("data", f"{fan}.csv"), 1000)
write_log(Path("today.csv"), 300, rubs_from=200)
