"""The PyTorch side: its ways to checkpoint a model, measured as ours are."""

import itertools
import math
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from cases import Row, Sample, Shape
from models import Layer, Model


class Peer:
    def __init__(self, shape: Shape, device: str, threads: int) -> None:
        torch.set_num_threads(threads)
        self.device = torch.device(device)
        with self.device:
            self.model = Model(shape)
        self.layers: list[Layer] = list(self.model.layers)
        self.first_buffers = [buffer.clone() for buffer in self.model.buffers()]
        self.rewind()
        self.reference = [value.clone() for value in self.outcome(self.step(self.layers))]

    def matches(self, loss: float, gradient_norm: float) -> bool:
        """Whether the plain step has this result, and so the other side has the same model."""
        gradients = self.gradients_of(self.reference)
        norm = math.sqrt(sum(float(value.square().sum(dtype=torch.double)) for value in gradients))
        pairs = [(float(self.reference[0]), loss), (norm, gradient_norm)]
        return all(math.isclose(*pair, rel_tol=1e-4) for pair in pairs)

    def standard_rows(self) -> list[Row]:
        full = [checkpointed(layer) for layer in self.layers]
        pairs = enumerate(zip(self.layers, full, strict=True))
        matmuls = [torch.ops.aten.mm.default, torch.ops.aten.addmm.default]
        selective = partial(create_selective_checkpoint_contexts, matmuls)
        return [
            self.row("plain", self.layers),
            self.row("every layer", full),
            self.row("every second layer", [pair[index % 2] for index, pair in pairs]),
            self.row(
                "keep matmul", [checkpointed(one, context_fn=selective) for one in self.layers]
            ),
        ]

    def compiled_row(self, budget: float) -> Row:
        """Each layer under `torch.compile`: layers of one shape share the compiled code."""
        from torch._functorch import config

        torch.compiler.reset()
        torch._dynamo.config.recompile_limit = len(self.layers)
        config.activation_memory_budget = budget
        layers = [torch.compile(layer, dynamic=False, fullgraph=True) for layer in self.layers]
        return self.row(f"compile, budget {budget}", layers)

    def row(self, variant: str, layers: list[Layer]) -> Row:
        def run(steps: int, check: bool) -> Sample:
            sample = Sample(seconds=0.0)
            for _ in range(steps):
                self.rewind()
                start = time.perf_counter()
                loss = self.step(layers)
                sample.seconds += (time.perf_counter() - start) / steps
            if check:
                sample.identical = all(map(same_bits, self.outcome(loss), self.reference))
            return sample

        first = run(1, False)
        self.rewind()
        first.activation_peak = self.peak(lambda: self.step(layers))
        return Row("PyTorch", variant, run, "plain", first)

    def rewind(self) -> None:
        """Makes the next step a repeat of the first."""
        for buffer, first_value in zip(self.model.buffers(), self.first_buffers, strict=True):
            buffer.copy_(first_value)
        self.model.zero_grad(set_to_none=False)
        torch.manual_seed(2)
        self.synchronize()

    def step(self, layers: list[Layer]) -> Tensor:
        loss = self.model.loss(layers)
        loss.backward()
        self.synchronize()
        return loss.detach()

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def outcome(self, loss: Tensor) -> list[Tensor]:
        gradients = [one.grad for one in self.model.parameters() if one.grad is not None]
        return [loss, torch.rand(4, device=self.device), *self.model.buffers(), *gradients]

    def gradients_of(self, outcome: list[Tensor]) -> list[Tensor]:
        return outcome[2 + len(self.first_buffers) :]

    def peak(self, step: Callable[[], object]) -> int:
        """The most bytes that `step` has allocated at once."""
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)
            before = torch.cuda.memory_allocated(self.device)
            step()
            return torch.cuda.max_memory_allocated(self.device) - before
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
            step()
        assert recording.profiler and recording.profiler.kineto_results
        events = recording.profiler.kineto_results.events()
        changes = [event for event in events if event.name() == "[memory]"]
        changes.sort(key=lambda event: event.start_ns())
        return int(max(itertools.accumulate(event.nbytes() for event in changes)))


def checkpointed(layer: Layer, **options: object) -> Layer:
    return partial(checkpoint, layer, use_reentrant=False, **options)


def same_bits(one: Tensor, other: Tensor) -> bool:
    return torch.equal(one.reshape(-1).view(torch.uint8), other.reshape(-1).view(torch.uint8))
