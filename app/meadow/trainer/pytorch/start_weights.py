"""Loads the weights that `--from` names into a module."""

from typing import Any, Dict, List

import torch

from meadow.trainer.errors import Refusal
from meadow.trainer.npz import read_arrays, read_named
from meadow.trainer.pytorch.state_files import read_state

# What DataParallel, torch.compile and a wrapper such as Lightning's put before every name.
PREFIXES = ("module.", "_orig_mod.", "model.")
SAME_MODEL = "Start from weights of the same model."
NAMES_SHOWN = 4


def load_start(learner: Any, path: str) -> None:
    if not path.endswith(".npz"):
        load_state(learner.network.module, read_state(path, "the file of starting weights"))
        return
    named = read_named(path)
    if named:
        load_state(learner.network.module, {name: torch.from_numpy(array) for name, array in named.items()})
    else:
        learner.weights.set_all(read_arrays(path))


def load_state(module: Any, state: Dict[str, Any]) -> None:
    """Set every tensor of `module` by its name. Raise Refusal, and change nothing, unless `state` has exactly those."""
    own = {name: each for name, each in module.state_dict(keep_vars=True).items() if torch.is_tensor(each)}
    state = _without_prefixes(state, own)
    # A file may hold tied weights under only one of their names. Old files lack batch normalization's counter.
    by_tensor = {id(own[name]): name for name in state if name in own}
    missing = [name for name in own if id(own[name]) not in by_tensor and not name.endswith("num_batches_tracked")]
    _require_same_names(missing, [name for name in state if name not in own])
    for name, tensor in state.items():
        _require_fit(name, tensor, own[name])
        twin = by_tensor[id(own[name])]
        if twin != name and not torch.equal(tensor.float(), state[twin].float()):
            raise Refusal(f"the model ties {name} to {twin}, but they differ in the starting weights", SAME_MODEL)
    whole = module.state_dict()  # which has the layers' versions, and any state that is no tensor
    whole.update({name: state[by_tensor[id(each)]] for name, each in own.items() if id(each) in by_tensor})
    module.load_state_dict(whole)


def _without_prefixes(state: Dict[str, Any], own: Dict[str, Any]) -> Dict[str, Any]:
    candidates = [state]
    while True:
        prefix = next((each for each in PREFIXES if state and all(name.startswith(each) for name in state)), None)
        if prefix is None:
            return max(candidates, key=lambda candidate: len(candidate.keys() & own.keys()))
        state = {name[len(prefix) :]: tensor for name, tensor in state.items()}
        candidates.append(state)


def _require_same_names(missing: List[str], unknown: List[str]) -> None:
    problems = [f"lack {_some(missing)}"] if missing else []
    problems += [f"have {_some(unknown)}, which the model lacks"] if unknown else []
    if problems:
        hint = f"{SAME_MODEL} If its layers only have other names, convert the file with fleet import."
        raise Refusal(f"the starting weights {', and '.join(problems)}", hint)


def _require_fit(name: str, tensor: Any, own: Any) -> None:
    if tensor.shape != own.shape:
        problem = f"the shape of {name} is {list(own.shape)}, but {list(tensor.shape)} in the starting weights"
        raise Refusal(problem, SAME_MODEL)
    if tensor.layout != torch.strided or tensor.device.type != "cpu":
        raise Refusal(f"{name} is a sparse or meta tensor in the starting weights", "Save ordinary, dense tensors.")
    if own.is_floating_point() and not tensor.is_floating_point():
        problem = f"{name} has the type {tensor.dtype} in the starting weights, and the model's is {own.dtype}"
        raise Refusal(problem, "Start from the weights as they were before quantization.")
    if torch.isnan(tensor.float()).any():
        raise Refusal(f"{name} holds NaN in the starting weights", "Start from weights saved before training diverged.")


def _some(names: List[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(map(repr, names[:NAMES_SHOWN])) + (f" and {more} more" if more > 0 else "")
