"""The PyTorch worker: its ways to checkpoint a model, measured as ours are."""

import itertools
import json
import math
import os
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from cases import Shape
from models import Layer, Model
from worker import Message


class Peer:
    def __init__(self, shape: Shape, device: str, threads: int) -> None:
        torch.set_num_threads(threads)
        self.device = torch.device(device)
        with self.device:
            self.model = Model(shape)
        plain: list[Layer] = list(self.model.layers)
        self.variants = eager_variants(plain)
        self.first_buffers = [buffer.clone() for buffer in self.model.buffers()]
        self.rewind()
        self.reference = [value.clone() for value in self.outcome(self.step(plain))]

    def plain_step(self) -> Message:
        gradients = self.reference[2 + len(self.first_buffers) :]
        squares = sum(float(value.square().sum(dtype=torch.double)) for value in gradients)
        return {"loss": float(self.reference[0]), "gradient_norm": math.sqrt(squares)}

    def answer(self, request: Message) -> Message:
        if "compile" in request:
            try:
                self.compile(request["compile"])
            except Exception as error:
                return {"error": f"{type(error).__name__}: {error}".splitlines()[0]}
            return {}
        layers = self.variants[request["variant"]]
        self.rewind()
        start = time.time()
        if request.get("peak"):
            peak = self.peak(lambda: self.step(layers))
            return {"seconds": time.time() - start, "activation_peak": peak}
        loss = self.step(layers)
        end = time.time()
        reply = {"seconds": end - start, "ended_at": end}
        if request.get("check"):
            reply["identical"] = all(map(same_bits, self.outcome(loss), self.reference))
        return reply

    def compile(self, budget: float) -> None:
        """Each layer under `torch.compile`: layers of one shape share the compiled code."""
        from torch._functorch import config

        plain = self.variants["plain"]
        torch._dynamo.config.recompile_limit = len(plain)
        config.activation_memory_budget = budget
        layers = [torch.compile(layer, dynamic=False, fullgraph=True) for layer in plain]
        self.step(layers)
        self.variants["compile"] = layers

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


def eager_variants(plain: list[Layer]) -> dict[str, list[Layer]]:
    full = [checkpointed(layer) for layer in plain]
    pairs = enumerate(zip(plain, full, strict=True))
    matmuls = [torch.ops.aten.mm.default, torch.ops.aten.addmm.default]
    selective = partial(create_selective_checkpoint_contexts, matmuls)
    return {
        "plain": plain,
        "every layer": full,
        "every second layer": [pair[index % 2] for index, pair in pairs],
        "keep matmul": [checkpointed(layer, context_fn=selective) for layer in plain],
    }


def checkpointed(layer: Layer, **options: object) -> Layer:
    return partial(checkpoint, layer, use_reentrant=False, **options)


def same_bits(one: Tensor, other: Tensor) -> bool:
    return torch.equal(one.reshape(-1).view(torch.uint8), other.reshape(-1).view(torch.uint8))


def serve(shape: str, device: str, threads: str) -> None:
    """Describes the model's plain step in one line, and then answers each request with one."""
    # Whatever PyTorch prints must not come between the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Silences the profiler.
    peer = Peer(json.loads(shape), device, int(threads))
    print(json.dumps(peer.plain_step()), file=replies, flush=True)
    for line in sys.stdin:
        print(json.dumps(peer.answer(json.loads(line))), file=replies, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
