"""Describes whole runs with AdamW, and starts the Rust program that trains one."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from cases import Shape
from worker import Message

# 1.54 billion weights in fp32, which with their gradients and AdamW's state nearly fill 24 GiB.
AUTOCAST_LLAMA: Shape = {"architecture": "autocast_llama", "size": "1b", "layers": 21}


def llama(size: str, tuning: str, tiles: str | None = "head") -> Shape:
    layers = {"1b": 16, "8b": 32}[size]
    sizes = {"size": size, "layers": layers}
    return {"architecture": "llama", "tuning": tuning, "tiles": tiles} | sizes


def steady(model: Shape, size: int, steps: int, capacity: int | None) -> Message:
    """A run with every layer checkpointed, and one batch of the same size in each step."""
    batches = [[size]] * steps
    return {"model": model, "options": {}, "capacity": capacity, "steps": batches}


@cache
def card_bytes() -> int:
    """Another process asks, since this one may fork later and so must not have used CUDA."""
    script = "import torch; print(torch.cuda.mem_get_info()[1])"
    return int(subprocess.check_output([sys.executable, "-c", script]))


def train(worker: Path, run: Message, environment: dict[str, str] | None = None) -> Message:
    command, variables = [str(worker), json.dumps(run)], os.environ | (environment or {})
    reply = subprocess.run(command, capture_output=True, text=True, check=False, env=variables)
    if reply.returncode:
        sys.exit(f"the worker stopped with status {reply.returncode}:\n{reply.stderr}")
    return dict(json.loads(reply.stdout))
