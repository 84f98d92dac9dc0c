"""The trees are laid out as each board's drivers publish them. The values are made up, so sums can be checked."""

import pytest

from fleet.remote.figures import figure_lines
from meadow.client.sensors import Sensors, cpu_load
from meadow.client.telemetry import summarise
from meadow.rounds.metrics import Meter
from meadow.trainer.wire import Packet


def zones(*readings):
    return {
        f"class/thermal/thermal_zone{number}/{file}": text
        for number, pair in enumerate(readings)
        for file, text in zip(("type", "temp"), pair, strict=True)
    }


def hwmon(chip, *rails):
    tree, folder = {f"bus/i2c/devices/{chip}/name": "ina3221"}, f"bus/i2c/devices/{chip}/hwmon/hwmon3"
    for number, (label, millivolts, milliamps) in zip((1, 2, 3, 7), rails, strict=False):
        tree |= {f"{folder}/in{number}_label": label, f"{folder}/in{number}_input": millivolts}
        tree[f"{folder}/curr{number}_input"] = milliamps
    return tree


IIO = "bus/i2c/devices/6-0040/iio:device0"
NANO = zones(("AO-therm", 46000), ("CPU-therm", 39500), ("PMIC-Die", 100000)) | {
    "class/devfreq/57000000.gpu/device/load": 996,
    "bus/i2c/devices/6-0040/name": "ina3221x",
    **{f"{IIO}/rail_name_{n}": rail for n, rail in enumerate(["POM_5V_IN", "POM_5V_GPU", "POM_5V_CPU"])},
    **{f"{IIO}/in_power{n}_input": milliwatts for n, milliwatts in enumerate([5200, 2000, 900])},
}
XAVIER = zones(("CPU-therm", 51500), ("GPU-therm", 53000), ("PMIC-Die", 100000)) | {
    "class/devfreq/17000000.gv11b/device/load": 500,
    "class/devfreq/15340000.vic/device/load": 1000,
    **hwmon("1-0040", ("GPU", 19000, 200), ("CPU", 19000, 100), ("NC", 19000, 999), ("sum of shunt voltages", 9, 9)),
    **hwmon("1-0041", ("SYS5V", 5000, 400)),
}
ORIN = zones(("cpu-thermal", 48250), ("cv0-thermal", None), ("gpu-thermal", -256000)) | {
    "class/devfreq/17000000.gpu/device/load": 0,
    "class/thermal/cooling_device0/type": "cpufreq-cpu0",
    "class/thermal/cooling_device0/cur_state": 2,
    "class/thermal/cooling_device1/type": "pwm-fan",
    "class/thermal/cooling_device1/cur_state": 1,
    **hwmon("1-0040", ("VDD_IN", 5000, 1400), ("VDD_CPU_GPU_CV", 5000, 400), ("VDD_SOC", 5000, 300)),
}
PI_4 = zones(("cpu-thermal", 82300)) | {"devices/platform/soc/soc:firmware/get_throttled": "e0008"}
PI_5 = zones(("cpu-thermal", 55100)) | {"class/hwmon/hwmon2/name": "rpi_volt", "class/hwmon/hwmon2/in0_lcrit_alarm": 1}


@pytest.mark.parametrize(
    "tree, figures",
    [
        (NANO, {"temperature_c": 46, "gpu_load": 0.996, "power_watts": 5.2}),
        (XAVIER, {"temperature_c": 53, "gpu_load": 0.5, "power_watts": 7.7}),
        (ORIN, {"temperature_c": 48.25, "gpu_load": 0, "power_watts": 7, "throttled": ["throttled"]}),
        (PI_4, {"temperature_c": 82.3, "throttled": ["soft_temperature_limit"]}),
        (PI_5, {"temperature_c": 55.1, "throttled": ["undervoltage"]}),
        (PI_5 | {"class/hwmon/hwmon2/in0_lcrit_alarm": 0}, {"temperature_c": 55.1, "throttled": []}),
        (zones(("GPU-therm", -256000)) | hwmon("1-0040", ("GPU", 19000, None), ("CPU", 19000, 100)), {}),
        ({}, {}),
    ],
)
def test_a_board_gives_what_it_can_measure_and_nothing_else(tmp_path, tree, figures):
    for name, text in tree.items():
        (path := tmp_path / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
        path.mkdir() if text is None else path.write_text(f"{text}\n")  # a read that raises
    assert Sensors(tmp_path).read() == figures


def test_cpu_load_counts_waiting_for_the_disk_as_idle():
    assert cpu_load([5] * 8, [55, 5, 30, 20, 15, 5, 5, 5]) == {"cpu_load": 0.75}
    assert cpu_load([5] * 8, [5] * 8) == cpu_load([], []) == {}


def test_energy_is_mean_power_times_time():
    samples = [
        {"power_watts": 4, "throttled": ["throttled"]},
        {"temperature_c": 50},
        {"power_watts": 6, "throttled": []},
    ]
    assert summarise(samples, 3) == {"energy_joules": 15, "temperature_c": 50, "throttled": ["throttled"]}


def test_a_rounds_requests_add_up_and_the_rest_is_waiting():
    meter, line = Meter(), {"seconds": 10, "devices": {"a": {}, "broken": {}}}
    costs = {"seconds": {"training": 4, "sending": 1}, "bytes_sent": 7, "temperature_c": 60, "cpu_load": 0.9}
    meter.add("a", Packet({"telemetry": costs}, {}))
    meter.add("broken", Packet({"telemetry": costs | {"cpu_load": float("nan")}}, {}))
    line = meter.charge(line) | {"seconds": 13}
    later = {"seconds": {"evaluating": 2, "sending": 1}, "bytes_sent": 1, "temperature_c": 50, "cpu_load": 0.1}
    meter.add("a", Packet({"telemetry": later}, {}))
    seconds = {"training": 4, "evaluating": 2, "sending": 2, "waiting": 5}
    assert meter.charge(line)["devices"] == {
        "a": {"telemetry": costs | {"seconds": seconds, "bytes_sent": 8}},
        "broken": {},
    }


def test_status_words_only_what_was_measured():
    now, last = {"cpu_load": 0.5, "temperature_c": "hot", "throttled": []}, {"cpu_load": 1, "examples_per_second": 1500}
    assert figure_lines(now, last) == ["now: CPU 50%", "last round: 1,500 examples/s"]
