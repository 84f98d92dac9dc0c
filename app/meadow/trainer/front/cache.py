"""Decides whether a request's examples come through the cache of features, and what the reply says of that."""

import logging
import os
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Dict, Iterator, MutableMapping, Optional, Tuple
from weakref import WeakKeyDictionary

import numpy as np

from meadow.trainer.backend import BaseLearner, BatchSize
from meadow.trainer.batch_learner import at_once
from meadow.trainer.batches import Examples
from meadow.trainer.budget import Budget
from meadow.trainer.errors import is_out_of_memory
from meadow.trainer.front.base import Front, NotCacheable
from meadow.trainer.front.options import DEFAULT_LIMIT, LIMIT_VARIABLE, RAISE_LIMIT
from meadow.trainer.front.reader import FeatureReader, Keys

if TYPE_CHECKING:
    from meadow.trainer.front.store import Store

log = logging.getLogger(__name__)

BACKBONE_WEIGHTS = 20_000  # fewer frozen weights than this are not worth a notice


class FeatureCache:
    """Serves one learner, whose front it finds on first use."""

    def __init__(self, learner: BaseLearner) -> None:
        self._learner = learner
        self._has_looked = False
        self._front: Optional[Front] = None
        self._limit = 0
        self._keys: MutableMapping[Examples, Tuple[Any, Keys]] = WeakKeyDictionary()
        self._store: Optional[Store] = None
        self.status: Dict[str, Any] = {}  # for the reply. It is empty for a model with nothing worth caching

    @contextmanager
    def opened(self, folder: Optional[str], run: str) -> Iterator[None]:
        """Use the cache in `folder` for one request. Without a folder there is no cache."""
        if folder and not self._has_looked:
            self._look()
        if not (folder and self._front):
            yield
            return
        from meadow.trainer.front.store import Store

        self._store = store = Store(Path(folder), self._limit, self._front.identity, run)
        try:
            yield
        finally:
            self._store = None
            store.close()
        problem = self._front.problem or store.problem
        self.status = _not_cached(problem) if problem else {"cached": True}

    def attach(self, examples: Examples) -> Examples:
        """Return the examples with a reader of their features, if the cache is open."""
        if not (self._store and self._front):
            return examples
        version = examples.version()
        if examples not in self._keys or self._keys[examples][0] != version:
            self._keys[examples] = version, Keys(examples.rows)
        return examples.through(FeatureReader(self._front, self._store, self._keys[examples][1]))

    def fill(self, examples: Examples, batch_size: BatchSize, seconds: float) -> None:
        """Compute features ahead of their first use, for at most `seconds`, so that only one round runs the front."""
        if self._store and not self._store.problem and examples not in self._keys:
            batches = self._learner.encoder.input_batches(self.attach(examples), examples.rows, at_once(batch_size))
            with suppress(Exception):  # the update must not be lost, and evaluation will meet the same error
                for _ in Budget(seconds, warm=True).allows(batches):
                    if self._store.problem:
                        break

    def _look(self) -> None:
        try:
            self._front = self._find_front()
        except NotCacheable as problem:
            self.status = _not_cached(problem) if _has_backbone(self._learner) else {}
        except Exception as error:  # the user's model may do anything, and it can still train whole
            if is_out_of_memory(error):
                raise
            log.warning("cannot split the model after its frozen layers", exc_info=True)
            failure = NotCacheable("the model could not be split after them", "The device's log has the traceback.")
            self.status = _not_cached(failure) if _has_backbone(self._learner) else {}
        self._has_looked = True

    def _find_front(self) -> Optional[Front]:
        if self._learner.definition.get("privacy"):
            reason = "under training.privacy, a round's time would show which examples are new"
            raise NotCacheable(reason, "Private runs always compute the whole model.")
        megabytes = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT)
        if not megabytes.isdecimal():
            raise NotCacheable(f"{LIMIT_VARIABLE} is {megabytes!r}", "Set it to a whole number of megabytes.")
        self._limit = int(megabytes) << 20
        if not self._limit:
            raise NotCacheable("the cache's limit is 0 MB", f"{RAISE_LIMIT}.")
        front = self._learner.front()
        if front:
            try:
                import sqlite3  # noqa: F401
            except ImportError:
                raise NotCacheable("the trainer's Python has no sqlite3", "Use a Python that has it.") from None
        return front


def _has_backbone(learner: BaseLearner) -> bool:
    frozen = [each for each in learner.weights.manifest if each["kind"] == "frozen" and len(each["shape"]) > 1]
    return bool(sum(np.prod(each["shape"]) for each in frozen) >= BACKBONE_WEIGHTS)


def _not_cached(problem: NotCacheable) -> Dict[str, Any]:
    return {"cached": False, "reason": str(problem), "hint": problem.hint}
