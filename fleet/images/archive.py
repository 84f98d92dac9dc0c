"""Writes the index files that turn a folder of layers into an archive that both of Docker's stores can load."""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping

from fleet.images.layers import Image

OCI = "application/vnd.oci.image"
BLOBS = "blobs/sha256"


def index_files(image: Image) -> dict[str, bytes]:
    """Return the index files by path. The classic store reads manifest.json, and the containerd store index.json."""

    def described(blob: bytes, kind: str) -> dict[str, object]:
        return {"mediaType": f"{OCI}.{kind}.v1+json", "digest": f"sha256:{_digest(blob)}", "size": len(blob)}

    layers = [
        {
            "mediaType": f"{OCI}.layer.v1.tar+{layer.compression}".removesuffix("+"),
            "digest": f"sha256:{layer.digest}",
            "size": layer.size,
        }
        for layer in image.layers
    ]
    config = described(image.config, "config")
    manifest = _json({"schemaVersion": 2, "mediaType": f"{OCI}.manifest.v1+json", "config": config, "layers": layers})
    # The containerd store finds an image by its full name only.
    name = {"io.containerd.image.name": f"docker.io/{image.name}"}
    paths = [f"{BLOBS}/{layer.digest}" for layer in image.layers]
    return {
        "oci-layout": _json({"imageLayoutVersion": "1.0.0"}),
        "index.json": _json(
            {"schemaVersion": 2, "manifests": [described(manifest, "manifest") | {"annotations": name}]}
        ),
        "manifest.json": _json(
            [{"Config": f"{BLOBS}/{_digest(image.config)}", "RepoTags": [image.name], "Layers": paths}]
        ),
        f"{BLOBS}/{_digest(manifest)}": manifest,
        f"{BLOBS}/{_digest(image.config)}": image.config,
    }


def as_archive(files: Mapping[str, bytes]) -> bytes:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, blob in files.items():
            (member := tarfile.TarInfo(name)).size = len(blob)
            archive.addfile(member, io.BytesIO(blob))
    return content.getvalue()


def _json(document: object) -> bytes:
    return json.dumps(document).encode()


def _digest(blob: bytes) -> str:
    return hashlib.sha256(blob).hexdigest()
