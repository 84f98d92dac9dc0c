"""A deployed server's address changes, and its certificate grows old. The tests share one lab."""

import json

import pytest

from tests.lab.practice import read_until, statuses
from tests.support import lines_of, wait_for

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(2400)]
SERVER = "docker exec meadow.lab.server"
AGE = """
from datetime import timedelta
from pathlib import Path
from meadow import keys
keys.SERVER_LIFETIME = timedelta(days=100)
(tls := keys.Certificates(Path("/state/tls"))).server.unlink()
tls.issue(["server.local"])
"""


@pytest.fixture(scope="module")
def lab(lab_up):
    (lab := lab_up("pc")).fleet("deploy")
    return lab


def codes(document):
    hosts = {"server": document["server"], **document["devices"]}
    return {name: [finding["code"] for finding in host["findings"]] for name, host in hosts.items() if host}


def test_deploy_renews_an_old_certificate_and_touches_no_device(lab):
    started = lab.on("pc-1", "docker inspect -f {{.State.StartedAt}} meadow.lab.pc-1")
    lab.on("server", f"{SERVER} python -c '{AGE}'")
    assert codes(lab.fleet("doctor", "--only=server")) == {"server": ["certificate"]}
    renewed = lab.fleet("deploy")
    assert (renewed["server"]["steps"], statuses(renewed)["pc-1"]) == (["renew_certificate"], "unchanged")
    wait_for(lab.all_online)
    assert codes(lab.fleet("doctor", "--only=server")) == {"server": []}
    assert lab.on("pc-1", "docker inspect -f {{.State.StartedAt}} meadow.lab.pc-1") == started


@pytest.mark.parametrize(
    "clock, words", [("+1 minute", "s ahead"), ("-1 day", "24 hours behind"), ("2000-01-01", "days behind")]
)
def test_doctor_says_that_a_clock_is_wrong(lab, clock, words):
    lab.on("pc-1", f"""echo 'exec /bin/date -d "{clock}" "$@"' >/usr/local/bin/date; chmod 755 /usr/local/bin/date""")
    try:
        (finding,) = lab.fleet("doctor", "--only=pc-1")["devices"]["pc-1"]["findings"]
    finally:
        lab.on("pc-1", "rm /usr/local/bin/date")
    assert (finding["code"], words in finding["message"]) == ("clock", True)


def test_deploy_mends_a_change_of_the_servers_address_and_the_run_carries_on(lab, docker, base_image):
    def keys():
        return lab.on("server", f"{SERVER} cat /state/tls/ca.crt /state/roster/pc-1.pub")

    def address():
        return lab.on("server", "hostname -i")

    before, old = keys(), address()
    following = lab.start("train", "--set=training.model=logistic", "--set=training.rounds=99999")
    run_id = read_until(following, "Started run").split()[-1]
    read_until(following, "Round 2/")
    following.kill()
    following.communicate()

    lab.power("server", on=False)
    (network,) = json.loads(docker("inspect", lab.containers["pc-1"]).stdout)[0]["NetworkSettings"]["Networks"]
    image = base_image("MEADOW_BASE", "debian:trixie-slim")
    squatter = docker("run", "--detach", "--pull=never", f"--network={network}", image, "sleep", "999").stdout.strip()
    try:
        lab.power("server", on=True)
        assert address() != old
        wait_for(lambda: "Listening" in lab.on("server", "docker logs --since 60s meadow.lab.server 2>&1", False))
        assert codes(lab.fleet("doctor", "--only=pc-1", status=1)) == {"pc-1": ["refused"]}
        for change in ([], [f"--set=server.address={address()}:9443"]):
            assert statuses(lab.fleet("deploy", "--during-run", *change))["pc-1"] == "changed"
            done = lab.fleet("runs")["runs"][-1]["rounds_completed"]
            wait_for(lambda done=done: lab.fleet("runs")["runs"][-1]["rounds_completed"] > done)
    finally:
        docker("rm", "--force", squatter)
    lab.fleet("stop")
    lab.fleet("pull")
    rounds = [line["round"] for line in lines_of(lab.folder / "runs" / run_id)]
    assert (keys(), rounds) == (before, list(range(1, len(rounds) + 1)))
