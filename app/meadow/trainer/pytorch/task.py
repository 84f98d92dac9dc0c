"""Finds the functions of the user's task.py, and builds the module that a definition describes."""

import inspect
import sys
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, Callable, Dict, Iterator, List, Optional

import torch
from torch import nn

from meadow.trainer.errors import Refusal, is_out_of_memory, not_a_model, summary, user_line
from meadow.trainer.inputs import Inputs, schema_for_user
from meadow.trainer.pytorch.builtin import build_builtin
from meadow.trainer.pytorch.gpu import building_on_the_cpu
from meadow.trainer.pytorch.layout import Layout
from meadow.trainer.pytorch.pretrained import NoWeights, import_libraries_of, refusing_to_fetch
from meadow.trainer.user_task import import_afresh, import_task, place_of

Hook = Optional[Callable[..., Any]]

# Each function's parameters. `schema` and `optimizer` may be left out.
PARAMETERS = {
    "build_model": ["schema"],
    "build_loss": ["schema"],
    "build_metrics": ["schema"],
    "build_optimizer": ["model"],
    "augment": ["inputs", "targets"],
    "train_step": ["model", "inputs", "targets"],
    "test_step": ["model", "inputs", "targets"],
}
# What a script keeps at its top level, by the function that Meadow reads instead.
USUAL_NAMES = {
    "build_loss": ("criterion", "loss", "loss_fn", "loss_func", "loss_function", "build_criterion"),
    "build_optimizer": ("optimizer", "optimiser", "scheduler", "configure_optimizers", "build_scheduler"),
    "train_step": ("train", "training_step"),
}


class Task:
    """Each of task.py's functions is an attribute, which is None if the file lacks it or the model is built in."""

    def __init__(self, definition: Dict[str, Any], afresh: bool = False) -> None:
        self._definition = definition
        self.folder, self._file, self._schema = definition["code"], definition["model"], definition["schema"]
        self._names: Dict[str, Any] = vars(import_user_code(self.folder, self._file, afresh)) if self.folder else {}
        self.layout = Layout(self._schema)
        self.build_model = self._hook("build_model")
        self.build_loss = self._hook("build_loss")
        self.build_metrics = self._hook("build_metrics")
        self.build_optimizer = self._hook("build_optimizer")
        self.augment = self._hook("augment")
        self.train_step = self._hook("train_step")
        self.test_step = self._hook("test_step")
        # Whether train_step takes the optimizer, and so calls `backward` and `step` itself.
        self.steps_itself = self.train_step is not None and "optimizer" in inspect.signature(self.train_step).parameters

    def as_on_another_machine(self) -> "Task":
        """Return the task from a second import of its files, in which any random values at the top level differ."""
        try:
            return Task(self._definition, afresh=True)
        except Exception:  # such as from registering an operator twice, which a process of its own never does
            return self

    def build(self, name: str) -> Any:
        """Call build_model, build_loss or build_metrics, with the schema if it takes one."""
        function = getattr(self, name)
        if not _takes(function, 1):
            return function()
        return function(schema_for_user(self.layout.given_schema))

    def build_module(self) -> Any:
        if not self.folder:
            return build_builtin(self._file, self._schema)
        module = self.build("build_model")
        if not isinstance(module, nn.Module):
            raise not_a_model(self.place("build_model"), module, "pytorch")
        return module

    def place(self, name: str) -> str:
        """Return where a function is defined, as `file:line`, for a message."""
        return place_of(self.folder, self._file, name) if self.folder else f"the model {self._file!r}"

    def top_level(self) -> Dict[str, Any]:
        """Return task.py's own dictionary of variables."""
        return self._names

    def unused(self, module: Any) -> List[str]:
        """Return a warning for each loss, optimizer or training loop of the user's that Meadow never calls."""
        kinds = {"build_loss": nn.modules.loss._Loss, "build_optimizer": torch.optim.Optimizer}
        values = {name: each for name, each in self._names.items() if not inspect.ismodule(each)}
        functions = [name for name, each in values.items() if inspect.isfunction(each) and name not in PARAMETERS]
        warnings = []
        for hook in PARAMETERS if self.folder else ():
            usual, misspelt = USUAL_NAMES.get(hook, ()), get_close_matches(hook, functions, cutoff=0.88)
            names = [
                n for n, each in values.items() if n in (*usual, *misspelt) or isinstance(each, kinds.get(hook, ()))
            ]
            names += [f"{type(module).__name__}.{n}" for n in usual if n != "train" and hasattr(module, n)]
            if names and not getattr(self, hook) and not (hook == "build_loss" and self.train_step):
                form = f"{hook}({', '.join(PARAMETERS[hook])})"
                warnings.append(f"Warning: Meadow does not use {', '.join(names)} in {self._file}. It reads {form}")
        return warnings

    @contextmanager
    def refusing(self, what: str, function: str = "build_model", hint: str = "") -> Iterator[None]:
        """Turn an error from trying the model into a Refusal that gives the user's line and the data's shapes."""
        try:
            yield
        except Refusal as refusal:
            if str(refusal).startswith(("training.", self._file)) or ".py:" in str(refusal).split(" ")[0]:
                raise
            raise Refusal(f"{self.place(function)}: {refusal}", refusal.hint, refusal.code) from None
        except (OSError, ImportError):
            raise
        except Exception as error:  # the user's code may raise anything
            if is_out_of_memory(error):
                raise
            place = user_line(error, self.folder) or self.place(function)
            raise Refusal(f"{place}: the model {what}: {summary(error)}", hint or self._hint(error)) from None

    def _hint(self, error: BaseException) -> str:
        if NoWeights.__name__ in str(error):
            return (
                "On a device, torch.load gives nothing. Build the layer by its size, and fill it with load_state_dict."
            )
        if "cuda" in str(error).lower() or "NVIDIA" in str(error):
            return "Meadow puts the model and each batch on the right device. Use `x.device` in place of a fixed one."
        given = self.layout.given_schema
        shapes = " and ".join(str(tuple(form["shape"])) for form in Inputs(given, None).forms)
        return (
            f"An example has the shape {shapes}, and a target {tuple(given['output_shape'])}. "
            'Define build_model(schema) and use schema["input_shape"] and schema["classes"].'
        )

    def _hook(self, name: str) -> Hook:
        function, names = self._names.get(name), PARAMETERS[name]
        if function is None or inspect.ismodule(function):
            return None
        options = {"optimizer": None} if name == "train_step" and _takes(function, 3, optimizer=None) else {}
        if not (_takes(function, len(names), **options) or (names == ["schema"] and _takes(function, 0))):
            problem = f"{self.place(name)}: {name} takes the wrong arguments"
            raise Refusal(problem, f"Define it as {name}({', '.join(names)}), or give it another name.")
        hook: Hook = function
        return hook


def import_user_code(folder: str, file: str, afresh: bool = False) -> Any:
    import_libraries_of(folder)
    with refusing_to_fetch("when it is imported"), building_on_the_cpu():
        module = (import_afresh if afresh else import_task)(folder, file)
        sys.modules[f"meadow_task_{id(module)}"] = module  # for the patches to find, if an earlier task has its name
    return module


def _takes(function: Any, count: int, **options: Any) -> bool:
    try:
        inspect.signature(function.forward if isinstance(function, nn.Module) else function).bind(
            *range(count), **options
        )
    except TypeError:
        return False
    return True
