"""A simulation's process: the round loop in one thread, and Flower's Simulation Runtime in the others."""

import argparse
import shutil
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from meadow.aggregation.secure import held
from meadow.client.app import app as client_app
from meadow.errors import MeadowError
from meadow.flower.simulation import ray_started, simulate
from meadow.rounds.run import execute_run
from meadow.runs.folder import RunFolder
from meadow.simulation.grid_link import GridLink


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("run", "shares", "scratch"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--workers", type=int, required=True)
    parser.add_argument("--ray-address")
    arguments = parser.parse_args()
    run, server_app = RunFolder(arguments.run), ServerApp()

    @server_app.main()
    def train(grid: Grid, context: Context) -> None:
        settings, is_signed = run.settings(), "signature" in run.read()
        personal = run.personal if settings.personalize else None
        residuals = run.device_records if arguments.ray_address else None
        has_records = settings.privacy or settings.secure_aggregation or is_signed
        records = run.device_records if has_records or (settings.compression != "none" and not residuals) else None
        link = GridLink(grid, arguments.workers, arguments.shares, run.local_devices(), personal, records, residuals)
        execute_run(run, link, arguments.shares.parent / "cache")

    try:
        with ray_started(arguments.ray_address, arguments.workers, arguments.scratch) as cpus_each:
            simulate(server_app, client_app, arguments.workers, cpus_each)
    except MeadowError as error:
        run.fail(error)
    finally:
        for folder in run.device_records.glob(f"*/{held.FOLDER}"):  # of devices that dropped out, or a stopped run
            shutil.rmtree(folder, ignore_errors=True)
