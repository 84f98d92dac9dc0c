"""An image's build context, taken from the installed package. The context's digest is the image's tag."""

import hashlib
import io
import json
import re
import tarfile
from functools import cache
from pathlib import Path

import fleet
import meadow
from fleet.config.sections import Fleet
from fleet.images.recipe import Recipe
from meadow.version import VERSION

FLEET = Path(fleet.__file__).parent
RECIPES = FLEET / "context" if (FLEET / "context").is_dir() else FLEET.parent  # a wheel, or else a checkout
APP = Path(meadow.__file__).parent


def image_name(fleet: Fleet, recipe: Recipe) -> str:
    registry = f"{fleet.build.registry.rstrip('/')}/" if fleet.build.registry else ""
    tag = _digest(recipe)
    if fleet.signed_jobs:  # so that no image is reused that the server built before
        tag = hashlib.sha256(f"signed {tag}".encode()).hexdigest()[:16]
    return f"{registry}meadow-{fleet.slug}/{recipe.name}:{tag}"


def is_image_of(fleet: Fleet, name: str) -> bool:
    return re.fullmatch(rf"(.*/)?meadow-{fleet.slug}/[a-z-]+-(amd|arm)64:[0-9a-f]{{16}}", name) is not None


def build_arguments(recipe: Recipe) -> dict[str, str]:
    lock = {"LOCK": recipe.kind} if recipe.kind in ("cuda", "cuda-pascal", "evaluate") else {}
    bases = {"BASE": recipe.base, "BUILD_BASE": recipe.build_base}
    return {**bases, "FRAMEWORK": recipe.framework, "VERSION": VERSION, **lock}


def context_archive(recipe: Recipe) -> bytes:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, blob in _files(recipe).items():
            (member := tarfile.TarInfo(name)).size = len(blob)
            archive.addfile(member, io.BytesIO(blob))
    return content.getvalue()


@cache
def _digest(recipe: Recipe) -> str:
    files = {name: hashlib.sha256(blob).hexdigest() for name, blob in _files(recipe).items()}
    return hashlib.sha256(json.dumps([files, build_arguments(recipe)], sort_keys=True).encode()).hexdigest()[:16]


def _files(recipe: Recipe) -> dict[str, bytes]:
    paths = {f"app/meadow/{file.relative_to(APP)}": file for file in APP.rglob("*.py")}
    paths |= {f"{file.parent.name}/{file.name}": file for file in (*RECIPES.glob("docker/*"), *RECIPES.glob("locks/*"))}
    del paths["locks/dev.txt"], paths["locks/pytorch-dev.txt"]
    files = {name: file.read_bytes() for name, file in sorted(paths.items()) if file.is_file() and file.name[0] != "."}
    return files | {
        "Dockerfile": (RECIPES / recipe.dockerfile).read_bytes(),
        "docker/packages.txt": "".join(f"{line}\n" for line in recipe.packages).encode(),
        "fleet/__init__.py": b"",  # only Compose needs the rest in the server's image
    }
