"""Personal models on the smartwatch exercises of the seglearn package, with a device for each of ten people."""

import numpy as np

from benchmarks.edge_jobs.bench import Bench, Figures

PEOPLE, EXERCISES = 10, 7
JOB = {
    **{"data": "watch", "partition": {"scheme": "natural", "by": "folder"}, "window": 100, "stride": 25},
    **{"rounds": 12, "epochs": 2, "personalize": True, "compare_local": True},
}


def everyone_did_all(bench: Bench) -> Figures:
    return measure(bench, lacking=0)


def each_lacks_two(bench: Bench) -> Figures:
    return measure(bench, lacking=2)


def bars_with_all(mean: Figures) -> dict[str, bool]:
    return {
        "0.96 or more": mean["chosen"] >= 0.96,
        "within a point of training alone": mean["chosen"] >= mean["alone"] - 0.01,
    }


def bars_lacking_two(mean: Figures) -> dict[str, bool]:
    return {
        "0.82 or more on all seven": mean["chosen"] >= 0.82,
        "above shared and alone": mean["chosen"] > max(mean["shared"], mean["alone"]),
    }


def measure(bench: Bench, lacking: int) -> Figures:
    """Return the mean accuracy over the devices. Each is tested on the last quarter of all its recordings."""
    watch = np.load(bench.data / "watch_dataset.npy", allow_pickle=True).item()
    random = np.random.default_rng(bench.seed)
    left_out = {person: random.permutation(EXERCISES)[:lacking] for person in sorted(set(watch["subject"]))}
    for number, (x, exercise, person) in enumerate(zip(watch["X"], watch["y"], watch["subject"], strict=True)):
        lines, cut = [",".join([*(f"{value:.6g}" for value in row), str(exercise)]) for row in x], len(x) * 3 // 4
        parts = {"test": lines[cut:]} | ({} if exercise in left_out[person] else {"train": lines[:cut]})
        for part, some in parts.items():
            bench.write(f"watch/{part}/{person}/{number}.csv", ["ax,ay,az,wx,wy,wz,label", *some])
    devices = bench.train("run", PEOPLE, **JOB)["personal"].values()
    figures = {model: np.mean([each[model]["accuracy"] for each in devices]) for model in ("shared", "alone")}
    figures["chosen"] = np.mean([each[each["chosen"]]["accuracy"] for each in devices])
    return figures | {"share that chose personal": np.mean([each["chosen"] == "personal" for each in devices])}
