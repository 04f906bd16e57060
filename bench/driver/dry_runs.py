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
AMPLE = 4096 * GIB
# The optimiser's state appears in the first step, so the third is the second to run beside it.
STEPS = 3
# A search stops when its bracket is this share of its answer.
PRECISION = 40
# So many sizes below our largest are tried too, evenly from PyTorch's largest up.
SMALLER_SIZES = 4

Train = Callable[[Message], Message]


@dataclass(frozen=True)
class Case:
    name: str
    model: Shape
    card_gib: float
    # Sizes are multiples of this.
    unit: int
    # Where the searches start, for PyTorch and for us. A poor guess only takes longer.
    guesses: tuple[int, int]


VIT: Shape = {"architecture": "vit", "layers": 24}
UNET: Shape = {"architecture": "unet"}
CASES = [
    Case("llama-1b", runs.llama("1b", "full"), 12, 512, (18 * 1024, 26 * 1024)),
    Case("llama-1b", runs.llama("1b", "full"), 24, 1024, (76 * 1024, 160 * 1024)),
    Case("llama-8b", runs.llama("8b", "full"), H100_GIB, 1024, (58 * 1024, 116 * 1024)),
    Case("llama-1b-lora", runs.llama("1b", "lora"), 12, 512, (46 * 1024, 81 * 1024)),
    Case("llama-8b-lora", runs.llama("8b", "lora"), 24, 256, (16 * 1024, 43 * 1024)),
    Case("llama-8b-lora", runs.llama("8b", "lora"), H100_GIB, 1024, (120 * 1024, 292 * 1024)),
    Case("vit-l", VIT, 12, 4, (292, 1020)),
    Case("vit-l", VIT, 24, 8, (736, 2760)),
    Case("vit-l", VIT, H100_GIB, 32, (2688, 10_336)),
    Case("unet", UNET, 24, 1, (62, 128)),
    Case("unet", UNET, H100_GIB, 4, (320, 788)),
]


def sides(worker: Path, with_pytorch: bool) -> dict[str, Train]:
    # Neither side uses the host's memory here. `dry_offload.py` has the runs that do.
    options = {"peak": "auto", "offload": "none"}
    found: dict[str, Train] = {}
    if with_pytorch:
        import run_peer

        settings = ["every layer", "chunked loss"]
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
    fitting, too_large, stride = 0, None, max(1, probe // PRECISION)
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
    trainers = sides(worker, with_pytorch)
    for side, train in trainers.items():
        largest[side] = largest_fitting(case, train, case.guesses[side == "auto"])
        print(f"{case.name} on {case.card_gib} GiB, {side}: {largest[side]:,}", file=sys.stderr)
    ours = largest["auto"]
    lowest = min(largest.get("PyTorch", ours), ours * 3 // 4)
    smaller = [lowest + (ours - lowest) * step // SMALLER_SIZES for step in range(SMALLER_SIZES)]
    holes = [size for size in smaller if size and not fits(case, trainers["auto"], size)]
    return {
        "name": case.name,
        "card_gib": case.card_gib,
        "largest": largest,
        "holes": holes,
        "slowdown": slowdown(case, worker, trainers["auto"], ours),
    }


def slowdown(case: Case, worker: Path, auto: Train, size: int) -> float:
    """A step's modelled time under auto, over that with every layer on a card that holds it."""
    run = runs.steady(case.model, size, STEPS, int(case.card_gib * GIB))
    outcomes = auto(run), runs.train(worker, run | {"capacity": AMPLE})
    ours, every_layer = (outcome["steps"][-1]["log"]["modelled_seconds"] for outcome in outcomes)
    return float(ours / every_layer)


def section(rows: list[Message]) -> str:
    names = list(rows[0]["largest"])
    lines = [
        "## The largest size that trains with AdamW\n",
        f"| model | card, GiB | {' | '.join(names)} | its time | smaller sizes that fail |",
        "| --- |" + " ---: |" * (len(names) + 3),
    ]
    for row in rows:
        sizes = [f"{size:,}" for size in row["largest"].values()]
        holes = ", ".join(f"{size:,}" for size in row["holes"]) or "none"
        cells = [row["name"], str(row["card_gib"]), *sizes, f"{row['slowdown']:.2f}", holes]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"
