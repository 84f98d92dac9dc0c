"""Refuses hosts on which a deploy cannot work. The checks use only facts, and run before anything is built or sent."""

from fleet.config.address import endpoint
from fleet.config.sections import SERVER, Fleet
from fleet.facts.data_mount import exposure, mounted_folder
from fleet.facts.survey import Survey, has_broken_bridge
from fleet.hosts.disk import too_little_space
from fleet.hosts.names import HOST_FILES
from fleet.images.recipe import Recipe
from fleet.images.sizes import estimated_size
from fleet.images.supply import is_sent_its_image
from meadow.errors import InputError

FIRST_UNPRIVILEGED_PORT = 1024


def check_host(fleet: Fleet, name: str, found: Survey, recipe: Recipe) -> None:
    """Raise MeadowError, with the fix, if the host cannot run its container."""
    _check_docker(found, recipe)
    if name == SERVER:
        _check_ports(fleet, found)
    if name != SERVER or fleet.server.data:
        _check_data(found)
    if is_sent_its_image(fleet, name):
        _check_room(name, found, recipe, pulls=fleet.build.registry is not None)


def _check_docker(found: Survey, recipe: Recipe) -> None:
    engine = found.engine
    if found.machine.docker_is_snap or (engine and engine.root.startswith("/var/snap/")):
        problem = "its Docker is the snap, which cannot start a container with no-new-privileges"
        hint = (
            "Remove it there with `sudo snap remove docker`, which deletes its containers, and install apt's docker.io"
        )
        raise InputError(problem, f"{hint}. On a host with SSH, fleet deploy installs that.")
    if found.is_rootless and engine is None:
        hint = "Run there: systemctl --user enable --now docker && docker context use rootless"
        raise InputError("its rootless Docker does not answer", hint)
    if found.is_rootless and recipe.uses_gpu and engine and "nvidia" not in engine.runtimes:
        hint = "Follow the rootless steps in NVIDIA's container toolkit guide, or give the device `image: cpu`."
        raise InputError("its rootless Docker lacks the nvidia runtime", hint)


def _check_ports(fleet: Fleet, found: Survey) -> None:
    port, metrics_port = endpoint(fleet.server.address or "").port, fleet.server.metrics_port
    taken = {str(port): "devices dial"} | dict.fromkeys(found.machine.connection[3:], "its SSH server has")
    if (user := taken.get(str(metrics_port))) is not None:
        problem = f"server.metrics_port cannot be {metrics_port}, which is the port that {user}"
        raise InputError(problem, "Give the metrics a port of their own, such as 9464.")
    for key, each in {"address": port, "metrics_port": metrics_port}.items():
        if each and each < FIRST_UNPRIVILEGED_PORT and has_broken_bridge(found.machine, found.engine):
            problem = "with Docker 28 or later on JetPack 6 the server uses the host's network"
            hint = f"Give server.{key} a port of {FIRST_UNPRIVILEGED_PORT} or more."
            raise InputError(f"{problem}, where port {each} needs root", hint)


def _check_data(found: Survey) -> None:
    """Raise if the data's mount would expose a private folder.

    An existing mount may stay, so that its fleet can still be upgraded.
    """
    folder = mounted_folder(found.machine)
    if folder and HOST_FILES + folder not in found.mounts and (error := exposure(found.machine)):
        raise error


def _check_room(name: str, found: Survey, recipe: Recipe, pulls: bool) -> None:
    """Raise if the image will not fit on the host. The check is skipped if the host may hold most layers already."""
    images, store, size = found.engine.images if found.engine else (), found.store, estimated_size(recipe)
    same_kind = f"/{recipe.name}:"
    if store is None or store.free is None or any(same_kind in image for image in images):
        return
    if recipe.kind == "jetson" and recipe.base in images:
        return
    in_home = 0 if pulls else max(0, size.compressed - store.spooled)
    needed = size.unpacked + size.compressed + in_home * store.shares_home_disk
    purpose = f"the {recipe.kind} image, by an estimate,"
    if store.free < needed:
        raise too_little_space(name, store.folder, needed, store.free, purpose)
    if (home_free := found.machine.home_free) is not None and home_free < in_home:
        raise too_little_space(name, ".", in_home, home_free, purpose)
