"""Traces samples of each operator in PyTorch's `op_db` to TorchScript.

Usage: export_operators.py FOLDER

Each sample becomes a module whose parameters `input0`, `input1`, ... are the arguments of its
`forward`, which returns a tuple of tensors. FOLDER/index.json lists them. A folder that this script
has already filled, with this PyTorch, is left as it is.
"""

import hashlib
import itertools
import json
import sys
import warnings
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

SAMPLES_PER_OPERATOR = 3
SAMPLES_CONSIDERED = 60


class Call(torch.nn.Module):
    """One call of an operator, as a function of the tensors among its arguments."""

    def __init__(self, function: Callable[..., object], sample: Any) -> None:
        super().__init__()
        self.function = function
        arguments = ((sample.input, *sample.args), sample.kwargs)
        self.leaves, self.structure = pytree.tree_flatten(
            arguments, is_leaf=lambda value: isinstance(value, torch.Size)
        )
        self.tensors = [leaf for leaf in self.leaves if isinstance(leaf, Tensor)]
        for index, tensor in enumerate(self.tensors):
            parameter = torch.nn.Parameter(tensor.detach(), tensor.requires_grad)
            self.register_parameter(f"input{index}", parameter)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in self.leaves]
        arguments, keywords = pytree.tree_unflatten(leaves, self.structure)
        results = pytree.tree_leaves(self.function(*arguments, **keywords))
        return tuple(result for result in results if isinstance(result, Tensor))

    def elements(self) -> int:
        return self.tensors[0].numel() if self.tensors else 0

    def export(self, file: Path, differentiable: bool) -> None:
        def copies() -> tuple[Tensor, ...]:
            return tuple(tensor.clone() for tensor in self.tensors)

        if differentiable and not any(result.requires_grad for result in self(*copies())):
            raise ValueError("no result has a gradient")
        torch.jit.save(torch.jit.trace(self, copies(), check_trace=False), file)


def best_first(calls: list[Call]) -> list[Call]:
    """Samples spread over the list, which groups similar ones. Scalar inputs go last."""
    full = [call for call in calls if call.elements() > 1]
    stride = max(1, len(full) // SAMPLES_PER_OPERATOR)
    spread = [call for start in range(stride) for call in full[::-1][start::stride]]
    return spread + [call for call in calls if call.elements() <= 1]


def has_elements(sample: Any) -> bool:
    return not isinstance(sample.input, Tensor) or sample.input.numel() > 0


def samples(info: Any) -> Iterator[Any]:
    differentiable = info.supports_autograd
    supported = (info.supported_backward_dtypes if differentiable else info.supported_dtypes)("cpu")
    for dtype in (torch.float32, torch.complex64, torch.float64, torch.int64):
        if dtype in supported:
            every = info.sample_inputs("cpu", dtype, requires_grad=differentiable)
            return itertools.islice(filter(has_elements, every), SAMPLES_CONSIDERED)
    return iter(())


def export_entry(info: Any, in_place: bool, calls: list[Call], folder: Path) -> dict[str, object]:
    name, differentiable = info.full_name, bool(info.supports_autograd)
    files: list[str] = []
    obstacle = "it has no differentiable sample on the CPU"
    for call in best_first(calls):
        file = f"{name}{'.in_place' * in_place}.{len(files)}.pt"
        try:
            call.export(folder / file, differentiable)
        except Exception as error:
            obstacle = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
            continue
        files.append(file)
        if len(files) == SAMPLES_PER_OPERATOR:
            break
    return {
        "name": name,
        "in_place": in_place,
        "differentiable": differentiable,
        "files": files,
        "obstacle": obstacle,
    }


def export_all(folder: Path) -> Iterator[dict[str, object]]:
    # The import takes seconds, which a filled folder does not need.
    from torch.testing._internal.common_methods_invocations import op_db

    for info in op_db:
        torch.manual_seed(0)
        inputs = list(samples(info))
        yield export_entry(info, False, [Call(info.op, s) for s in inputs], folder)
        if info.supports_autograd and info.inplace_variant and info.supports_inplace_autograd:
            calls = [Call(info.inplace_variant, s) for s in inputs if not s.broadcasts_input]
            yield export_entry(info, True, calls, folder)


def main(folder: Path) -> None:
    recipe = f"{version('torch')} {hashlib.sha256(Path(__file__).read_bytes()).hexdigest()}"
    marker = folder / "recipe.txt"
    if marker.exists() and marker.read_text() == recipe:
        return
    folder.mkdir(parents=True, exist_ok=True)
    marker.unlink(missing_ok=True)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    (folder / "index.json").write_text(json.dumps(list(export_all(folder)), indent=1))
    marker.write_text(recipe)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
