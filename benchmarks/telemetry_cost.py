"""The processor time that recording one request takes on this machine. `python -m benchmarks.telemetry_cost`."""

import os
import time

from meadow.client.sensors import Sensors
from meadow.client.telemetry import Recording

REPEATS = 20
REQUEST = {"train": {"epochs": 1}}
REPLY = {"train": {"examples": 2000, "seconds": 1.0, "trainer": {"pid": os.getppid()}}}


def main() -> None:
    sensors = Sensors()
    print(f"Sensors here: {', '.join(sensors.read()) or 'none'}")
    for seconds in (0.1, 1.0):
        started = time.process_time()
        for _ in range(REPEATS):
            with Recording(sensors) as recording:
                time.sleep(seconds)
                recording.figures(REQUEST, REPLY, 0.0)
        spent = (time.process_time() - started) / REPEATS
        print(f"A request of {seconds:g} s: {spent * 1000:.2f} ms, or {spent / seconds:.2%}")


if __name__ == "__main__":
    main()
