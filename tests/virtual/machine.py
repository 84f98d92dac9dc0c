"""A whole arm64 computer under QEMU. It reaches no network but the ports that a test forwards."""

import shutil
import subprocess
import time

from meadow.processes import free_port

PASSWORD = "meadow"  # make-disk sets it
SERVER = "10.0.2.100"  # a forwarded server, as the machine sees it
BOOT_LIMIT = 900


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

    def cut_power_while_writing(self, pattern, process):
        """Waits for a draft that matches `pattern`, stops the `process` that writes it, and cuts the power."""
        self.sudo(
            f"""exists() {{ set -- {pattern}; [ -e "$1" ]; }}
            while :; do
              until exists; do sleep 0.05; done
              pkill -STOP -f {process}; exists && break; pkill -CONT -f {process}
            done
            echo unsynced >/home/lab/unsynced"""
        )
        self.cut_power()

    def discard(self):
        self.cut_power()
        self._disk.unlink()

    def run(self, script, check=True, feed=""):
        command = [shutil.which("ssh"), "-F", self.ssh_config, "-o", "BatchMode=yes", self.name, script]
        done = subprocess.run(command, input=feed, capture_output=True, text=True)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def sudo(self, script, check=True):
        return self.run("sudo -S -k -p '' sh", check, feed=f"{PASSWORD}\n{script}\n")
