"""PyTorch's side of the benchmark on dry CUDA, measured as ours is."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import torch
import torch._dynamo  # `checkpoint` imports it, which each forked process would do again.
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import dry_cuda
from cases import Shape
from dry_llama import Llama
from dry_unet import Stage, Unet
from dry_vit import Vit
from models import Model
from worker import Message

MATMULS = [torch.ops.aten.mm.default, torch.ops.aten.addmm.default]
UNBOUNDED = 1 << 42


def measure(settings: list[str], shape: Shape) -> Message:
    """The second step's figures, in a new process."""
    with ProcessPoolExecutor(1, get_context("fork")) as process:
        return process.submit(measure_here, settings, shape).result()


def measure_here(settings: list[str], shape: Shape) -> Message:
    dry_cuda.set_capacity(UNBOUNDED)
    with torch.device("cuda"):
        loss = build(settings, shape)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        step(loss)
        return step(loss)


def step(forward: Callable[[], Tensor]) -> Message:
    torch.cuda.reset_peak_memory_stats()
    resident = torch.cuda.memory_allocated()
    dry_cuda.take_log()
    forward().backward()
    torch.cuda.synchronize()
    peak = torch.cuda.memory_stats()["active_bytes.all.peak"] - resident
    return dry_cuda.take_log() | {"resident": resident, "peak": peak}


def build(settings: list[str], shape: Shape) -> Callable[[], Tensor]:
    wrap = partial(wrapped, settings)
    if shape["architecture"] in ("llama", "llama3"):
        size, layers = shape.get("size", "8b"), shape.get("layers", 32)
        llama = Llama(shape["tuning"], shape["length"], size, layers)
        return partial(llama.loss, wrap, is_chunked="chunked loss" in settings)
    autocast = torch.autocast("cuda", torch.bfloat16)
    if shape["architecture"] == "unet":
        return autocast(partial(Unet(shape["batch"]).loss, wrap))
    if shape["architecture"] == "vit":
        return autocast(partial(Vit(shape["layers"], shape["batch"]).loss, wrap))
    model = Model(shape)
    return autocast(partial(model.loss, [wrap(layer) for layer in model.layers]))


def wrapped(settings: list[str], layer: Stage) -> Stage:
    if "keep matmul" in settings:
        selective = partial(create_selective_checkpoint_contexts, MATMULS)
        layer = partial(checkpoint, layer, use_reentrant=False, context_fn=selective)
    elif "plain" not in settings:
        layer = partial(checkpoint, layer, use_reentrant=False)

    def offloaded(*inputs: Tensor) -> Tensor:
        with torch.autograd.graph.save_on_cpu(pin_memory=True):
            return layer(*inputs)

    return offloaded if "save_on_cpu" in settings else layer
