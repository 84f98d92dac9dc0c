"""`fleet init`: a commented fleet.yaml, and a task.py."""

from importlib.resources import files
from pathlib import Path
from string import Template

from fleet.config.address import endpoint, means_the_caller
from fleet.config.document import Document, parse_values
from fleet.config.edit import written
from fleet.config.fleet_checks import ADDRESS_HINT
from fleet.config.load import validate
from meadow.errors import InputError
from meadow.frameworks import TENSORFLOW

TEMPLATES = files("fleet") / "templates"


def write_starter(
    file: Path,
    name: str | None,
    ssh: str | None,
    address: str | None,
    ssh_config: Path | None,
    framework: str = TENSORFLOW,
) -> list[Path]:
    """Write the config and a task.py, and return the files written. No existing file is overwritten."""
    if file.exists():
        raise InputError(f"{file} exists already", "Edit it, or add devices with fleet add.")

    def line(key: str, value: object, example: str) -> str:
        return f"{key}: {written(str(value))}" if value else f"# {key}: {example}"

    framework = validate(Document({"framework": framework}), ()).fleet.framework
    is_default = framework == TENSORFLOW
    text = Template((TEMPLATES / "fleet.yaml.template").read_text()).substitute(
        name=written(name or file.resolve().parent.name or "meadow"),
        framework=line("framework", not is_default and framework, "pytorch  # for a PyTorch model"),
        ssh=line("ssh", ssh, "ops@gpu-box"),
        address=line("address", address, "gpu-box.local"),
        ssh_config=line("ssh_config", ssh_config and ssh_config.absolute(), "ssh_config  # in place of ~/.ssh/config"),
    )
    validate(Document(parse_values(text)), ())
    if address and means_the_caller(endpoint(address).host):
        raise InputError(f"--address cannot be {address}: on a device, that means the device itself", ADDRESS_HINT)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, "utf-8")
    if (task := file.with_name("task.py")).exists():
        return [file]
    task.write_text((TEMPLATES / ("task.py.template" if is_default else "pytorch_task.py.template")).read_text())
    return [file, task]
