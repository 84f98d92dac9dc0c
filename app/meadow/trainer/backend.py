"""What a framework must supply to the trainer. Each framework implements these classes in a folder of its own.

A `definition` describes a model: its name or the user's code, the data's schema, the loss, metrics and optimizer.
Any method may raise `Refusal`, whose message and hint reach the user as they are.
"""

import importlib
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Dict, List, Optional, Sequence, Tuple, Union

from meadow.trainer.batches import Encoder, Examples
from meadow.trainer.errors import Refusal
from meadow.trainer.heads import Head
from meadow.trainer.user_task import import_task

if TYPE_CHECKING:
    from meadow.trainer.front.base import Front
    from meadow.trainer.private.steps import PrivateSteps

# Named by strings, so that only the framework in use is imported.
BACKENDS = {
    "tensorflow": "meadow.trainer.tensorflow.backend:TensorFlowBackend",
    "pytorch": "meadow.trainer.pytorch.backend:PyTorchBackend",
    "numpy": "meadow.trainer.numpy.backend:NumPyBackend",  # for a light model of either
}

BatchSize = Union[int, str]  # a number, or "full"


def load_backend(framework: str = "tensorflow") -> "Backend":
    """Import the framework, which takes a minute on a small board, and return its backend."""
    module, name = BACKENDS[framework].split(":")
    backend: Backend = getattr(importlib.import_module(module), name)()
    return backend


class Backend(ABC):
    """A framework: sets it up, and builds models in it."""

    name = "tensorflow"  # its key in BACKENDS

    @abstractmethod
    def versions(self) -> Dict[str, str]:
        """Return the framework's version by its name, as replies report it."""

    @abstractmethod
    def configure_gpus(self, **options: Any) -> List[str]:
        """Apply the GPU settings, and return the GPUs to train on. This is called before the framework computes."""

    @abstractmethod
    def describe_gpus(self) -> List[Dict[str, Any]]:
        """Return the `name`, `memory_growth` and `memory_limit_mb` of each GPU in use."""

    @abstractmethod
    def seed(self, seed: int) -> None:
        """Seed the framework's generator. The service seeds Python's and NumPy's."""

    @abstractmethod
    def read_datasets(self, loaded: Any, place: str) -> Any:
        """Return the result of `load_data` with (x, y) in place of each of the framework's data set objects.

        `place` is that function's `file:line`, for messages.
        """

    @abstractmethod
    def describe_saved(self, path: str, has_loss_setting: bool) -> Dict[str, Any]:
        """Return the blueprint of a saved model: JSON from which any version of the framework can build it."""

    @abstractmethod
    def input_shape(self, definition: Dict[str, Any]) -> List[Optional[int]]:
        """Return the shape of the model's first input without the batch axis, or [] if the model states none."""

    @abstractmethod
    def initial_learner(
        self, definition: Dict[str, Any], start: Optional[str], saved: Optional[str], earlier: Optional[Dict[str, Any]]
    ) -> "BaseLearner":
        """Build the model with the weights that a run starts from. Only this method may fetch pretrained weights.

        The weights are those in the file `start`, which were trained with the schema `earlier`. Without that file
        they are those of the `saved` model, if it has any, or else new ones.
        """

    @abstractmethod
    def build_learner(self, definition: Dict[str, Any], gpus: Sequence[str]) -> "BaseLearner":
        """Build the model to keep warm, on `gpus`. The service then sets every weight."""

    @abstractmethod
    def may_quote_data(self, error: BaseException) -> bool:
        """Whether the framework may have put training data into the error's text, which then stays on the device."""

    def import_code(self, folder: str, file: str) -> None:
        """Import the user's file before its `load_data` is called. A backend may limit what the import does."""
        import_task(folder, file)

    def tuner(self, learner: "BaseLearner") -> Optional["BaseTuner"]:
        """Return a tuner of the learner's model. Without one, a personal model is only blended with the shared one."""
        return None


class BaseWeights(ABC):
    """A model's weights, in an order that is the same on every machine."""

    manifest: List[Dict[str, Any]]  # each tensor's name, shape and kind: trainable, statistic or frozen

    @abstractmethod
    def flat(self) -> bytes:
        """Return every tensor that is not frozen, joined into one array of little-endian float32."""

    @abstractmethod
    def set_flat(self, flat: bytes) -> None: ...

    @abstractmethod
    def frozen(self) -> List[Any]:
        """Return the frozen tensors as NumPy arrays. They travel once in a run."""

    @abstractmethod
    def set_frozen(self, arrays: Sequence[Any]) -> None: ...

    @abstractmethod
    def check_matches(self, manifest: List[Dict[str, Any]]) -> None:
        """Raise Refusal unless the tensors have the shapes and kinds in the server's `manifest`."""


class BaseLearner(ABC):
    """A model with its loss, metrics and optimizer."""

    definition: Dict[str, Any]
    weights: BaseWeights
    encoder: Encoder  # turns stored examples into this model's batches
    computed_on: str  # such as CPU:0
    notes: List[str]  # for the user, before round 1

    @abstractmethod
    def train(
        self,
        examples: Examples,
        epochs: int,
        batch_size: BatchSize,
        learning_rate: Optional[float],
        seed: int,
        steps: Optional[int] = None,  # the most batches in an epoch
        mu: float = 0,  # the strength of FedProx's proximal term
        loss_before: bool = False,  # also report the loss of the weights as they came
        time_budget: Optional[float] = None,  # in seconds. The result then says what share was `done`
        steps_before: int = 0,  # of earlier rounds, for a learning-rate schedule
    ) -> Dict[str, Any]:
        """Train for one round, and return at least the `metrics` and the number of `examples`.

        The result depends on the weights and these arguments, never on earlier rounds.
        """

    @abstractmethod
    def evaluate(self, examples: Examples, batch_size: BatchSize, steps: Optional[int]) -> Dict[str, Any]:
        """Score at most `steps` batches, and return at least the `metrics` and the number of `examples`."""

    @abstractmethod
    def confusion(self, examples: Examples, batch_size: BatchSize, steps: Optional[int]) -> List[List[int]]:
        """Return the confusion matrix as [true, predicted, count] cells, or [] if the model is no classifier."""

    @abstractmethod
    def baseline(self, examples: Examples, batch_size: BatchSize, steps: Optional[int]) -> Dict[str, Any]:
        """Return `baseline_sums`, or {} for a classifier, whose confusion matrix gives its baseline."""

    @abstractmethod
    def anomaly_scores(self, examples: Examples, batch_size: BatchSize) -> Any:
        """Return each example's mean squared reconstruction error, in the order of its rows."""

    @abstractmethod
    def metric_results(self, states: Dict[str, Any]) -> Dict[str, Any]:
        """Return the `metrics` and `vectors` for metric states that the server has summed over the devices."""

    @abstractmethod
    def try_out(self, alters_gradients: bool = False) -> None:
        """Raise Refusal if the model cannot be trained, and add any warnings to `notes`. No weight changes."""

    def check_batch_size(self, batch_size: BatchSize) -> None:  # noqa: B027
        """Raise Refusal if the model cannot train on batches of this size. By default, it can on any."""

    def front(self) -> Optional["Front"]:
        """Return the frozen front, or None if none is worth caching. Raise NotCacheable if one is, and cannot be.

        A device asks once, after the frozen weights are set. No weight changes. From then on, the learner may be given
        `Examples` that are `cached`, and `predict` their `Features`. It must still take plain inputs too.
        """
        return None

    def private_steps(self) -> "PrivateSteps":
        """Return the model's steps for DP-SGD. Raise Refusal if the model would void the guarantee.

        The server calls this before round 1, and a device before each round. No weight changes.
        """
        raise Refusal("this framework's backend cannot train privately", "Remove training.privacy.")

    @abstractmethod
    def scaled_inputs(self) -> List[int]:
        """Return the indices of the inputs that Meadow must not scale, since the model takes them raw."""

    @abstractmethod
    def expects_eight_bits(self) -> bool:
        """Whether a model that scales its own images takes white to be 255, and not 65,535."""

    @abstractmethod
    def fingerprint(self, expected: Dict[str, List[float]]) -> Dict[str, List[float]]:
        """Return a summary of each layer's output for a fixed input. Raise Refusal if one is not as `expected`."""

    @abstractmethod
    def has_diverged(self) -> bool:
        """Whether the model predicts NaN."""

    @abstractmethod
    def save(self, path: str) -> None:
        """Write the model in the framework's own format."""

    def output_kind(self) -> Dict[str, Any]:
        """Return how a board that only evaluates must read the outputs. Raise Refusal if they are no predictions."""
        return {"logits": self.encoder.logits}

    def predict(self, inputs: Any) -> Any:
        """Return the model's outputs for a batch, as NumPy arrays in the model's own arrangement."""
        raise Refusal("this framework's backend cannot score stored models", "Give its learner a `predict`.")


class BaseTuner(ABC):
    """Trains a model on soft targets, which are the columns of its `heads`.

    `inputs` is a list with a batch for each of the model's inputs. A dictionary's are in the order of its sorted keys.
    """

    heads: List[Head]  # empty if the model's outputs cannot be tuned in this way
    weights: BaseWeights  # the learner's, or a copy's

    @abstractmethod
    def predict(self, inputs: List[Any]) -> Any:
        """Return the columns: each class's probability, and each quantity in standard deviations."""

    @abstractmethod
    def input_gradients(self, inputs: List[Any], columns: Any) -> Tuple[Any, List[Any]]:
        """Return each example's log-probability of its class in `columns`, and each input's gradient or None."""

    @abstractmethod
    def start(self, learning_rate: Optional[float]) -> float:
        """Reset the tuner's Adam. Return the rate for Adam that suits `learning_rate`, or else the model's own."""

    @abstractmethod
    def step(self, inputs: List[Any], targets: Any, weights: Any, learning_rate: float) -> None:
        """Take a step on the weighted sum of the examples' losses: cross-entropy, or a quantity's squared error.

        A target that is NaN has no loss.
        """
