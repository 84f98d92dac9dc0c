"""A real server and node, with a real Prometheus and a webhook."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import pytest

from meadow.process.children import free_port
from tests.support import lines_of, small_images, wait_for
from tests.system.standing import StandingFleet
from tests.webhook_receiver import SECRET, receiving

pytestmark = pytest.mark.processes


@contextmanager
def prometheus(folder, target):
    """Yield a function that returns the values of a query."""
    assert shutil.which("prometheus"), "this test needs Prometheus"
    job = {"job_name": "meadow", "scrape_interval": "1s", "static_configs": [{"targets": [f"127.0.0.1:{target}"]}]}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}"]

    def query(expression):
        with suppress(httpx.TransportError, ValueError):  # it is still starting
            answer = client.get(f"http://{address}/api/v1/query", params={"query": expression}).json()
            return [float(each["value"][1]) for each in answer["data"]["result"]]
        return None

    with httpx.Client(trust_env=False) as client, subprocess.Popen(["prometheus", *options], cwd=folder) as process:
        try:
            yield query
        finally:
            process.kill()


@pytest.mark.slow
def test_prometheus_and_a_webhook_follow_a_fleet_through_a_restart(tmp_path, monkeypatch):
    monkeypatch.setenv("MEADOW_OFFLINE_AFTER", "1")
    port = free_port()
    with StandingFleet(tmp_path, ["pi"]) as fleet, prometheus(tmp_path, port) as query, receiving() as hook:
        fleet.server_options += ["--metrics-port", port]
        small_images(fleet.data("pi") / "data.npz")
        fleet.configure(training={"model": "mlp", "rounds": 2})
        fleet.start()
        last = lines_of(fleet.train(name="first").path)[-1]
        wait_for(lambda: query('meadow_run_status{status="completed"}') == [1])
        assert query('meadow_run_metric{metric="loss", data="test"}') == [last["metrics"]["loss"]]
        assert query('meadow_device_sent_bytes{device="pi"}') == [last["devices"]["pi"]["telemetry"]["bytes_sent"]]
        assert query('meadow_run_info{name="first"} * on() meadow_devices_online') == [1]
        assert set(query("meadow_source_readable")) == {1}

        def told(kind):
            return [body for body in hook.bodies if body["meadow"]["kind"] == kind]

        hook.answers = [503] * 1000
        (fleet.state.path / "webhook").write_text(hook.address)
        (fleet.data("pi") / "data.npz").write_text("damaged")
        assert fleet.train().read()["status"] == "failed"
        wait_for(lambda: told("run_failed"))
        fleet.kill("pi")
        fleet.kill("server")
        hook.answers, hook.bodies[:] = [], []
        fleet.start("server")
        wait_for(lambda: told("run_failed") and told("device_offline"))
        fleet.start("pi")
        wait_for(lambda: told("device_back"))
        assert SECRET not in fleet.log("server")


def test_the_metrics_cannot_have_the_devices_port(tmp_path):
    port = free_port()
    command = [sys.executable, "-m", "meadow.server", f"--state={tmp_path}", f"--port={port}", f"--metrics-port={port}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "--metrics-port must differ" in done.stderr) == (2, True)
