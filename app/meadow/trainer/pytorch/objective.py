"""What a module is trained and scored on: its loss, its metrics, and the encoder that gives them their targets."""

from typing import Any, Dict, List, Optional, cast

from meadow.trainer.autoencoders import require_one_array, with_input_as_target
from meadow.trainer.batches import Examples
from meadow.trainer.errors import Refusal, is_out_of_memory
from meadow.trainer.inputs import Inputs
from meadow.trainer.loss_names import name_of
from meadow.trainer.packed_targets import has_varying_targets
from meadow.trainer.pytorch.choose_metrics import choose_metrics
from meadow.trainer.pytorch.class_weights import ClassWeights, require_weighable
from meadow.trainer.pytorch.criterion import Criterion
from meadow.trainer.pytorch.losses import loss_name
from meadow.trainer.pytorch.metrics import Metrics
from meadow.trainer.pytorch.own_loss import takes_indices
from meadow.trainer.pytorch.reading import Reading
from meadow.trainer.pytorch.reconstruction import reconstruction_notes, require_same_shape
from meadow.trainer.pytorch.step_forms import as_train_step_reads, step_forms, with_ignored_labels
from meadow.trainer.pytorch.targets import Target
from meadow.trainer.pytorch.trial import Trial, follows_squashing
from meadow.trainer.pytorch.varying_objective import VaryingObjective


class Objective:
    """`outputs` are always the module's own, and `targets` those of `Layout.targets_to_model`."""

    def __init__(self, trial: Trial, inputs: Inputs, definition: Dict[str, Any], task: Any, has_loss: bool) -> None:
        """Without `has_loss` no plain forward pass is made, and every figure comes from the user's steps."""
        schema, is_anomalies = definition["schema"], definition["schema"].get("anomalies")
        self.has_loss = has_loss
        self.notes: List[str] = []  # for the user, before round 1
        own = task.build("build_loss") if task.build_loss and has_loss else None
        if task.build_loss and has_loss and own is None:
            raise Refusal("build_loss returned nothing", "End it with a line such as `return nn.CrossEntropyLoss()`.")
        has_own_loss = bool(task.build_loss or task.train_step)
        # The schema lists a target's values only if they are few, so the loss must tell tokens from quantities.
        has_indices = takes_indices(own) if own else loss_name(definition["loss"] or "") == "crossentropy"
        form = dict(schema, has_indices=has_indices, loss_takes_indices=takes_indices(own))
        reading = Reading(trial, with_input_as_target(schema) if is_anomalies else form, has_own_loss, not has_loss)
        if is_anomalies:
            require_same_shape(reading, schema)
            self.notes += reconstruction_notes(reading, inputs, definition, name_of(own or definition["loss"]))
        if task.train_step and has_loss and own is None:
            reading.targets = with_ignored_labels(reading, definition, task)
        if task.train_step and has_loss and own is None and len(reading.targets) == 1:
            fitter = reading.fitter(reading.targets)
            reading.targets = [as_train_step_reads(reading.targets[0], trial, fitter, definition, task)]
        self.criterion = criterion = Criterion(reading, own, definition["loss"] if has_loss else None, self.notes)
        self.encoder = reading.encoder(criterion.targets, inputs)
        self.is_sum = criterion.is_sum and not task.train_step  # a full batch then adds its pieces' gradients
        self.is_separable = criterion.is_separable
        self.loss_name = criterion.name
        self.metrics = choose_metrics(reading, criterion, definition["metrics"], task) if has_loss else Metrics()
        self.metrics.loss_stand_in = "mse" if is_anomalies else None
        self._class_weights: Optional[ClassWeights] = None
        if schema.get("class_weights"):
            require_weighable(task, own)
            self._class_weights = ClassWeights(criterion.for_each_example(), criterion.targets[0], self.encoder)
        self._is_own_step, self._first = bool(task.train_step), reading.arrangement.unpack
        self._forms = step_forms(trial, reading.fitter(criterion.targets), definition, task)
        self.notes += _notes_on_targets(criterion.targets, reading, task) + _unused_settings(definition, task, has_loss)
        reading.release()

    def start_training(self, examples: Optional[Examples]) -> None:
        if self._class_weights:
            self._class_weights.scale_for(examples)

    def loss(self, outputs: Any, targets: Any, training: bool) -> Any:
        if training and self._class_weights:
            losses = self._class_weights.losses(outputs, targets)
            return losses.sum() if self.is_sum else losses.mean()
        return self.criterion(outputs, targets, training)

    def weight(self, targets: Any) -> float:
        """Return the batch's share in a full batch's mean: its examples, or what its loss divides by in their place."""
        count = len(self._first(targets)[0])
        return float(count if self._is_own_step or self._class_weights else self.criterion.mean(1, targets, count)[1])

    def divisor(self, targets: Any) -> Any:
        """Return what the loss's mean divides by, or None if that is the number of examples or is not known."""
        divisor = self.criterion.mean(1, targets, 1)[1]
        return None if isinstance(divisor, int) else divisor

    def step_targets(self, name: str, targets: Any) -> Any:
        """Return the targets in the form that the user's augment, train_step or test_step takes."""
        convert = self._forms.get(name)
        return convert(targets) if convert else targets


def choose_objective(network: Any, inputs: Inputs, definition: Dict[str, Any], task: Any) -> Objective:
    """Return the objective. Raise Refusal if the module's outputs do not fit the targets or the loss."""
    schema = definition["schema"]
    if has_varying_targets(schema):
        return cast(Objective, VaryingObjective(inputs, definition, task))
    if schema.get("anomalies"):
        require_one_array(schema)
    trial = Trial(network, inputs, schema)
    is_plain = not task.train_step or task.build_loss or schema.get("anomalies")
    has_loss = is_plain or _fits_plainly(trial, definition, task)
    return Objective(trial, inputs, definition, task, bool(has_loss))


def _fits_plainly(trial: Trial, definition: Dict[str, Any], task: Any) -> bool:
    """Whether a plain forward pass gives outputs that fit the targets. The user's train_step may need neither."""
    try:
        reading = Reading(trial, definition["schema"], True)
        reading.targets = with_ignored_labels(reading, definition, task)
        targets = Criterion(reading, None, definition["loss"], []).targets
    except Exception as error:  # the user's code may raise anything
        if is_out_of_memory(error) or (isinstance(error, Refusal) and str(error).startswith("training.")):
            raise
        return False
    if reading.has_columns and definition["schema"].get("from_dataset"):  # the step takes the Dataset's own targets
        return False
    # More units than classes may be an embedding, whose accuracy would mean nothing.
    return bool(definition["metrics"]) or all(
        each.units <= (len(each.schema["classes"]) or each.units) for each in targets
    )


def _notes_on_targets(targets: List[Target], reading: Reading, task: Any) -> List[str]:
    notes = []
    for each, output in zip(targets, reading.found):
        classes = each.schema["classes"]
        moved = [f"{label} is {at}" for at, label in enumerate(classes) if isinstance(label, int) and label != at]
        if moved and (task.build_loss or task.train_step):
            notes.append(f"Your code gets class indices, and not the stored labels: {', '.join(moved[:3])}")
        if each.form == "binary" and each.logits and follows_squashing(output.own):
            notes.append(
                "Warning: the model changes its outputs after a sigmoid, and Meadow takes them for logits. "
                "If they are probabilities, let build_loss return nn.BCELoss()"
            )
        if each.form == "index" and len(each.shape) == 2 and len(set(each.shape)) == 1:
            order = "(classes, steps)" if each.axis == 1 else "(steps, classes)"
            notes.append(f"There are as many steps as classes. The model's output is read as {order}")
    return notes


def _unused_settings(definition: Dict[str, Any], task: Any, has_loss: bool) -> List[str]:
    notes = []
    if task.build_loss and definition["loss"]:
        notes.append("build_loss gives the loss, so training.loss is not used")
    if task.build_metrics and definition["metrics"]:
        notes.append("build_metrics gives the metrics, so training.metrics is not used")
    if (task.build_metrics or definition["metrics"]) and task.train_step and (task.test_step or not has_loss):
        notes.append("Warning: your steps keep the outputs to themselves, so only the figures they return are reported")
    return notes
