"""Images between real engines: the server's has the classic store, and pc-1's the containerd store."""

import base64
import io
import os
import tarfile
import uuid
from dataclasses import replace

import pytest

from fleet.config.load import load_config
from fleet.config.sections import Fleet
from fleet.errors import Offline
from fleet.facts.image_store import image_folder
from fleet.facts.survey import look_at_engine
from fleet.hosts import disk
from fleet.hosts.names import Names
from fleet.hosts.pool import HostPool
from fleet.hosts.throttle import Throttle
from fleet.images import update
from fleet.images.archive import as_archive
from fleet.images.context import DEPENDENCIES_LABEL, dependencies_digest
from fleet.images.layers import cached_image, fetch_image
from fleet.images.recipe import named_recipe
from fleet.images.supply import prune_images
from fleet.images.transfer import Transfer, has_arrived
from meadow.errors import MeadowError
from tests.support import wait_for

pytestmark = pytest.mark.docker
SIZE = 20_000_000
FLEET = Fleet(name="lab")
RECIPE = named_recipe("cpu-amd64", FLEET.build)
BOTH_WAYS = pytest.mark.parametrize("source, target", [("server", "pc-1"), ("pc-1", "server")])


@pytest.fixture(scope="module")
def lab(lab_up):
    lab = lab_up("pc")
    assert ["containerd.snapshotter" in lab.on(host, "docker info") for host in ("server", "pc-1")] == [False, True]
    return lab


@pytest.fixture
def crew(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with HostPool(load_config(lab.folder / "fleet.yaml").fleet) as crew:
        yield crew


def made_on(host, base=None):
    """An image with a large layer, or another's with a small one on top."""
    name, content = f"meadow-lab/cpu-amd64:{uuid.uuid4().hex[:16]}", io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        (member := tarfile.TarInfo(name[-16:])).size = 100 if base else SIZE
        archive.addfile(member, io.BytesIO(os.urandom(member.size)))
    script = 'id=$(docker create "$2" none) && docker cp - $id:/ && docker commit $id "$1" && docker rm $id'
    assert (
        host.run(script if base else 'docker import - "$1"', name, base and base.name, feed=[content.getvalue()]).status
        == 0
    )
    return fetch_image(host, name)


class Watcher:
    def __init__(self, at_half=lambda: None):
        self.said, self.at_half = [], at_half

    def say(self, host, text):
        self.said.append(text)

    def advance(self, host, what, done, total):
        if done > total / 2:
            self.at_half()


def send(host, image, watcher=None):
    with host.reporting():
        sent = Transfer(host, Names("lab", host.name), image, Throttle(None), watcher or Watcher()).run()
    listing = host.run('id=$(docker create "$1" none) && docker export $id | tar -t && docker rm $id', image.name)
    assert image.name[-16:] in listing.output
    assert host.run("ls -A .cache/meadow").output == ""
    return sent


@BOTH_WAYS
def test_only_missing_layers_travel(crew, source, target):
    first = made_on(crew[source])
    assert SIZE < send(crew[target], first) < 1.01 * SIZE
    assert send(crew[target], made_on(crew[source], base=first)) < 5000


@BOTH_WAYS
def test_where_a_part_will_not_do_the_whole_image_follows(crew, monkeypatch, source, target):
    monkeypatch.setattr(Transfer, "_layers_held", lambda _: 1)
    image = made_on(crew[source], base=made_on(crew[source]))
    assert send(crew[target], image, watcher := Watcher()) > SIZE
    assert "its Docker needs the whole image" in watcher.said


@pytest.mark.parametrize("damage", [False, True])
def test_a_cut_transfer_resumes(lab, crew, damage):
    image, host = made_on(crew["server"]), crew["pc-1"]
    with pytest.raises(Offline):
        send(host, image, Watcher(at_half=lambda: lab.on("pc-1", "pkill -9 -u lab sshd", check=False)))
    wait_for(lambda: not lab.on("pc-1", "pgrep -u lab", check=False))
    host.disconnect()
    if damage:
        host.run("printf x | dd conv=notrunc of=$(echo .cache/meadow/lab/blobs/sha256/*)")
    sent = send(host, image)
    assert sent > SIZE if damage else sent < 0.7 * SIZE


def test_a_write_that_fails_before_any_read_does_means_the_host_is_offline(crew, monkeypatch):
    def broken_pipe(data):
        raise BrokenPipeError

    def feed():
        # Paramiko's reading thread sees nothing wrong, so it still calls the connection active.
        monkeypatch.setattr(link, "send", broken_pipe)
        yield b"piece"

    class Link:
        def __getattr__(self, name):
            return getattr(transport.sock, name)

    (host := crew["pc-1"]).require_link()
    transport = host._shell._transport
    transport.packetizer._Packetizer__socket = link = Link()
    with pytest.raises(Offline, match="the connection was lost"):
        host.run("cat", feed=feed())


def test_an_image_that_was_not_flushed_before_a_power_cut_is_loaded_again(crew, monkeypatch):
    def cut(host):
        raise Offline("the connection was lost")

    image, host, names = made_on(crew["pc-1"]), crew["server"], Names("lab", "server")
    with monkeypatch.context() as patch, pytest.raises(Offline):
        patch.setattr("fleet.images.transfer.flush", cut)
        send(host, image)
    assert not has_arrived(host, names, image.name)
    assert send(host, image) < 5000  # from the layers that wait in its home folder
    assert has_arrived(host, names, image.name)


def test_the_systems_containerd_keeps_its_images_apart_from_dockers_data_root(lab, crew):
    def folder():
        return image_folder(crew["pc-1"], look_at_engine(crew["pc-1"], crew.fleet))

    assert folder() == "/var/lib/docker"  # this Docker has started a containerd of its own
    socket = "/run/containerd/containerd.sock"
    lab.on(
        "pc-1", f"mkdir -p /run/containerd /etc/containerd; chmod 711 /run/containerd; ln -s /run/docker.sock {socket}"
    )
    try:
        lab.on("pc-1", "echo '#root = \"/unused\"' >/etc/containerd/config.toml")
        assert folder() == "/var/lib/containerd"
        lab.on("pc-1", "echo 'root = \"/ssd/containerd\"' >/etc/containerd/config.toml")
        assert folder() == "/ssd/containerd"
    finally:
        lab.on("pc-1", f"rm {socket} /etc/containerd/config.toml")


def test_a_full_disk_is_found_before_anything_is_sent(crew):
    image = made_on(crew["server"])
    huge = replace(image, layers=[replace(image.layers[0], unpacked=disk.free_space(crew["pc-1"], "/") * 2)])
    with pytest.raises(MeadowError, match=r"the image needs .* in /var/lib/docker on pc-1, which has"):
        send(crew["pc-1"], huge, Watcher(at_half=pytest.fail))


def with_code(host, sources):
    """An image as a build leaves it: a large layer, then the code."""
    base, name = made_on(host), f"meadow-lab/cpu-amd64:{uuid.uuid4().hex[:16]}"
    code = as_archive({f"opt/meadow/app/meadow/{path}": content for path, content in sources.items()})
    script = 'id=$(docker create "$2" none) && docker cp - $id:/ && docker commit -c "$3" $id "$1" && docker rm $id'
    label = f"LABEL {DEPENDENCIES_LABEL}={dependencies_digest(FLEET, RECIPE)}"
    assert host.run(script, name, base.name, label, feed=[code]).status == 0
    return name


def code_in(host, image):
    script = 'id=$(docker create "$1" none) && docker cp $id:/opt/meadow/app/meadow - | base64; docker rm $id >&2'
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(host.run(script, image).output))) as archive:
        files = [member for member in archive if member.isfile()]
        return {file.name.removeprefix("meadow/"): archive.extractfile(file).read() for file in files}


@BOTH_WAYS
def test_changed_code_is_one_small_layer_that_either_store_loads_and_saves(crew, monkeypatch, tmp_path, source, target):
    builder, first = crew[source], {"__init__.py": b"", "a.py": b"a = 1", "b.py": b"b = 1", "old/c.py": b"c = 1"}
    monkeypatch.setattr(update, "compile_in_image", lambda *_: {})  # these images have no Python
    built = with_code(builder, first)
    assert update.earlier_images(builder, FLEET, [RECIPE]) == {}  # it is not cached yet
    Transfer(crew[target], Names("lab", target), fetch_image(builder, built), Throttle(None), Watcher()).run()
    for sources in ({"__init__.py": b"", "a.py": b"a = 2", "new/d.py": b"d = 1"}, first | {"b.py": b"b = 3"}):
        name = f"meadow-lab/cpu-amd64:{uuid.uuid4().hex[:16]}"
        monkeypatch.setattr(update, "package_sources", lambda sources=sources: sources)
        monkeypatch.setattr(update, "image_name", lambda *_, name=name: name)
        earlier = update.earlier_images(builder, FLEET, [RECIPE])
        assert update.update_images(builder, FLEET, earlier, Watcher()) == [RECIPE]
        image = cached_image(builder, name)
        assert Transfer(crew[target], Names("lab", target), image, Throttle(None), Watcher()).run() < 5000
        assert code_in(builder, name) == code_in(crew[target], name) == sources
        assert len(image.layers) == 3
        prune_images(builder, FLEET, keep=[name])
    assert update.earlier_images(builder, FLEET.model_copy(update={"signed_jobs": True}), [RECIPE]) == {}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another laptop"))
    assert [each.diff_id for each in fetch_image(builder, name).layers] == [each.diff_id for each in image.layers]


def test_pruning_leaves_what_is_in_use_and_what_is_not_ours(crew):
    host = crew["server"]
    old, used = made_on(host), made_on(host)
    host.run(
        'docker create "$1" none; docker tag "$2" mine:1; docker tag "$2" "$3"', used.name, old.name, "meadow-lab/x:1"
    )
    prune_images(host, crew.fleet)
    left = host.run("docker images --format {{.Repository}}:{{.Tag}}").output.split()
    assert sorted(left) == sorted([used.name, "mine:1", "meadow-lab/x:1"])
