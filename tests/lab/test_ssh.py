"""SSH as people have it, against real sshd."""

import os
import pty
import re
import select
import shlex
import subprocess
from pathlib import Path

import pytest

from fleet.config.load import load_config
from fleet.ssh.resolve import resolve
from tests.lab.practice import FLEET, PASSWORD, statuses
from tests.support import wait_for

pytestmark = pytest.mark.docker


@pytest.fixture(scope="module")
def lab(lab_up):
    return lab_up("pi", "pi")


@pytest.fixture
def user(lab, tmp_path):
    """Someone with an empty fleet, and an SSH config of their own in front of the lab's hosts."""

    class User:
        known = tmp_path / "known_hosts"
        key = tmp_path / "key"

        def configure(self, options="", *, key=True, known=True):
            self.known.write_text((lab.ssh_config.parent / "known_hosts").read_text() if known else "")
            if key is True:
                key = lab.ssh_config.parent / "key"
            (tmp_path / "included").write_text(lab.ssh_config.read_text().replace("IdentityFile", "# "))
            mine = f'UserKnownHostsFile {self.known}\nIdentityFile "{key or self.key}"'
            (tmp_path / "config").write_text(f"{options}\nHost *\n{mine}\nInclude {tmp_path}/included\n")
            (tmp_path / "fleet.yaml").write_text("ssh_config: config\nserver: {ssh: server, address: box}\n")

        def add(self, *logins, status=0, **environment):
            return lab.fleet("add", *logins, "--data=/data", cwd=tmp_path, status=status, **environment)["devices"]

        def new_key(self, passphrase):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", self.key], check=True)

        def at_a_terminal(self, *arguments, answers):
            return at_a_terminal([FLEET, *arguments], tmp_path, answers)

    return User()


def at_a_terminal(command, folder, answers):
    """Returns what was asked, and the whole screen."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    process = subprocess.Popen(command, cwd=folder, start_new_session=True, **streams)
    screen, asked = "", []
    while process.poll() is None:
        if select.select([ours], [], [], 0.1)[0]:
            screen += os.read(ours, 9999).decode()
            line = screen.rpartition("\n")[2]
            for question in (question for question in answers if question in line and re.search(r"[:\]] $", line)):
                asked.append(question)
                answer = answers[question]
                os.write(ours, f"{answer() if callable(answer) else answer}\n".encode())
    os.close(ours)
    os.close(theirs)
    return asked, screen


def test_a_jump_host_an_include_and_a_chatty_shell(lab, user):
    lab.on("pi-2", "sed -i '1i echo Welcome' /home/lab/.bashrc")
    user.configure("Host inner\nHostName pi-2\nUser lab\nHostKeyAlias pi-2\nProxyJump server")
    user.known.write_text(user.known.read_text().replace("server", "@cert-authority *.example ssh-rsa AAAA\nserver"))
    subprocess.run(["ssh-keygen", "-H", "-f", user.known], capture_output=True)
    assert user.add("inner")["inner"]["board"].startswith("Raspberry Pi 4")


def test_a_jump_host_by_its_address_and_a_proxy_command(lab, user, tmp_path):
    user.configure("Host inner\nProxyJump ops@192.0.2.1")
    assert resolve("inner", str(tmp_path / "config")).jump.host == "192.0.2.1"  # only resolved, never dialled
    user.configure("Host proxied\nUser lab\nHostKeyAlias pi-1\nProxyCommand true && ssh -F config -W %k:22 server")
    assert user.add("proxied")["proxied"]["status"] == "added"
    user.configure("Host broken\nProxyCommand false")
    assert user.add("broken", status=3)["broken"]["status"] == "offline"


def test_remove_does_not_claim_to_revoke_where_docker_is_closed_to_it(lab):
    before = (lab.folder / "fleet.yaml").read_text()
    lab.on("server", "gpasswd -d lab docker")
    try:
        assert lab.fleet("remove", "pi-1", status=1)["error"]["code"] == "docker"
        assert statuses(lab.fleet("down", status=1))["server"] == "failed"
    finally:
        lab.on("server", "gpasswd -a lab docker")
    assert (lab.folder / "fleet.yaml").read_text() == before


def test_an_unknown_host_key_is_confirmed_and_a_changed_one_refused(user):
    user.configure(known=False)
    assert user.add("pi-1", status=1)["pi-1"]["error"]["code"] == "host_key"
    assert user.at_a_terminal("add", "pi-1", answers={"Trust it?": "n"})[0] == ["Trust it?"]
    assert user.known.read_text() == ""
    user.at_a_terminal("add", "pi-1", answers={"Trust it?": "y"})
    assert user.add("pi-1")["pi-1"]["status"] == "unchanged"

    user.known.write_text(user.known.read_text().replace("pi-1", "pi-2"))
    asked, screen = user.at_a_terminal("add", "pi-2", answers={"Trust it?": "y"})
    assert (asked, "has changed" in screen, "ssh-keygen -R pi-2" in screen) == ([], True, True)


def test_a_password_is_asked_for_once_and_then_a_key_takes_over(user, tmp_path):
    user.configure(key=None)
    assert user.add("pi-1", status=1)["pi-1"]["error"]["code"] == "login"
    user.new_key("")
    asked, screen = user.at_a_terminal("add", "pi-1", "pi-2", "--install-key", answers={"Password of": PASSWORD})
    assert asked == ["Password of"]
    assert PASSWORD not in screen + (tmp_path / "fleet.yaml").read_text()
    assert [each["status"] for each in user.add("pi-1", "pi-2").values()] == ["unchanged"] * 2


@pytest.mark.slow
def test_questions_that_outlast_sshds_time_to_log_in_are_not_asked_twice(lab, user):
    def late(answer):
        def wait_until_sshd_has_hung_up():
            wait_for(lambda: all("[listener] 0 of" in lab.on(host, "ps -e -o args") for host in hosts), limit=60)
            return answer

        return wait_until_sshd_has_hung_up

    hosts, setting = ("pi-1", "pi-2"), "/etc/ssh/sshd_config.d/grace.conf"
    user.configure(key=None, known=False)
    try:
        for host in hosts:  # a real sshd waits 120 s, and forgives one such timeout
            lab.on(host, f"printf 'LoginGraceTime 6\\nPerSourcePenalties no\\n' >{setting}; pkill -HUP -o sshd")
        asked, screen = user.at_a_terminal("add", *hosts, answers={"Trust it?": late("y"), "Password": late(PASSWORD)})
    finally:
        for host in hosts:
            lab.on(host, f"rm {setting}; pkill -HUP -o sshd")
    assert (sorted(asked), screen.count("added: ")) == (["Password", "Trust it?", "Trust it?"], 2), screen


def test_a_key_with_a_passphrase_or_in_the_agent(lab, user, tmp_path):
    user.new_key("open sesame")
    for host in ("pi-1", "pi-2"):
        lab.on(host, f"echo {shlex.quote(Path(f'{user.key}.pub').read_text())} >>/home/lab/.ssh/authorized_keys")
    user.configure("IdentityAgent agent", key=None)
    assert "ssh-agent" in user.add("pi-1", status=1)["pi-1"]["error"]["hint"]
    assert user.at_a_terminal("add", "pi-1", "pi-2", answers={"Passphrase": "open sesame"})[0] == ["Passphrase"]
    assert list(load_config(tmp_path / "fleet.yaml").fleet.devices) == ["pi-1", "pi-2"]

    with subprocess.Popen(["ssh-agent", "-D", "-a", "agent"], cwd=tmp_path, stdout=subprocess.DEVNULL) as agent:
        try:
            wait_for((tmp_path / "agent").exists)
            at_a_terminal(["env", "SSH_AUTH_SOCK=agent", "ssh-add", "key"], tmp_path, {"passphrase": "open sesame"})
            assert user.add("pi-1")["pi-1"]["status"] == "unchanged"
        finally:
            agent.terminate()


def test_sudo_is_asked_for_once_and_paths_stay_text(lab, user, tmp_path):
    user.configure()
    folder = '/srv/it\'s "a" $(touch ran)'
    lab.fleet("add", "pi-1", "pi-2", f"--data={folder}", cwd=tmp_path)
    for password in ("", "wrong"):
        refused = lab.fleet("data", "push", "sample", cwd=tmp_path, status=1, FLEET_SUDO_PASSWORD=password)
        assert "FLEET_SUDO_PASSWORD" in refused["devices"]["pi-1"]["error"]["hint"]
    asked, _ = user.at_a_terminal("data", "push", "sample", "--split", answers={"sudo password": PASSWORD})
    assert asked == ["sudo password"]
    assert lab.on("pi-2", f"ls -A {shlex.quote(folder)}; find /home /srv /ran -name ran; true") == "data.npz"


def test_data_push_copies_a_folder_and_writes_over_nothing_unasked(lab, tmp_path, tmp_path_factory):
    (tmp_path / "a b").mkdir()
    (tmp_path / "a b/c").symlink_to(tmp_path_factory.mktemp("linked"))
    (tmp_path / "a b/c/-é.txt").write_text("first")
    lab.fleet("data", "push", tmp_path, "--only=pi-1")
    (tmp_path / "a b/c/-é.txt").write_text("second")
    assert statuses(lab.fleet("data", "push", tmp_path, status=1)) == {"pi-1": "failed", "pi-2": "changed"}
    assert lab.on("pi-1", "cat /data/a*/c/*") == "first"
    lab.fleet("data", "push", tmp_path, "--replace")
    assert lab.on("pi-1", "cat /data/a*/c/*; ls -A /data") == "seconda b\ndata.npz"


def test_an_unsupported_board_is_refused_before_anything_changes(lab, user):
    user.configure()
    lab.on("pi-2", "printf '#!/bin/sh\\necho 32' >/usr/local/bin/getconf; chmod 755 /usr/local/bin/getconf")
    try:
        assert [each["status"] for each in user.add("pi-1", "pi-2", status=2).values()] == ["added", "failed"]
        assert statuses(lab.fleet("deploy", status=2)) == {"server": "skipped", "pi-1": "skipped", "pi-2": "failed"}
        assert lab.on("pi-1", "command -v docker", check=False) == ""
        assert lab.fleet("doctor", status=1)["devices"]["pi-2"]["findings"][0]["code"] == "unsupported"
    finally:
        lab.on("pi-2", "rm /usr/local/bin/getconf")
    assert set(statuses(lab.fleet("doctor")).values()) == {"warning"}


def test_cloned_cards_are_separate_devices_and_add_finds_the_servers_address(lab, user, tmp_path):
    for host in ("pi-1", "pi-2"):
        lab.on(host, "hostname raspberrypi; echo 5f0c >/etc/machine-id")
    user.configure()
    (tmp_path / "fleet.yaml").write_text("ssh_config: config\nserver: {ssh: server}\n")
    user.add("pi-1", "pi-2")
    fleet = load_config(tmp_path / "fleet.yaml").fleet
    assert (list(fleet.devices), fleet.server.address) == (["pi-1", "pi-2"], lab.on("server", "hostname -i"))
