"""The whole runs of the check for GPUs. Each prints a Markdown table, and fails if a run does."""

import argparse
import random
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import dry_cuda
import runs
from cases import Shape
from worker import Message

GIB = 1 << 30
# The run below fits this with every layer checkpointed, and does not fit it plain.
SMALL_CARD_GIB = 14
STEPS, LONGEST = 8, 16_384
# The optimiser's state appears in the first step, and the third step shows that it came back right.
OFFLOADED_STEPS = 3
# With an older libtorch, the optimiser's state stays on the device.
OLDEST_MOVING_STATE = (2, 12)


@dataclass(frozen=True)
class Offloaded:
    """A case of `dry_offload.py`, scaled down. Each has AdamW, so that its weights change."""

    name: str
    model: Shape
    tokens: int
    # This is the `peak`, or else the card under `peak = "auto"`.
    memory_gib: int
    # The run that gives the expected weights, and the card that it needs.
    reference: str
    reference_gib: int


@dataclass(frozen=True)
class Crowded:
    """A run whose largest batch does not fit its card with every layer checkpointed."""

    name: str
    model: Shape
    batches: tuple[int, ...]
    card_gib: int


# Each largest batch is near the limit that `dry_runs.py` finds. The U-Net has cuDNN's workspaces,
# which dry CUDA does not count.
CROWDED = [
    Crowded("Llama-1B", runs.llama("1b", "full"), (8192, 25_600, 25_600), 12),
    Crowded("ViT-L", {"architecture": "vit", "layers": 24}, (128, 900, 900), 12),
    Crowded("U-Net", {"architecture": "unet"}, (32, 56, 112, 112), 24),
]


def short_llama(layers: int, tiles: str | None = "head") -> Shape:
    """Llama-8B's layers, which keep the full model's ratio of copies to compute."""
    return runs.llama("8b", "full", tiles) | {"layers": layers}


# A plain run has no tiles and so adds up in another order. It is no reference for a run with tiles.
REFERENCES = {"plain": None, "nothing replayed": {"keep": "all"}, "every layer": {}}
# From 8 GiB up, a `peak` leaves the tiles at the reference's size.
UNDER_A_PEAK = [
    Offloaded("8K tokens, 8 layers", short_llama(8, None), 8192, 14, "plain", 44),
    Offloaded("32K tokens, 6 layers", short_llama(6), 32_768, 14, "nothing replayed", 60),
    Offloaded("128K tokens, 3 layers", short_llama(3), 131_072, 36, "every layer", 60),
]
ALL_TILED = short_llama(8, "summed_head_mlp_and_norm")
ON_A_FULL_CARD = [
    Offloaded("64K tokens, 8 layers, tiled", ALL_TILED, 65_536, 24, "every layer", 40),
    Offloaded("1.5B in fp32, 8K tokens", runs.AUTOCAST_LLAMA, 8192, 24, "nothing replayed", 48),
]


def row(name: str, outcome: Message, result: str) -> str:
    if outcome["error"]:
        return f"| {name} | | | FAILED: {outcome['error']} |"
    # The first step is checked in full, which is slower.
    seconds = statistics.median(step["seconds"] for step in outcome["steps"][1:])
    return f"| {name} | {outcome['peak'] / GIB:.1f} | {seconds:.3f} | {result} |"


def fraction_for(gibibytes: int) -> str:
    return f"per_process_memory_fraction:{min(1, gibibytes * GIB / runs.card_bytes()):.4f}"


def compare(name: str, outcome: Message, expected: Message, remark: str = "") -> bool:
    """Prints the row of a run that must give the expected run's losses and weights."""
    losses = [[step["loss"] for step in one["steps"]] for one in (outcome, expected)]
    is_identical = losses[0] == losses[1] and outcome["weights"] == expected["weights"]
    if not is_identical:
        result = f"FAILED: the weights or the losses differ, and the losses are {losses[0]}"
    elif dry_cuda.is_present():
        result = "no values"
    else:
        result = "the reference" if outcome is expected else "identical weights and losses"
    print(row(name, outcome, result + remark), flush=True)
    return is_identical and not outcome["error"]


def auto_on_a_small_card(worker: Path) -> bool:
    """Llama-1B with changing lengths and accumulation must give the same weights."""
    lengths = random.Random(0)
    steps = [[lengths.randint(LONGEST // 8, LONGEST) for _ in range(2)] for _ in range(STEPS)]
    run = runs.steady(runs.llama("1b", "full"), 0, 0, None)
    run |= {"steps": steps, "evaluated": LONGEST // 2, "is_deterministic": True}
    fraction = fraction_for(SMALL_CARD_GIB)
    auto = run | {"options": {"peak": "auto"}}
    # The exactness part compares every layer with the plain run, which may not fit this card.
    variants = {
        "every layer, on the whole card": (run, ""),
        f"auto, on {SMALL_CARD_GIB} GiB": (auto, fraction),
        "the same, without expandable segments": (auto, f"{fraction},expandable_segments:False"),
    }
    expected, passed = None, True
    for name, (variant, settings) in variants.items():
        outcome = runs.train(worker, variant, {"PYTORCH_ALLOC_CONF": settings} if settings else {})
        expected = expected or outcome
        passed = compare(name, outcome, expected) and passed
    return passed


def crowded_case(case: Crowded, worker: Path) -> bool:
    run = runs.steady(case.model, 0, 0, None)
    run |= {"steps": [[size] for size in case.batches], "is_deterministic": True}
    expected = runs.train(worker, run)
    passed = compare(f"{case.name}, up to {max(case.batches):,}: every layer", expected, expected)
    auto = run | {"options": {"peak": "auto", "offload": "none"}}
    outcome = runs.train(worker, auto, {"PYTORCH_ALLOC_CONF": fraction_for(case.card_gib)})
    return compare(f"the same, under auto on {case.card_gib} GiB", outcome, expected) and passed


def crowded(worker: Path) -> bool:
    results = [crowded_case(case, worker) for case in CROWDED]
    return all(results)


def offload_case(case: Offloaded, is_card_full: bool, worker: Path) -> bool:
    if runs.card_bytes() < case.reference_gib * GIB:
        print(f"| {case.name} | | | left out, as it needs {case.reference_gib} GiB |")
        return True
    run = runs.steady(case.model, case.tokens, OFFLOADED_STEPS, None) | {"is_deterministic": True}
    expected = runs.train(worker, run | {"options": REFERENCES[case.reference]})
    passed = compare(f"{case.name}: {case.reference}", expected, expected)

    peak = "auto" if is_card_full else f"{case.memory_gib}GiB"
    card = {"PYTORCH_ALLOC_CONF": fraction_for(case.memory_gib)} if is_card_full else {}
    outcome = runs.train(worker, run | {"options": {"peak": peak, "offload": "host"}}, card)
    remark = f"; {outcome['offloaded_bytes'] / GIB:.1f} GiB of activations moved"
    # A `peak` that is not met only warns.
    remark += "".join(f"; FAILED: {warning}" for warning in dict.fromkeys(outcome["warnings"]))
    name = f"the same, with offload {'on' if is_card_full else 'under'} {case.memory_gib} GiB"
    return compare(name, outcome, expected, remark) and passed and not outcome["warnings"]


def offload(cases: list[Offloaded], is_card_full: bool, worker: Path) -> bool:
    results = [offload_case(case, is_card_full, worker) for case in cases]
    return all(results)


def move_the_optimisers_state(worker: Path) -> bool:
    if tuple(map(int, version("torch").split(".")[:2])) < OLDEST_MOVING_STATE:
        oldest = ".".join(map(str, OLDEST_MOVING_STATE))
        print(f"| The optimiser's state | | | left out, as it needs libtorch {oldest} |")
        return True
    return offload(ON_A_FULL_CARD, True, worker)


def main() -> int:
    parts: dict[str, Callable[[Path], bool]] = {
        "auto": auto_on_a_small_card,
        "crowded": crowded,
        "offload": partial(offload, UNDER_A_PEAK, False),
        "optimiser": move_the_optimisers_state,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--worker", type=Path, required=True)
    arguments = parser.parse_args()
    print("| run | peak, GiB | median step, s | result |\n| --- | ---: | ---: | --- |")
    return 0 if parts[arguments.part](arguments.worker) else 1


if __name__ == "__main__":
    sys.exit(main())
