"""Finds the largest batch with which a whole run fits a card on dry CUDA, here and in PyTorch."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import runs
from cases import Shape
from worker import Message

GIB = 1 << 30
# What is left of an H100's 80 GB beside the driver's and the context's memory.
H100_GIB = 78.5
# The optimiser's state appears in the first step, so the third is the second to run beside it.
STEPS = 3
# A search stops when its bracket is this share of its answer.
PRECISION = 64
# So many sizes below our largest are tried too, evenly from PyTorch's largest up.
SMALLER_SIZES = 4

Train = Callable[[Message], Message]


@dataclass(frozen=True)
class Case:
    name: str
    model: Shape
    card_gib: float
    # Sizes are multiples of this, and the search starts at `guess`.
    unit: int
    guess: int
    offloads: bool = False


VIT: Shape = {"architecture": "vit", "layers": 24}
UNET: Shape = {"architecture": "unet"}
ALL_TILED = runs.llama("8b", "full", "summed_head_mlp_and_norm")
CASES = [
    Case("llama-1b", runs.llama("1b", "full"), 12, 512, 28 * 1024),
    Case("llama-1b", runs.llama("1b", "full"), 24, 1024, 88 * 1024),
    Case("llama-8b", runs.llama("8b", "full"), H100_GIB, 1024, 64 * 1024),
    Case("llama-1b-lora", runs.llama("1b", "lora"), 12, 512, 48 * 1024),
    Case("llama-8b-lora", runs.llama("8b", "lora"), 24, 256, 17 * 1024),
    Case("llama-8b-lora", runs.llama("8b", "lora"), H100_GIB, 1024, 128 * 1024),
    Case("vit-l", VIT, 12, 4, 272),
    Case("vit-l", VIT, 24, 8, 688),
    Case("vit-l", VIT, H100_GIB, 32, 2560),
    Case("unet", UNET, 24, 1, 60),
    Case("unet", UNET, H100_GIB, 4, 340),
    Case("llama-8b-offloaded", ALL_TILED, H100_GIB, 8192, 128 * 1024, offloads=True),
]


def sides(case: Case, worker: Path, with_pytorch: bool) -> dict[str, Train]:
    options = {"peak": "auto"} | ({"offload": "host"} if case.offloads else {})
    found: dict[str, Train] = {}
    if with_pytorch:
        import run_peer

        settings = ["every layer", "chunked loss", *(["save_on_cpu"] if case.offloads else [])]
        found["PyTorch"] = partial(run_peer.train, settings)
        found["PyTorch, expandable"] = partial(run_peer.train, [*settings, "expandable segments"])
    found["auto"] = lambda run: runs.train(worker, run | {"options": options})
    return found


def fits(case: Case, train: Train, size: int) -> bool:
    outcome = train(runs.steady(case.model, size, STEPS, int(case.card_gib * GIB)))
    return outcome["error"] is None


def largest_fitting(case: Case, train: Train, guess: int) -> int:
    """Brackets the answer with strides that double, and then halves the bracket."""
    probe = max(1, guess // case.unit)
    fitting, too_large, stride = 0, None, max(1, probe // 16)
    while too_large is None or too_large - fitting > max(1, fitting // PRECISION):
        if fits(case, train, probe * case.unit):
            fitting = probe
        else:
            too_large = probe
        if too_large is None:
            probe = fitting + stride
        else:
            probe = max(too_large - stride, (fitting + too_large) // 2)
        stride *= 2
    return fitting * case.unit


def measure(case: Case, worker: Path, with_pytorch: bool) -> Message:
    largest: dict[str, int] = {}
    trainers = sides(case, worker, with_pytorch)
    for side, train in trainers.items():
        print(f"{case.name} on {case.card_gib} GiB: {side}", file=sys.stderr)
        guess = case.guess if side != "auto" or case.offloads else case.guess * 3 // 2
        largest[side] = largest_fitting(case, train, guess)
    ours = largest["auto"]
    lowest = min(largest.get("PyTorch", ours), ours * 3 // 4)
    smaller = [lowest + (ours - lowest) * step // SMALLER_SIZES for step in range(SMALLER_SIZES)]
    holes = [size for size in smaller if size and not fits(case, trainers["auto"], size)]
    return {"name": case.name, "card_gib": case.card_gib, "largest": largest, "holes": holes}


def section(rows: list[Message]) -> str:
    names = list(rows[0]["largest"])
    lines = [
        "## The largest size that trains with AdamW\n",
        f"| model | card, GiB | {' | '.join(names)} | smaller sizes that fail under auto |",
        "| --- |" + " ---: |" * (len(names) + 2),
    ]
    for row in rows:
        sizes = [f"{size:,}" for size in row["largest"].values()]
        holes = ", ".join(f"{size:,}" for size in row["holes"]) or "none"
        lines.append(f"| {' | '.join([row['name'], str(row['card_gib']), *sizes, holes])} |")
    return "\n".join(lines) + "\n"
