"""Writes made-up logs of three greenhouses, with a row every ten minutes, and today.csv."""

import csv
import math
import random
from datetime import datetime, timedelta
from pathlib import Path


def write_log(path, rows):
    temperature = 14
    with path.open("w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["time", "light_lux", "temperature", "humidity"])
        for row in range(rows):
            sun = max(0, -math.cos(2 * math.pi * row / 144))
            temperature += 0.1 * (14 + 16 * sun - temperature) + random.gauss(0, 0.05)
            humidity = 110 - 2 * temperature + random.gauss(0, 0.3)
            time = datetime(2026, 5, 1) + timedelta(minutes=10 * row)
            log.writerow([time, round(50_000 * sun), round(temperature, 2), round(humidity, 1)])


random.seed(0)
Path("data").mkdir(exist_ok=True)
for house in ("north", "middle", "south"):
    write_log(Path("data", f"{house}.csv"), 10 * 144)
write_log(Path("today.csv"), 60)
