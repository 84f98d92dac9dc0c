"""The real images on a network of their own, with the means to cut their power, links and disks."""

import io
import json
import secrets
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

from fleet.config.load import load_config
from fleet.local.run_files import read_run_files
from meadow.runs.checkpoints import load_checkpoint
from meadow.runs.folder import RunFolder
from meadow.runs.record import UNFINISHED, new_run_id
from tests.support import ROOT, small_images, wait_for

HERE = Path(__file__).parent
RECIPES = {"server": "Dockerfile.server", "client": "Dockerfile.client", "tools": HERE / "tools.Dockerfile"}
HARDENED = ["--read-only", "--tmpfs=/tmp:exec,mode=1777", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
PROCESSES = {
    "trainer": "trainer/__main__",
    "round loop": "server.preloaded_loop",
    "SuperLink": "flower.superlink:main",
    "nginx": "nginx: master",
}


def docker(*arguments, check=True, feed=None):
    done = subprocess.run(["docker", *map(str, arguments)], capture_output=True, input=feed)
    assert not check or done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout + done.stderr if arguments[0] == "logs" else done.stdout


def build_images(base, names=RECIPES):
    for name in names:
        options = ["--load", "--network=host", f"--build-arg=BASE={base}", f"--tag=meadow-test/field-{name}"]
        docker("buildx", "build", *options, "--file", ROOT / RECIPES[name], ROOT)


class Machine:
    """Meadow's container, and beside it one that holds its network and its disk of 200 MB across power cuts."""

    def __init__(self, network, name, small_disk=True):
        self.name, self.container, self.tools = name, f"{network}.{name}", f"{network}.{name}.tools"
        disk = ["--opt=type=tmpfs", "--opt=device=tmpfs", "--opt=o=size=200m,uid=10001,gid=10001"] * small_disk
        docker("volume", "create", f"--label={network}", *disk, self.container)
        self._common = ["--pull=never", f"--label={network}", f"--volume={self.container}:/state:nocopy"]
        place = [f"--network={network}", f"--network-alias={name}", "--cap-add=NET_ADMIN"]
        docker("run", "--detach", f"--name={self.tools}", *self._common, *place, "meadow-test/field-tools")
        if not small_disk:  # a volume on the real disk, whose files do not count as the container's memory
            self.sh("chown 10001:10001 /state")

    def install(self, image, arguments, options=()):
        docker("rm", "--force", self.container, check=False)
        options = [*HARDENED, f"--network=container:{self.tools}", "--restart=unless-stopped", *options]
        docker("run", "--detach", f"--name={self.container}", *self._common, *options, image, *arguments)

    def sh(self, script, check=True):
        return docker("exec", self.tools, "sh", "-c", script, check=check).decode().strip()

    def put(self, path, content=b""):
        docker("exec", "-i", "--user=10001", self.tools, "sh", "-c", 'cat >"$0"', f"/state/{path}", feed=content)

    def read(self, path):
        return docker("exec", self.tools, "cat", f"/state/{path}", check=False)

    def python(self, source, *arguments):
        return docker("exec", "-i", self.container, "python", "-", *arguments, feed=source.encode()).decode()

    def do(self, verb):
        """Run a Docker command on the container: `kill` stands for a power cut, and `pause` for a freeze."""
        docker(verb, self.container)

    def kill(self, process):
        """Kill one of PROCESSES, and return whether it was running."""
        pattern = f"[{PROCESSES[process][0]}]{PROCESSES[process][1:]}"  # the brackets keep grep from matching itself
        script = 'for file in $(grep -ls "$0" /proc/*/cmdline); do kill -9 $(echo $file | cut -d/ -f3) && echo y; done'
        return bool(docker("exec", self.container, "sh", "-c", script, pattern, check=False))

    def log(self):
        return docker("logs", self.container).decode()

    def hold(self):
        """Pause the trainer in a training step, and return once it has paused."""
        self.put("hold")
        wait_for(lambda: self.sh("ls /state/holding", check=False))

    def release(self):
        self.sh("rm -f /state/hold")

    def fill_disk(self):
        self.sh("cat /dev/zero >/state/ballast; cat /dev/zero >/state/more-ballast", check=False)

    def limit_rate(self, rate):
        self.sh(f"tc qdisc replace dev eth0 root tbf rate {rate} burst 16kb latency 300ms")

    def filter(self, rule):
        chain = "chain in { type filter hook input priority 0; iif lo accept; %s; }"
        self.sh(f"nft 'table inet faults {{ {chain % rule}; }}'")

    def wait_for_traffic(self, direction, size=100_000):
        count = f"$(cat /sys/class/net/eth0/statistics/{direction}_bytes)"
        waiting = f"for _ in $(seq 3000); do [ {count} -lt $goal ] || exit 0; sleep 0.02; done"
        self.sh(f"goal=$(({count} + {size})); {waiting}; false")

    def clear_faults(self):
        self.sh(
            "tc qdisc del dev eth0 root; nft delete table inet faults; cd /state; rm -f hold* slow nan *ballast",
            check=False,
        )
        docker("unpause", self.container, check=False)
        docker("start", self.container, check=False)


class Field:
    def __init__(self, names, small_disks=True):
        self.network, self.devices = f"meadow-field-{secrets.token_hex(3)}", {}
        self._names, self._small_disks = names, small_disks

    def __enter__(self):
        docker("network", "create", "--internal", self.network)
        try:
            self.server = Machine(self.network, "server", self._small_disks)
            self.server.install("meadow-test/field-server", ["--state=/state", "--address=server"])
            wait_for(lambda: "Listening" in self.server.log())
            for name in self._names:
                self.add(name)
            self.wait_until_online()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for kind in ("container", "volume"):
            listing = [kind, "ls", "--quiet", f"--filter=label={self.network}", *["--all"] * (kind == "container")]
            for name in docker(*listing).decode().split():
                docker(kind, "rm", "--force", name)
        docker("network", "rm", self.network)

    def add(self, name, *options, **image):
        self.devices[name] = device = Machine(self.network, name, self._small_disks)
        with tempfile.TemporaryDirectory() as folder:
            device.put("data.npz", small_images(Path(folder, "data.npz"), 200 + 20 * len(self.devices)).read_bytes())
        device.put("ca.crt", self.server.read("tls/ca.crt"))
        self.install(device, *options, **image)
        self.enrol(device)
        return device

    def install(self, device, *options, image="meadow-test/field-client"):
        files = ["--ca=/state/ca.crt", "--state=/state", "--data=/state/data.npz", "--public-key=/state/key.pub"]
        memory = ["--memory=1g", "--memory-swap=1g"]
        device.install(image, ["--server=server:8443", *files], [*memory, *options])

    def enrol(self, device):
        self.ask("enrol", name=device.name, key=wait_for(lambda: device.read("key.pub")).decode())

    def ask(self, operation, **arguments):
        command = ["python", "-m", "meadow.server.desk", operation, json.dumps(arguments)]
        lines = docker("exec", self.server.container, *command).splitlines()
        return json.loads(lines[0])["answer"]

    def wait_until_online(self):
        online = ["exec", self.server.container, "cat", "/tmp/meadow-online.json"]
        wait_for(lambda: json.loads(docker(*online, check=False) or "[]") == sorted(self.devices))

    def train(self, only=None, start_from=None, **settings):
        settings = {"model": HERE / "task.py", "rounds": 99999, "learning_rate": 0.0001} | settings
        config, run_id = load_config(None, [f"training.{key}={value}" for key, value in settings.items()]), new_run_id()
        with tempfile.TemporaryDirectory() as scratch, tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
            (files := read_run_files(config, start_from)).write_to(folder := RunFolder(Path(scratch, run_id)))
            folder.create(run_id, config.fleet.training, only=only, started_from=files.started_from)
            tar.add(folder.path, f"incoming/{run_id}")
        docker("exec", "-i", "--user=10001", self.server.tools, "tar", "-xC", "/state", feed=packed.getvalue())
        self.ask("submit", run_id=run_id)
        return Run(self, run_id)


class Run:
    def __init__(self, field, run_id):
        self.id, self.folder, self._field, self._server = run_id, f"/state/runs/{run_id}", field, field.server

    def read(self, path):
        return self._server.read(f"runs/{self.id}/{path}")

    def record(self):
        return json.loads(self.read("run.json"))

    def lines(self):
        return [json.loads(line) for line in self.read("rounds.jsonl").split(b"\n")[:-1]]

    def notices(self):
        return self.read("logs/notices.jsonl").decode()

    def done(self):
        record = self.record()
        assert record["status"] != "failed", (record["error"], self.read("logs/server.log")[-3000:])
        return record["rounds_completed"]

    def wait(self, condition, limit=240):
        """Wait until the condition holds, and return the seconds that this took."""
        started = time.monotonic()
        while not condition():
            assert time.monotonic() < started + limit, (self.done(), self.notices(), self._server.log()[-3000:])
            time.sleep(0.25)
        return time.monotonic() - started

    def advance(self, rounds=1, limit=240):
        goal = self.done() + rounds
        return self.wait(lambda: self.done() >= goal, limit)

    def wait_for_notice(self, words):
        return self.wait(lambda: words in self.notices())

    def parts(self, name, after=0):
        """Return, for each round, `trained` or the reason why the device was left out."""
        entries = (line["devices"].get(name, {}).get("train", {"left_out": "unknown"}) for line in self.lines()[after:])
        return [entry.get("left_out", "trained") for entry in entries]

    def wait_until_trained(self, name):
        after = self.done()
        return self.wait(lambda: "trained" in self.parts(name, after + 1))

    def finish(self, limit=400):
        self.wait(lambda: self.record()["status"] not in UNFINISHED, limit)
        rounds = self.record()["settings"]["rounds"]
        assert (self.done(), [line["round"] for line in self.lines()]) == (rounds, list(range(1, rounds + 1)))
        assert self.read("model.keras").startswith(b"PK")
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(self.read(f"checkpoints/round-{rounds:06}.npz"))
            return load_checkpoint(Path(file.name)).weights.tolist()

    def stop(self):
        if self.record()["status"] in UNFINISHED:
            self._field.ask("stop", run_id=self.id)
