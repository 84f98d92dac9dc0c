"""Sends a host the layers that it lacks. They are spooled in a folder there, so an interrupted transfer resumes."""

import gzip
from contextlib import suppress
from itertools import takewhile

from fleet.errors import last_lines
from fleet.facts.docker_state import parse_engine
from fleet.facts.image_store import image_folder
from fleet.hosts.disk import SLOW_DISK, flush, require_space, shares_home_disk, size_text
from fleet.hosts.engine import NotFound, Refusal
from fleet.hosts.host import Host
from fleet.hosts.names import Names
from fleet.hosts.throttle import Throttle
from fleet.hosts.watcher import Watcher
from fleet.images.archive import BLOBS, as_archive, index_files
from fleet.images.layers import Image, Layer
from meadow.errors import MeadowError

MARGIN = 200_000_000
CLEAR_SPOOL = 'rm -rf "$HOME/.cache/meadow/$1"'
WAS_UNPACKING = 'grep -qsF -- "$2" "$HOME/.cache/meadow/$1/manifest.json"'
IN_SPOOL = 'mkdir -p "$HOME/.cache/meadow/$1/blobs/sha256" && cd "$HOME/.cache/meadow/$1" || exit\n'


class Transfer:
    def __init__(self, host: Host, names: Names, image: Image, throttle: Throttle, watcher: Watcher) -> None:
        self._host, self._names, self._image, self._throttle, self._watcher = host, names, image, throttle, watcher
        self._sent = 0

    def run(self) -> int:
        """Send and load the image, and return the number of bytes sent."""
        layers = self._image.layers
        missing = layers[self._layers_held() :]
        problem = self._deliver(missing)
        if problem and missing != layers:
            self._watcher.say(self._host.name, "its Docker needs the whole image")
            problem = self._deliver(layers)
        if problem:
            raise MeadowError(f"Docker did not load the image{last_lines(problem)}", "See fleet doctor.", "transfer")
        flush(self._host)
        self._host.run(CLEAR_SPOOL, self._names.fleet)
        return self._sent

    def _layers_held(self) -> int:
        """Count the image's first layers that the host has. A layer is reusable only on top of the same layers."""
        wanted, most = [layer.diff_id for layer in self._image.layers], 0
        for listed in self._host.docker.images():
            with suppress(NotFound):
                held = self._host.docker.inspect_image(listed["Id"])["RootFS"].get("Layers") or []
                same = takewhile(lambda pair: pair[0] == pair[1], zip(wanted, held, strict=False))
                most = max(most, len(list(same)))
        return most

    def _deliver(self, layers: list[Layer]) -> str | None:
        """Send and load the layers. Return Docker's error, if there is one."""
        layers = list({layer.digest: layer for layer in layers}.values())
        self._spool(layers)
        if damaged := self._drop_damaged(layers):
            self._spool(damaged)
        index = gzip.compress(as_archive(index_files(self._image)))
        self._sent += len(index)
        self._watcher.say(self._host.name, "unpacking the image")
        script = IN_SPOOL + "tar -xmzf - && sync manifest.json . && tar -cf - . | docker load --quiet"
        loaded = self._host.run(script, self._names.fleet, feed=[index], limit=SLOW_DISK)
        if loaded.status:
            return loaded.output + loaded.errors or "it gave no reason"
        return _why_unusable(self._host, self._names, self._image.name)

    def _spool(self, layers: list[Layer]) -> None:
        held = self._spooled()
        starts = {layer: min(held.get(layer.digest, 0), layer.size) for layer in layers}
        total, done = sum(layer.size for layer in layers), sum(starts.values())
        root = image_folder(self._host, parse_engine(self._host.docker.info(), [], []))
        needed = total + sum(layer.unpacked for layer in layers) + MARGIN  # Docker copies the archive to unpack it
        require_space(self._host, root, needed + (total - done) * shares_home_disk(self._host, root), "the image")
        require_space(self._host, ".", total - done + MARGIN, "the image")
        resumed = f", of which {size_text(done)} arrived earlier" if done else ""
        self._watcher.say(self._host.name, f"sending {len(layers)} layer(s), {size_text(total)}{resumed}")

        def count(size: int) -> None:
            nonlocal done
            done, self._sent = done + size, self._sent + size
            self._watcher.advance(self._host.name, "sending", done, total)

        for layer, start in starts.items():
            with layer.file.open("rb") as file:
                if file.seek(start) < layer.size:
                    arguments, pieces = (
                        (self._names.fleet, f"{BLOBS}/{layer.digest}"),
                        self._throttle.pieces(file, count),
                    )
                    stored = self._host.run(IN_SPOOL + 'cat >>"$2"', *arguments, feed=pieces)
                    stored.or_fail("the image could not be stored", "Check the disk of its home folder.")

    def _spooled(self) -> dict[str, int]:
        """Return the size of each spooled layer, and delete the files of other images."""
        script = IN_SPOOL + (
            'cd blobs/sha256; for file in *; do case " $* " in *" $file "*) echo "$file" $(wc -c <"$file") ;; '
            '*) rm -f "$file" ;; esac; done'
        )
        listed = self._host.run(script, self._names.fleet, *(layer.digest for layer in self._image.layers))
        lines = listed.or_fail("the image has nowhere to go", "Check that its home folder is writable.").splitlines()
        return {name: int(size) for name, size in map(str.split, lines)}

    def _drop_damaged(self, layers: list[Layer]) -> list[Layer]:
        """Delete and return the layers with a wrong checksum.

        A power cut can leave the right size but wrong content.
        """
        script = IN_SPOOL + (
            'cd blobs/sha256; shift; for file; do [ "$(sha256sum <"$file")" = "$file  -" ] || '
            '{ rm -f "$file"; echo "$file"; }; done'
        )
        dropped = self._host.run(script, self._names.fleet, *(layer.digest for layer in layers), limit=SLOW_DISK).output
        return [layer for layer in layers if layer.digest in dropped]


def has_arrived(host: Host, names: Names, image: str) -> bool:
    """Whether the host has the whole image. An interrupted unpacking can leave the name without the layers."""
    try:
        host.docker.inspect_image(image)
    except NotFound:
        return False
    if host.run(WAS_UNPACKING, names.fleet, image).status == 0:  # after a power cut, its files may be empty
        with suppress(Refusal):  # a container uses it
            host.docker.remove_image(image)
            return False
    if _why_unusable(host, names, image):
        return False
    host.run(CLEAR_SPOOL, names.fleet)
    return True


def _why_unusable(host: Host, names: Names, image: str) -> str | None:
    """Try to create a container, and return any error.

    The containerd store loads an image even with a layer missing.
    """
    with suppress(NotFound):
        host.docker.remove_container(names.helper, force=True)
    try:
        host.docker.create_container(image, "none", name=names.helper)
    except Refusal as refusal:
        with suppress(Refusal):
            host.docker.remove_image(image)
        return str(refusal.explanation)
    host.docker.remove_container(names.helper, v=True)
    return None
