"""What a device can reach of the server, and where the keys are."""

import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from meadow.flower.control import BUNDLE
from tests.faults.field import HERE, docker
from tests.support import wait_for

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1500)]
ELSEWHERE = """
/ /docs /health /openapi.json /v1/control/list-nodes /v1/control/start-run /v1/control/register-node
/v1/runtime/get-nodes //v1/control/list-nodes /V1/FLEET/pull-messages /v1/fleet /v1/fleet/
/v1/fleet/../control/list-nodes /v1/fleet/%2e%2e/control/list-nodes /v1/fleet/..%2fcontrol%2flist-nodes
/v1/fleet/%252e%252e/control/list-nodes /v1/fleet/..;/control/list-nodes /v1/fleet/..\\control\\list-nodes
/v1/control/list-nodes/../../fleet/pull-messages /v1/control/list-nodes?/v1/fleet/pull-messages
/v1/control/list-nodes#/v1/fleet/pull-messages /v1/fleet/pull-messages%00 /v1/fleet/push-object/../../control/list-nodes
https://server/v1/control/list-nodes /v1/fleet/pull-messages%0d%0aHost:x
"""


@pytest.fixture
def visit(field):
    return lambda *check: json.loads(field.devices["a"].python((HERE / "visitor.py").read_text(), *check))


def test_one_port_answers_and_only_under_the_fleets_path(visit):
    assert visit("ports") == [8443]
    assert {path for path, status in visit("paths", *ELSEWHERE.split()).items() if status not in (400, 404)} == set()


def test_no_call_is_served_without_a_key(visit):
    calls = "register-node activate-node pull-messages push-messages get-run get-fab push-object pull-object"
    calls += " push-object-bundle pull-object-bundle confirm-message-received-bundle send-node-heartbeat"
    assert set(visit("paths", *(f"/v1/fleet/{call}" for call in calls.split())).values()) == {401}


def test_an_unregistered_key_and_a_server_of_another_ca_are_refused(visit):
    stranger, impostor = visit("joins")
    assert (stranger, "CERTIFICATE_VERIFY_FAILED" in impostor) == ("NotJoined()", True)


def test_size_and_rate_have_limits_and_the_fleet_stays_online(field, visit):
    assert visit("sizes") == [413, 413]
    answers = visit("burst")
    assert (set(answers), answers["401"] >= 200) == ({"401", "429"}, True)
    assert field.ask("status")["online"] == ["a", "b"]


@pytest.mark.slow
def test_a_peer_that_holds_uploads_open_gets_only_its_share_and_another_device_finishes(field, train, visit):
    a = field.devices["a"]
    with ThreadPoolExecutor() as pool:
        holding = pool.submit(visit, "hold_uploads")
        try:
            wait_for(lambda: holding.done() or a.sh("ls /state/holding-uploads", check=False))
            (run := train(rounds=2, only=["b"])).finish()
        finally:
            a.sh("rm -f /state/holding-uploads")
    assert (holding.result(), run.parts("b")) == (64, ["trained"] * 2)


def test_a_restarted_node_and_server_finish_a_run_and_no_private_key_leaves_its_file(field, train):
    (run := train(rounds=8, min_devices=2)).advance()
    machines, a = [field.server, *field.devices.values()], field.devices["a"]
    seen = [docker("top", machine.container, "-o", "pid,args") for machine in machines]
    for machine in (a, field.server):
        machine.do("kill")
        machine.do("start")
    run.finish()

    keys = [(field.server, "tls/ca.key"), (field.server, "tls/server.key"), (a, "key")]
    assert [machine.sh(f"stat -c %a /state/{path}") for machine, path in keys] == ["600"] * 3
    model = zipfile.ZipFile(io.BytesIO(run.read("model.keras")))
    seen += [BUNDLE, docker("exec", field.server.tools, "tar", "-c", run.folder), *map(model.read, model.namelist())]
    seen += [docker(verb, machine.container) for machine in machines for verb in ("logs", "inspect")]
    secrets = [b"PRIVATE KEY", *(machine.read(path).splitlines()[-3] for machine, path in keys)]
    assert [secret for secret in secrets if any(secret in each for each in seen)] == []
    for machine in (field.server, a):
        keys_in_image = "grep -rlsE '^-+BEGIN .*PRIVATE KEY' /opt/meadow/app /etc /home /root"
        assert docker("exec", machine.container, "sh", "-c", keys_in_image, check=False) == b""
