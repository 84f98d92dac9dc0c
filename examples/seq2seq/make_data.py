"""Writes random dates, each in two spellings."""

import random
from datetime import date, timedelta
from pathlib import Path

random.seed(0)
days = [date(1950, 1, 1) + timedelta(random.randrange(36500)) for _ in range(2400)]
Path("data").mkdir(exist_ok=True)
Path("data/dates.txt").write_text("".join(f"{day:%d.%m.%Y} {day}\n" for day in days))
