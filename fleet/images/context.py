"""An image's build context, taken from the installed package. The context's digest is the image's tag."""

import hashlib
import json
import re
from functools import cache
from pathlib import Path

import fleet
import meadow
from fleet.config.sections import Fleet
from fleet.images.archive import as_archive
from fleet.images.recipe import Recipe
from meadow.version import VERSION

FLEET = Path(fleet.__file__).parent
RECIPES = FLEET / "context" if (FLEET / "context").is_dir() else FLEET.parent  # a wheel, or else a checkout
APP = Path(meadow.__file__).parent
DEPENDENCIES_LABEL = "meadow.dependencies"


def image_name(fleet: Fleet, recipe: Recipe) -> str:
    registry = f"{fleet.build.registry.rstrip('/')}/" if fleet.build.registry else ""
    return f"{registry}meadow-{fleet.slug}/{recipe.name}:{_for_fleet(fleet, _digest(recipe, with_code=True))}"


def dependencies_digest(fleet: Fleet, recipe: Recipe) -> str:
    """Return a digest of all that goes into the image but Meadow's own code."""
    return _for_fleet(fleet, _digest(recipe, with_code=False))


def is_image_of(fleet: Fleet, name: str) -> bool:
    return re.fullmatch(rf"(.*/)?meadow-{fleet.slug}/[a-z-]+-(amd|arm)64:[0-9a-f]{{16}}", name) is not None


def build_arguments(recipe: Recipe) -> dict[str, str]:
    lock = {"LOCK": recipe.kind} if recipe.kind in ("cuda", "cuda-pascal", "evaluate") else {}
    bases = {"BASE": recipe.base, "BUILD_BASE": recipe.build_base}
    return {**bases, "FRAMEWORK": recipe.framework, "VERSION": VERSION, **lock}


def context_archive(recipe: Recipe) -> bytes:
    return as_archive(_files(recipe, with_code=True))


@cache
def package_sources() -> dict[str, bytes]:
    """Return the package's files by their paths in it. They are read once, so that a tag always fits its content."""
    files = sorted(file for file in APP.rglob("*.py") if file.is_file() and file.name[0] != ".")
    return {str(file.relative_to(APP)): file.read_bytes() for file in files}


def _for_fleet(fleet: Fleet, digest: str) -> str:
    """With signed jobs, change the digest, so that no image is reused that the server built before."""
    return hashlib.sha256(f"signed {digest}".encode()).hexdigest()[:16] if fleet.signed_jobs else digest


@cache
def _digest(recipe: Recipe, with_code: bool) -> str:
    files = {name: hashlib.sha256(blob).hexdigest() for name, blob in _files(recipe, with_code).items()}
    return hashlib.sha256(json.dumps([files, build_arguments(recipe)], sort_keys=True).encode()).hexdigest()[:16]


def _files(recipe: Recipe, with_code: bool) -> dict[str, bytes]:
    paths = {f"{file.parent.name}/{file.name}": file for file in (*RECIPES.glob("docker/*"), *RECIPES.glob("locks/*"))}
    del paths["locks/dev.txt"], paths["locks/pytorch-dev.txt"]
    files = {name: file.read_bytes() for name, file in sorted(paths.items()) if file.is_file() and file.name[0] != "."}
    if with_code:
        files |= {f"app/meadow/{name}": content for name, content in package_sources().items()}
    return files | {
        "Dockerfile": (RECIPES / recipe.dockerfile).read_bytes(),
        "docker/packages.txt": "".join(f"{line}\n" for line in recipe.packages).encode(),
        "fleet/__init__.py": b"",  # only Compose needs the rest in the server's image
    }
