from contextlib import contextmanager

from flwr.common.serde import run_from_proto
from flwr.proto.runtime_pb2 import PullTaskInputRequest
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid

from meadow.flower.runtime_link import RuntimeLink


@contextmanager
def link_to(launcher):
    """Start a run on the launcher's SuperLink, and yield a Link that is set up as in a ServerApp."""
    token = launcher._control.start_run()
    grid = HttpGrid(launcher.address, root_certificates=launcher.certificates.ca.read_bytes(), token=token)
    task = grid._runtime_client.PullTaskInput(PullTaskInputRequest())
    TaskIdentity.task_id, TaskIdentity.run_id = task.task_id, task.run.run_id
    TaskIdentity.node_id = task.context.node_id
    grid.set_run(run_from_proto(task.run))
    yield RuntimeLink(grid, launcher._roster)
    launcher._control.stop_run()
