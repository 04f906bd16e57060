"""PyTorch's side of a whole run, which trains as `bench/src/run` does."""

import gc
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import dry_cuda
from dry_peer import build
from worker import Message


def train(settings: list[str], run: Message) -> Message:
    """Trains in a new process. Each of the run's steps must be one batch of the same size."""
    with ProcessPoolExecutor(1, get_context("fork")) as process:
        return process.submit(train_here, settings, run).result()


def train_here(settings: list[str], run: Message) -> Message:
    if run["capacity"] is not None:
        dry_cuda.set_capacity(run["capacity"])
    if "expandable segments" in settings:
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    outcome: Message = {"steps": [], "error": None}
    try:
        run_steps(settings, run, outcome)
    except torch.OutOfMemoryError as error:
        outcome["error"] = str(error)
    return outcome | {"peak": torch.cuda.max_memory_allocated()}


def run_steps(settings: list[str], run: Message, outcome: Message) -> None:
    [size] = run["steps"][0]
    with torch.device("cuda"):
        forward = build(settings, run["model"] | {"length": size, "batch": size})
    # The models are plain objects with no list of weights, and this process has no other.
    tensors = (item for item in gc.get_objects() if issubclass(type(item), torch.Tensor))
    weights = [tensor for tensor in tensors if tensor.requires_grad]
    # The fused form is the one that takes the least memory.
    optimizer = torch.optim.AdamW(weights, 1e-5, fused=True)
    outcome["model_bytes"] = torch.cuda.memory_allocated()
    finish_step()
    for _ in run["steps"]:
        start = time.perf_counter()
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            forward().backward()
        if not run.get("skips_optimiser"):
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
        optimizer.zero_grad()
        log = finish_step()
        outcome["steps"].append({"seconds": time.perf_counter() - start, "log": log})


def finish_step() -> Message:
    torch.cuda.synchronize()
    return dry_cuda.take_log() if dry_cuda.is_present() else {}
