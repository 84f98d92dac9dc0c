"""What every request to a trainer shares: the model and examples that stay warm, and the reply to a failure."""

import logging
import os
import random
import time
import traceback
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional

import numpy as np

from meadow.trainer.backend import Backend, BaseLearner, load_backend
from meadow.trainer.batches import Examples
from meadow.trainer.errors import explain
from meadow.trainer.front.cache import FeatureCache
from meadow.trainer.limits import watching
from meadow.trainer.npz import read_arrays
from meadow.trainer.wire import Packet

log = logging.getLogger(__name__)

OPEN_FILES = 128


class BaseService:
    """Hands a request whose `op` is NAME to a subclass's method `do_NAME`. The backend is TensorFlow's by default."""

    def __init__(self, gpu_options: Dict[str, Any], backend: Optional[Backend] = None) -> None:
        self._backend = backend or load_backend()
        self._gpu_options = gpu_options
        self._gpus: Optional[List[str]] = None
        self._held: Optional[bytes] = None  # the weights that the learner has, if they are known
        self._learner: Optional[BaseLearner] = None
        self._cache: Optional[FeatureCache] = None  # the learner's
        self._parts: Dict[str, Examples] = {}
        self._maps: Dict[str, Any] = {}
        self._run: Optional[str] = None

    def answer(self, request: Packet) -> Packet:
        """Return the reply. This never raises: a failure is reported under `error`."""
        arguments = dict(request.header, **request.blobs)
        try:
            if self._gpus is None:
                self._gpus = self._backend.configure_gpus(**self._gpu_options)
            with watching(arguments.pop("limits", None)):
                reply: Packet = getattr(self, "do_" + arguments.pop("op"))(**arguments)
            return reply
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            has_seen_data = arguments.get("private") or (
                arguments.get("data", {}).get("private") and self._may_quote_data(error)
            )
            code = arguments.get("definition", arguments).get("code")
            return Packet({"error": explain(error, code, bool(has_seen_data), self._backend.name)}, {})

    def _warm(self, definition: Dict[str, Any], weights: bytes) -> BaseLearner:
        """Return the learner with these weights. It is built again only if the definition has changed."""
        if self._learner is None or self._learner.definition != definition:
            self._learner = self._cache = self._held = None  # free the old model first
            learner = self._backend.build_learner(definition, self._gpus or ())
            learner.weights.check_matches(definition["manifest"])
            if definition["frozen"]:  # a light model holds its own
                learner.weights.set_frozen(read_arrays(definition["frozen"]))
            self._learner, self._cache = learner, FeatureCache(learner)
        if weights != self._held:
            self._held = None
            self._learner.weights.set_flat(weights)
            self._held = weights
        return self._learner

    def _examples(self, files: Dict[str, str]) -> Examples:
        """Return the examples in `files`, which stay open for the run's later rounds."""
        if files.get("run") != self._run or len(self._maps) > OPEN_FILES:  # another run may reuse the paths
            self._run, self._parts, self._maps = files.get("run"), {}, {}
        key = files["rows"]
        if key not in self._parts:
            self._parts[key] = Examples(files, self._maps)
            log.debug("loaded the examples of %s", key)
        return self._parts[key]

    @contextmanager
    def _cached(self, files: Dict[str, str]) -> Iterator[Examples]:
        """Yield the examples in `files`. If those name a folder for `features`, the learner's front is cached there."""
        assert self._cache
        examples = self._examples(files)
        with self._cache.opened(files.get("features"), files.get("run", "")):
            yield self._cache.attach(examples)

    def _report(self, learner: BaseLearner, started: float) -> Dict[str, Any]:
        return {
            "seconds": round(time.monotonic() - started, 3),
            "computed_on": learner.computed_on,
            "trainer": {"pid": os.getpid(), **self._backend.versions()},
            **({"front": self._cache.status} if self._cache and self._cache.status else {}),
        }

    def _seed(self, seed: int) -> None:
        random.seed(seed)  # Keras 3 seeds its initializers from Python's generator
        np.random.seed(seed)
        self._backend.seed(seed)

    def _may_quote_data(self, error: BaseException) -> bool:
        frames = traceback.extract_tb(error.__traceback__)
        is_batching = any(Path(frame.filename).name == "batches.py" for frame in frames)
        return is_batching or self._backend.may_quote_data(error)
