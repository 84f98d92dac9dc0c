"""The job's model, which a child process holds. That process's own side is in worker.py."""

from contextlib import closing
from pathlib import Path
from typing import Any

from meadow import frameworks
from meadow.data.arrays import Array
from meadow.data.schema import Schema
from meadow.errors import InputError, MeadowError
from meadow.files import replacing
from meadow.importing.comparison import Trace
from meadow.importing.files import read_npz, write_npz
from meadow.importing.layers import ModelLayer, Window
from meadow.process.children import supervised_command
from meadow.process.trainer import CPU_ONLY, PREPARE_LIMIT, Trainer
from meadow.runs.definition import saved_model, server_definition
from meadow.runs.folder import RunFolder
from meadow.seeds import derive_seed
from meadow.text import last_lines

WITHOUT_TORCH = (
    "Install PyTorch here. Or, on a machine that has it, convert the file: "
    "safetensors.torch.save_file(torch.load('weights.pt', weights_only=True), 'weights.safetensors')."
)


class Worker(Trainer):
    def __init__(self, framework: str, scratch: Path) -> None:
        self.log = scratch / f"{framework}.log"
        super().__init__(CPU_ONLY, self.log, supervised_command("meadow.importing.worker:main"), framework)

    def request(self, op: str, **arguments: Any) -> dict[str, Any]:
        late = MeadowError(f"building or running the model took over {PREPARE_LIMIT:g} s", "Try again.", "late")
        try:
            return self.ask(op, PREPARE_LIMIT, None, late, **arguments).header
        except MeadowError as error:
            if error.code not in ("trainer_died", "trainer_error") or not self.log.exists():
                raise
            ending = last_lines(self.log.read_text(errors="replace"))  # the log is temporary
            raise MeadowError(error.message, f"The log ends with:{ending}", "import_failed") from None


def read_pytorch(path: Path, worker: Worker, scratch: Path) -> dict[str, Array]:
    """Return a .pt file's tensors. No process loads both frameworks."""
    if not frameworks.is_installed(frameworks.PYTORCH):
        raise InputError(f"{path} is in PyTorch's own format, which only PyTorch reads safely", WITHOUT_TORCH)
    arguments = {"path": str(path), "out": str(out := scratch / "source.npz")}
    if worker.framework == frameworks.PYTORCH:
        worker.request("read_pytorch", **arguments)
    else:
        with closing(Worker(frameworks.PYTORCH, scratch)) as reader:
            reader.request("read_pytorch", **arguments)
    return read_npz(out)


class JobModel:
    def __init__(self, worker: Worker, run: RunFolder, schema: Schema, scratch: Path) -> None:
        """Build the model of `run`, which is a temporary one that holds the job's settings and code."""
        self._worker, self._scratch, settings = worker, scratch, run.settings()
        self._definition = server_definition(worker, run, settings, schema)
        saved = saved_model(run, settings)
        reply = self._ask("describe", seed=derive_seed(settings.seed, "initial weights"), saved=saved and str(saved))
        self.name: str = self._definition["model"]
        self.schema = schema.leaving_raw(reply["scaled_by_model"])
        self.layers = [
            ModelLayer(**each | {"window": each["window"] and Window(**each["window"])}) for each in reply["layers"]
        ]

    def fill(self, tensors: dict[tuple[str, str], Array]) -> None:
        """Set the tensors, which are given by their layer and role."""
        self._ask("fill", tensors=self._stored(list(tensors.values())), places=list(tensors))

    def trace(self, inputs: list[Array], is_raw: bool) -> Trace:
        out, definition = self._scratch / "trace.npz", self._definition | {"schema": self.schema.model_dump()}
        self._worker.request("trace", definition=definition, inputs=self._stored(inputs), is_raw=is_raw, out=str(out))
        arrays = read_npz(out)
        outputs, given = (
            {name.removeprefix(part): each for name, each in arrays.items() if name.startswith(part)}
            for part in ("outputs/", "inputs/")
        )
        return Trace(outputs, given, arrays.get("final"))

    def write(self, path: Path) -> None:
        with replacing(path.absolute()) as draft:
            self._ask("write", path=str(draft))

    def _stored(self, arrays: list[Array]) -> str:
        write_npz(path := self._scratch / "arrays.npz", {str(at): each for at, each in enumerate(arrays)})
        return str(path)

    def _ask(self, op: str, **arguments: Any) -> dict[str, Any]:
        return self._worker.request(op, definition=self._definition, **arguments)
