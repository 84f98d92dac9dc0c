"""A whole arm64 computer under QEMU. It reaches no network but the ports that a test forwards."""

import subprocess
import time
from contextlib import contextmanager

from meadow.process.children import free_port

PASSWORD = "meadow"  # make-disk sets it
SERVER = "10.0.2.100"  # a forwarded server, as the machine sees it
BOOT_LIMIT = 900
SUDO = "sudo -S -k -p '' sh"
# The loop has only the shell's own commands, since starting a program takes longer than a write.
CATCH = """
exists() {{ [ -e "$1" ]; }}
writers=$(pgrep -f {process}); echo watching
until exists {after}; do sleep 1; done
while :; do
  until exists {draft}; do :; done
  kill -STOP $writers; exists {draft} && break; kill -CONT $writers
done
echo unsynced >/home/lab/unsynced; echo caught
"""


class VirtualMachine:
    def __init__(self, name, images, folder, memory_mb, forwards=()):
        self.name, self.port, self._process = name, free_port(), None
        self._images, self._memory_mb, self._forwards = images, memory_mb, forwards
        self._disk, self._console, self.ssh_config = folder / "disk", folder / "console.log", folder / "ssh_config"
        subprocess.run(["cp", "--sparse=always", images / "disk", self._disk], check=True)
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
        edits = f"mkdir /home/lab/.ssh\nwrite {folder}/key.pub /home/lab/.ssh/authorized_keys\n"
        subprocess.run(["debugfs", "-w", "-f", "-", self._disk], input=edits.encode(), capture_output=True, check=True)
        self.ssh_config.write_text(
            f"Host {name}\nHostName 127.0.0.1\nPort {self.port}\nUser lab\nIdentityFile {folder}/key\n"
            f"UserKnownHostsFile {folder}/known_hosts\nStrictHostKeyChecking accept-new\nConnectTimeout 60\n"
        )

    def power_on(self):
        network = ",".join(["user,id=net,restrict=on", f"hostfwd=tcp:127.0.0.1:{self.port}-:22", *self._forwards])
        command = [
            *("qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a53", "-smp", "2", "-m", str(self._memory_mb)),
            *("-kernel", self._images / "kernel", "-initrd", self._images / "initrd"),
            # systemd's usual 90 s for a device to appear are too few on a busy emulator.
            *("-append", "root=/dev/vda console=ttyAMA0 systemd.default_device_timeout_sec=900"),
            *("-drive", f"file={self._disk},format=raw,if=virtio", "-device", "virtio-rng-pci"),
            *("-netdev", network, "-device", "virtio-net-pci,netdev=net,romfile="),
            *("-display", "none", "-monitor", "none", "-serial", f"file:{self._console}"),
        ]
        self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        return self.wait_for_boot()

    def wait_for_boot(self, after=None):
        """Returns the boot's id, once it differs from `after`."""
        ends = time.monotonic() + BOOT_LIMIT
        while (boot := self.run("cat /proc/sys/kernel/random/boot_id", check=False)) in ("", after):
            assert self._process.poll() is None and time.monotonic() < ends, self._console.read_text()[-3000:]
            time.sleep(3)
        return boot

    def cut_power(self):
        """What the machine has not synced is lost with its page cache."""
        if self._process:
            self._process.kill()
            self._process.wait()

    @contextmanager
    def losing_power_while_writing(self, draft, process, after="/"):
        """Watches while the block runs. On leaving, cuts the power once `process` is caught writing `draft`.

        Watching takes a whole core, so it begins only once a file matches `after`.
        """
        command, pipes = self._ssh(SUDO), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **pipes) as watcher:
            try:
                watcher.stdin.write(f"{PASSWORD}\n{CATCH.format(draft=draft, process=process, after=after)}")
                watcher.stdin.close()
                assert watcher.stdout.readline() == "watching\n"
                yield
                assert watcher.stdout.readline() == "caught\n"
                self.cut_power()
            finally:
                watcher.kill()

    def discard(self):
        self.cut_power()
        self._disk.unlink()

    def run(self, script, check=True, feed=""):
        done = subprocess.run(self._ssh(script), input=feed, capture_output=True, text=True)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def sudo(self, script, check=True):
        return self.run(SUDO, check, feed=f"{PASSWORD}\n{script}\n")

    def _ssh(self, script):
        return ["ssh", "-F", self.ssh_config, "-o", "BatchMode=yes", self.name, script]
