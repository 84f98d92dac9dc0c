"""Downloads several small messages in one HTTP request, and hands out their objects one message at a time."""

from collections import deque
from collections.abc import Callable, Iterable

from flwr.proto.message_pb2 import PullObjectRequest, PullObjectResponse

from meadow.flower.objects import Download

PullSome = Callable[[Iterable[PullObjectRequest]], list[PullObjectResponse]]


class ReadAhead:
    """It holds at most one bundle of objects."""

    def __init__(self, downloads: Iterable[Download], pull_some: PullSome) -> None:
        """The downloads must advance in this order. Any of them may be given up."""
        self._upcoming = deque(request for each in downloads for request in each.requests())
        self._pulled: deque[PullObjectResponse] = deque()  # the responses to the first of those
        self._pull_some = pull_some

    def pull_some(self, requests: Iterable[PullObjectRequest]) -> list[PullObjectResponse]:
        wanted = next(iter(requests)).object_id
        while self._upcoming[0].object_id != wanted:  # the rest of a download that was given up
            self._upcoming.popleft()
            if self._pulled:
                self._pulled.popleft()
        if not self._pulled:
            self._pulled.extend(self._pull_some(self._upcoming))
        self._upcoming.popleft()
        return [self._pulled.popleft()]
