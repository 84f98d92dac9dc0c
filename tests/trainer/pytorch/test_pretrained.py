"""Only the server's first build fetches pretrained weights."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO
from unittest import mock

import numpy as np
import pytest
import torch

pytestmark = pytest.mark.skipif(torch.__version__[0] == "1", reason="a server has PyTorch 2")
SOURCE = """
from torch.hub import load_state_dict_from_url
def build_model():
    model = nn.Sequential(nn.Flatten(), nn.Linear(144, 3))
    model[1].load_state_dict(load_state_dict_from_url({url!r}, progress=False)["model"])
    model[1].weight.requires_grad = False
    return model
"""


class Unsafe:
    def __reduce__(self):
        return print, ("unpickled",)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            stream = BytesIO()
            torch.save(server.content, stream)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(stream.getvalue())

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "server"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.url = 0, f"http://127.0.0.1:{server.server_port}/weights.pth"
    server.content = {"model": {"weight": torch.full((3, 144), 0.5), "bias": torch.arange(3.0)}}
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_device_gets_pretrained_weights_from_the_server_alone(bench, hub, bars, tmp_path, monkeypatch):
    job, load = bench(source=SOURCE.format(url=hub.url)), torch.load
    weights = job.initialise()
    assert np.frombuffer(weights, "<f4").tolist() == [0, 1, 2]
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "device"))
    job.train(weights, job.store(*bars))
    assert (hub.requests, (tmp_path / "device").exists()) == (1, False)
    assert job.model[1].weight.unique().tolist() == [0.5]
    assert job.initialise() == weights  # a later run in the same process fetches again
    assert torch.load is load


def test_the_server_unpickles_no_code_from_the_hub(bench, refused, hub, capsys):
    hub.content = Unsafe()
    with refused("task.py:7: UnpicklingError"):
        bench(source=SOURCE.format(url=hub.url)).initialise()
    assert "unpickled" not in capsys.readouterr().out.split()


def test_fetching_at_the_top_level_is_refused_since_devices_import_the_file(bench, refused, hub):
    job = bench(source=f"STATE = torch.hub.load_state_dict_from_url({hub.url!r})")
    with refused("fetches pretrained weights when it is imported.*build_model"):
        job.ask("load_data", code=str(job.folder), model="task.py", path="", out="", seed=0)
    assert hub.requests == 0


def test_pretrained_weights_outside_the_model_are_refused(bench, refused, hub):
    teacher = SOURCE.format(url=hub.url).replace("build_model", "teacher")
    student = "nn.Sequential(nn.Flatten(), nn.Linear(144, 3))"
    with refused("fetches pretrained weights outside build_model"):
        bench(source=f"{teacher}def build_model(): return {student}\ndef build_loss(): teacher()").initialise()
    with refused("loads weights into a module that is no part of the model"):
        bench(source=f"{teacher}def build_model():\n global T\n T = teacher()\n return {student}").initialise()
    copied = f"def build_model():\n m = {student}\n m[1].bias.data.copy_(teacher()[1].bias.data)\n return m"
    assert np.frombuffer(bench(source=teacher + copied).initialise(), "<f4")[-3:].tolist() == [0, 1, 2]


def test_a_device_reads_no_file_that_build_model_loads(bench, bars, tmp_path):
    torch.save(torch.nn.Linear(144, 3).state_dict(), str(tmp_path / "local.pt"))
    job = bench(source=SOURCE.replace('load_state_dict_from_url({url!r}, progress=False)["model"]', "torch.load(PATH)"))
    (job.folder / "task.py").write_text((job.folder / "task.py").read_text() + f"PATH = {str(tmp_path / 'local.pt')!r}")
    weights = job.initialise()
    (tmp_path / "local.pt").unlink()
    assert job.train(weights, job.store(*bars)).header["examples"] == 150


def test_a_library_that_the_file_is_first_to_import_cannot_fetch_at_the_top_level(
    bench, refused, tmp_path, monkeypatch
):
    package = tmp_path / "site/huggingface_hub"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("from .file_download import hf_hub_download")
    (package / "file_download.py").write_text("def hf_hub_download(repo_id, filename): return filename")
    monkeypatch.syspath_prepend(str(package.parent))
    job = bench(source="from huggingface_hub import hf_hub_download\nPATH = hf_hub_download('a/b', 'c.safetensors')")
    with mock.patch.dict(sys.modules), refused("fetches pretrained weights when it is imported"):
        job.initialise()
