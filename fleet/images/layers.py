"""Caches an image's compressed layers on this machine, so that each is saved and compressed once."""

import gzip
import json
import os
import shutil
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, cast

from fleet.cache import cache_folder
from fleet.hosts.disk import SLOW_DISK
from fleet.hosts.host import Host
from meadow.files import file_digest, replacing, write_bytes, write_json

KEPT_FOR = 30 * 86400
COMPRESSION = 3  # gzip's default is much slower, and saves little
BLOCK = 2 << 20
GZIP, ZSTD = b"\x1f\x8b", b"\x28\xb5"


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
    (cache := cache_folder("layers")).mkdir(parents=True, exist_ok=True)
    with source.reporting():
        found = source.docker.inspect_image(name)
        config, diff_ids = cache / f"{_hex(found['Id'])}.config", found["RootFS"]["Layers"]
        files = [config, *(cache / f"{_hex(diff_id)}.{kind}" for diff_id in diff_ids for kind in ("layer", "json"))]
        if not all(file.exists() for file in files):
            with tempfile.TemporaryFile(dir=cache) as saved:
                saved.writelines(source.docker.save_image(name, SLOW_DISK))
                saved.seek(0)
                _cache_archive(saved, config, diff_ids)
    for file in files:
        file.touch()
    for file in cache.iterdir():
        if file.stat().st_mtime < time.time() - KEPT_FOR:
            file.unlink(missing_ok=True)
    return Image(name, config.read_bytes(), [_layer(cache, diff_id) for diff_id in diff_ids])


def _cache_archive(saved: IO[bytes], config: Path, diff_ids: list[str]) -> None:
    """Cache a saved image's layers and config. Every Docker's archive has a manifest.json, whatever its layout."""
    with tarfile.open(fileobj=saved) as archive:

        def opened(name: str) -> IO[bytes]:
            return cast(IO[bytes], archive.extractfile(name))

        manifest = json.load(opened("manifest.json"))[0]
        for diff_id, name in zip(diff_ids, manifest["Layers"], strict=True):
            file = config.with_name(f"{_hex(diff_id)}.layer")
            if not (file.exists() and file.with_suffix(".json").exists()):
                _cache_layer(opened(name), file)
        write_bytes(config, opened(manifest["Config"]).read())


def _cache_layer(content: IO[bytes], file: Path) -> None:
    """Cache a layer, compressed. The classic store saves plain layers, and the containerd store compressed ones."""
    compression = {GZIP: "gzip", ZSTD: "zstd"}.get(content.read(2))
    content.seek(0)
    with replacing(file) as draft, draft.open("wb") as kept:
        if compression:
            shutil.copyfileobj(content, kept)
        else:
            _compress(content, kept)
    digest = file_digest(file)
    unpacked = content.tell() * (3 if compression else 1)  # for zstd, a guess
    if compression == "gzip":
        with gzip.open(file) as plain:
            unpacked = plain.seek(0, os.SEEK_END)
    write_json(
        file.with_suffix(".json"), {"digest": digest, "unpacked": unpacked, "compression": compression or "gzip"}
    )


def _compress(content: IO[bytes], packed: IO[bytes]) -> None:
    """Compress on every core, as consecutive gzip members. The same layer always gives the same bytes."""
    blocks = iter(lambda: content.read(BLOCK), b"")
    with ThreadPoolExecutor(os.cpu_count()) as cores:
        while some := list(islice(blocks, 32)):
            packed.writelines(cores.map(partial(gzip.compress, compresslevel=COMPRESSION, mtime=0), some))


def _layer(cache: Path, diff_id: str) -> Layer:
    file = cache / f"{_hex(diff_id)}.layer"
    return Layer(diff_id, size=file.stat().st_size, file=file, **json.loads(file.with_suffix(".json").read_bytes()))


def _hex(digest: str) -> str:
    return digest.partition(":")[2]
