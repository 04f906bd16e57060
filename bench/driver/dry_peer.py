"""PyTorch's side of the benchmark on dry CUDA, measured as ours is."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import torch
import torch._dynamo  # `checkpoint` imports it, which each forked process would do again.
from torch import Tensor
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import dry_cuda
from cases import Shape
from dry_llama import Llama
from dry_unet import Stage, Unet
from dry_vit import Vit
from models import Layer, Model
from worker import Message

MATMULS = [torch.ops.aten.mm.default, torch.ops.aten.addmm.default]
ATTENTION = [torch.ops.aten._scaled_dot_product_flash_attention.default]
# What each selective setting saves.
KEPT = {
    "keep matmul": MATMULS,
    "keep attention": ATTENTION,
    "keep matmul and attention": MATMULS + ATTENTION,
}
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
    autocast = torch.autocast("cuda", torch.bfloat16)
    if shape["architecture"] in ("llama", "llama3"):
        return build_llama(settings, shape, torch.bfloat16)
    if shape["architecture"] == "autocast_llama":
        return autocast(build_llama(settings, shape, torch.float32))
    if shape["architecture"] == "unet":
        return autocast(partial(Unet(shape["batch"]).loss, wrap))
    if shape["architecture"] == "vit":
        return autocast(partial(Vit(shape["layers"], shape["batch"]).loss, wrap))
    model = Model(shape)
    return autocast(partial(model.loss, [wrap(layer) for layer in model.layers]))


def build_llama(settings: list[str], shape: Shape, dtype: torch.dtype) -> Callable[[], Tensor]:
    """The shape's `last_layers`, if it has any, gives the settings of each of the last layers."""
    size, layers = shape.get("size", "8b"), shape.get("layers", 32)
    llama = Llama(shape.get("tuning", "full"), shape["length"], size, layers, dtype)
    last = shape.get("last_layers", [])
    each = [settings] * (layers - len(last)) + last
    wraps: list[Callable[[Layer], Layer]] = [partial(wrapped, one) for one in each]
    return partial(llama.loss, wraps, is_chunked="chunked loss" in settings)


def wrapped(settings: list[str], layer: Stage) -> Stage:
    if kept := [operator for setting in settings for operator in KEPT.get(setting, [])]:
        selective = partial(create_selective_checkpoint_contexts, kept)
        layer = partial(checkpoint, layer, use_reentrant=False, context_fn=selective)
        if "save_on_cpu" in settings:
            # Without this, what the setting keeps would stay on the device.
            layer = partial(layer, respect_saved_tensors_hooks=True)
    elif "plain" not in settings:
        layer = partial(checkpoint, layer, use_reentrant=False)
    if "compile" in settings:
        layer = torch.compile(layer, dynamic=False, fullgraph=True)

    def offloaded(*inputs: Tensor) -> Tensor:
        with save_on_cpu_with_strides() if kept else save_on_cpu(pin_memory=True):
            return layer(*inputs)

    return offloaded if "save_on_cpu" in settings else layer


def save_on_cpu_with_strides() -> saved_tensors_hooks:
    """`save_on_cpu` makes attention's result contiguous, on which a selective replay fails."""

    def pack(tensor: Tensor) -> tuple[torch.device, Tensor]:
        pinned = torch.empty_like(tensor, device="cpu", pin_memory=True)
        return tensor.device, pinned.copy_(tensor, non_blocking=True)

    return saved_tensors_hooks(pack, lambda packed: packed[1].to(packed[0], non_blocking=True))
