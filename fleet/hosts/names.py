"""The names of a fleet's containers, volumes and labels. Hosts store them, so a change must migrate formats.HOST."""

from dataclasses import dataclass

FLEET_LABEL = "meadow.fleet"
DEVICE_LABEL = "meadow.device"
SPEC_LABEL = "meadow.spec"
DEPLOYED_LABEL = "meadow.deployed"
FORMAT_LABEL = "meadow.format"
SIGNED_LABEL = "meadow.signed-jobs"  # on a container that was made for signed jobs
LEDGER_LABEL = "meadow.ledger"  # FLEET/DEVICE, on the volume that marks a ledger

IMAGE_USER = 10001

STATE = "/state"
PINS = f"{STATE}/pins.json"
RECORDS = f"{STATE}/records"
MODELS = "/models"  # a device's models folder
HOST_FILES = "/host"  # a container sees the host's /data/cam as /host/data/cam


@dataclass(frozen=True)
class Names:
    fleet: str
    host: str

    @property
    def current(self) -> str:
        return f"meadow.{self.fleet}.{self.host}"

    @property
    def candidate(self) -> str:
        """The name of a new container until it has passed the gate."""
        return f"meadow-next.{self.fleet}.{self.host}"

    @property
    def previous(self) -> str:
        return f"meadow-previous.{self.fleet}.{self.host}"

    @property
    def helper(self) -> str:
        return f"meadow-helper.{self.fleet}.{self.host}"

    @property
    def volume(self) -> str:
        return self.current

    @property
    def ledger_mark(self) -> str:
        return f"meadow-ledger.{self.fleet}.{self.host}"

    @property
    def containers(self) -> tuple[str, ...]:
        return self.current, self.candidate, self.previous, self.helper
