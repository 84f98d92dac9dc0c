"""Caches an image's compressed layers on this machine, so that each is saved and compressed once."""

import gzip
import hashlib
import io
import json
import os
import shutil
import tarfile
import tempfile
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from fleet.cache import cache_folder
from fleet.hosts.disk import SLOW_DISK
from fleet.hosts.host import Host
from meadow.files import file_digest, replacing, write_bytes, write_json

KEPT_FOR = 30 * 86400
COMPRESSION = 3  # gzip's default is much slower, and saves little
BLOCK = 2 << 20
GZIP, ZSTD = b"\x1f\x8b", b"\x28\xb5"

Inspected = dict[str, Any]  # what `docker image inspect` gives
_caching = threading.Lock()


@dataclass(frozen=True)
class Layer:
    diff_id: str  # the digest of the content, the same in every store
    digest: str  # the digest of the compressed file
    size: int
    unpacked: int
    compression: str
    file: Path


@dataclass(frozen=True)
class Image:
    name: str
    config: bytes
    layers: list[Layer]


def fetch_image(source: Host, name: str) -> Image:
    """Return the image, after saving it into the cache if any of it is missing there."""
    (cache := cache_folder("layers")).mkdir(parents=True, exist_ok=True)
    with source.reporting():
        found = source.docker.inspect_image(name)
        if not _is_cached(found):
            with tempfile.TemporaryFile(dir=cache) as saved:
                saved.writelines(source.docker.save_image(name, SLOW_DISK))
                saved.seek(0)
                _cache_archive(saved, found)
    image = _image(name, found)
    for file in cache.iterdir():
        with suppress(FileNotFoundError):
            if file.stat().st_mtime < time.time() - KEPT_FOR:
                file.unlink()
    return image


def cached_image(source: Host, name: str) -> Image | None:
    found = source.docker.inspect_image(name)
    return _image(name, found) if _is_cached(found) else None


def stored_layers(source: Host, image: Image) -> list[Layer]:
    """Return a cached image's layers, each with the digest, size and compression that it has on the source."""
    stored = json.loads(_file(source.docker.inspect_image(image.name)["Id"], "stored").read_bytes())
    return [replace(layer, **blob) for layer, blob in zip(image.layers, stored, strict=True)]


def read_layer(layer: Layer) -> bytes:
    """Return a small layer, unpacked. Raise ValueError if it is damaged, or not compressed with gzip."""
    with suppress(gzip.BadGzipFile, EOFError, zlib.error):
        if _diff_id(content := gzip.decompress(layer.file.read_bytes())) == layer.diff_id:
            return content
    raise ValueError(f"{layer.file} cannot be read")


def add_layer(content: bytes) -> Layer:
    _cache_layer(io.BytesIO(content), diff_id := _diff_id(content))
    return _layer(diff_id)


def add_image(source: Host, image: Image) -> None:
    """Cache the config of an image that was loaded into the source from cached layers."""
    stored = [{key: getattr(layer, key) for key in ("digest", "size", "compression")} for layer in image.layers]
    _cache_config(source.docker.inspect_image(image.name)["Id"], image.config, stored)


def _files_of(found: Inspected) -> list[Path]:
    layers = [_file(diff_id, kind) for diff_id in found["RootFS"]["Layers"] for kind in ("layer", "json")]
    return [_file(found["Id"], "config"), _file(found["Id"], "stored"), *layers]


def _is_cached(found: Inspected) -> bool:
    return all(file.exists() for file in _files_of(found))


def _image(name: str, found: Inspected) -> Image:
    for file in _files_of(found):
        file.touch()  # so that it is kept
    return Image(name, _file(found["Id"], "config").read_bytes(), list(map(_layer, found["RootFS"]["Layers"])))


def _cache_archive(saved: IO[bytes], found: Inspected) -> None:
    """Cache a saved image's layers and config. Every Docker's archive has a manifest.json, whatever its layout."""
    with tarfile.open(fileobj=saved) as archive:

        def opened(name: str) -> IO[bytes]:
            return cast(IO[bytes], archive.extractfile(name))

        manifest, stored = json.load(opened("manifest.json"))[0], []
        for diff_id, name in zip(found["RootFS"]["Layers"], manifest["Layers"], strict=True):
            _cache_layer(content := opened(name), diff_id)
            compression = _compression(content)
            digest = PurePosixPath(name).name if compression else _hex(diff_id)
            stored.append({"digest": digest, "size": content.seek(0, os.SEEK_END), "compression": compression})
        _cache_config(found["Id"], opened(manifest["Config"]).read(), stored)


def _cache_config(image_id: str, config: bytes, stored: list[dict[str, Any]]) -> None:
    write_json(_file(image_id, "stored"), stored)
    write_bytes(_file(image_id, "config"), config)


def _cache_layer(content: IO[bytes], diff_id: str) -> None:
    """Cache a layer, compressed. The classic store saves plain layers, and the containerd store compressed ones."""
    file, facts = _file(diff_id, "layer"), _file(diff_id, "json")
    with _caching:  # two images that are updated at once may get the same layer
        if file.exists() and facts.exists():
            return
        compression = _compression(content)
        with replacing(file) as draft, draft.open("wb") as kept:
            if compression:
                shutil.copyfileobj(content, kept)
            else:
                _compress(content, kept)
        unpacked = content.tell() * (3 if compression else 1)  # for zstd, a guess
        if compression == "gzip":
            with gzip.open(file) as plain:
                unpacked = plain.seek(0, os.SEEK_END)
        write_json(facts, {"digest": file_digest(file), "unpacked": unpacked, "compression": compression or "gzip"})


def _compression(content: IO[bytes]) -> str:
    """Return how the layer is compressed, or nothing, and leave it at its start."""
    content.seek(0)
    magic = content.read(2)
    content.seek(0)
    return {GZIP: "gzip", ZSTD: "zstd"}.get(magic, "")


def _compress(content: IO[bytes], packed: IO[bytes]) -> None:
    """Compress on every core, as consecutive gzip members. The same layer always gives the same bytes."""
    blocks = iter(lambda: content.read(BLOCK), b"")
    with ThreadPoolExecutor(os.cpu_count()) as cores:
        while some := list(islice(blocks, 32)):
            packed.writelines(cores.map(partial(gzip.compress, compresslevel=COMPRESSION, mtime=0), some))


def _layer(diff_id: str) -> Layer:
    file = _file(diff_id, "layer")
    return Layer(diff_id, size=file.stat().st_size, file=file, **json.loads(_file(diff_id, "json").read_bytes()))


def _file(digest: str, kind: str) -> Path:
    return cache_folder("layers") / f"{_hex(digest)}.{kind}"


def _diff_id(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _hex(digest: str) -> str:
    return digest.partition(":")[2]
