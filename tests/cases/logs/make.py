"""Writes sensor logs as loggers and power cuts leave them, and a few other awkward files, into the current folder."""

import datetime
import gzip
import json
import random
from pathlib import Path

import numpy as np
from PIL import Image

random.seed(0)
R = random.random


def rows(n=2000):
    return [
        {"temp": f"{20 + R() * 5:.2f}", "hum": f"{40 + R() * 9:.1f}", "label": ["ok", "worn"][i // 50 % 2]}
        for i in range(n)
    ]


def text(table):
    return ",".join(table[0]) + "\n" + "".join(",".join(map(str, row.values())) + "\n" for row in table)


def with_column(name, value):
    return text([{name: value(i)} | row for i, row in enumerate(rows())])


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def clock(seconds):
    return (datetime.datetime(2025, 1, 1) + datetime.timedelta(seconds=seconds)).isoformat()


clean = text(rows())
write("clean.csv", clean)
write("grown.csv", clean + "21.00,44.0,ok\n")
write("cut_label.csv", clean + "21.00,44.0,wo")
write("total.csv", clean + "45000.1,89000.2,Total\n")
write("second_header.csv", clean + text([{k: row[k] for k in ("hum", "temp", "label")} for row in rows(500)]))
write("gaps.csv", text([row | {"hum": "" if R() < 0.03 else row["hum"]} for row in rows(20000)]))
write("slow_sensor.csv", with_column("gps", lambda i: 1.5 + i if i % 10 == 0 else ""))
write("mostly_err.csv", with_column("co2", lambda i: "ERR" if i % 10 < 6 else 400 + i % 50))
write("sentinel.csv", with_column("level", lambda i: 4294967295 if i == 3 else round(R(), 3)))
write("epoch.csv", with_column("ts", lambda i: 1700000000 + i))
write("newest_first.csv", with_column("time", lambda i: clock(9999 - i)))
write("day_gaps.csv", with_column("time", lambda i: clock(i + i // 100 * 86400)))
write("logger.txt", clean)
write("rotated.csv.gz", gzip.compress(clean.encode()))
write("lines.jsonl", "".join(json.dumps(row) + "\n" for row in rows()))
write("private.csv", clean + "a visitor fell in the hall,44.0,ok\n")
for kind, last in {
    "zeros": b"\0" * 4096,
    "half_header": b"temp,hu",
    "zero_tail": clean.encode() + b"\0" * 200_000,
}.items():
    for day in (1, 2, 3):
        write(f"power_cut_{kind}/day{day}.csv", text(rows()))
    write(f"power_cut_{kind}/day4.csv", last)
for day in (1, 2):
    write(f"dated/2025-01-0{day}/log.csv", text(rows()))
for label, warmth in (("empty", 0), ("person", 600)):  # a thermal camera, in hundredths of a kelvin
    Path(f"thermal/{label}").mkdir(parents=True, exist_ok=True)
    for i in range(20):
        frame = 29315 + np.linspace(0, 900 + warmth, 1024).reshape(32, 32) + i
        Image.fromarray(frame.astype("uint16")).save(f"thermal/{label}/{i}.png")
write("long_label.csv", clean + "21.0,44.0," + "x" * 20_000 + "\n" + clean.partition("\n")[2] * 4)
write("nested.json", '{"users": ' + "[" * 100_000 + "]" * 100_000 + "}")
write(
    "aliases.yaml",
    "x0: &a0 {k: 1}\n"
    + "".join(f"x{n}: &a{n} {{{', '.join(f'k{k}: *a{n - 1}' for k in range(9))}}}\n" for n in range(1, 10)),
)
