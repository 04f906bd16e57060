"""Counts what the host's memory buys under a `peak` on dry CUDA, beside PyTorch's best setting."""

import sys
from bisect import bisect_left
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path

import dry_runs
import runs
from cases import Shape
from dry_runs import AMPLE, GIB, H100_GIB
from worker import Message

K = 1024
# In bytes a second. The first is dry CUDA's own, which PyTorch's side has.
FAST_LINK, SLOW_LINK = 50e9, 12e9
# PyTorch tries each pair of these settings, with as many last layers as fit.
FIRST_LAYERS = [
    ("every layer",),
    ("keep attention",),
    ("every layer", "save_on_cpu"),
    ("keep attention", "save_on_cpu"),
]
LAST_LAYERS = ["keep attention", "keep matmul and attention", "plain"]


@dataclass(frozen=True)
class Variant:
    offload: str
    link: float = FAST_LINK
    pin_limit_gib: int | None = None

    def name(self) -> str:
        parts = [f'offload = "{self.offload}"']
        parts += [f"{self.link / 1e9:.0f} GB/s"] if self.link != FAST_LINK else []
        parts += [f"pin limit {self.pin_limit_gib} GiB"] if self.pin_limit_gib else []
        return ", ".join(parts)


VARIANTS = (Variant("none"), Variant("host"), Variant("host", SLOW_LINK))


@dataclass(frozen=True)
class Case:
    name: str
    model: Shape
    tokens: int
    # Without an optimiser this is the `peak`. With AdamW it is the card, and the `peak` is "auto".
    memory_gib: float
    has_optimiser: bool = False
    # With AdamW, the unit of the search for PyTorch's longest sequence, and where it starts.
    search: tuple[int, int] = (K, K)
    steps: int = dry_runs.STEPS
    variants: tuple[Variant, ...] = VARIANTS

    def on_ample_card(self) -> Message:
        run = runs.steady(self.model, self.tokens, self.steps, 2 * AMPLE)
        return run | {"skips_optimiser": not self.has_optimiser}


LLAMA = runs.llama("8b", "full")
ALL_TILED = runs.llama("8b", "full", "summed_head_mlp_and_norm")
CASES = [
    Case("offload-8k", LLAMA, 8 * K, 16),
    Case("offload-32k", LLAMA, 32 * K, 22),
    Case(
        "offload-128k", LLAMA, 128 * K, 48, variants=(*VARIANTS, Variant("host", pin_limit_gib=64))
    ),
    # Its steps take the longest to count, so it has the fewest steps and variants.
    Case(
        "offload-512k",
        ALL_TILED,
        512 * K,
        H100_GIB,
        has_optimiser=True,
        search=(2 * K, 72 * K),
        steps=2,
        variants=(Variant("host", pin_limit_gib=169),),
    ),
    Case("offload-1.5b", runs.AUTOCAST_LLAMA, 8 * K, 24, has_optimiser=True, search=(256, 256)),
]


def figures(outcome: Message) -> Message:
    """The run's memory and its last step's log, or else its error."""
    if outcome["error"]:
        return {"error": outcome["error"]}
    memory = {name: outcome[name] for name in ("peak", "model_bytes")}
    return {"error": None, **memory, **outcome["steps"][-1]["log"]}


def counted_gib(case: Case, row: Message) -> float:
    """The part of a peak that the case's memory bounds. A `peak` leaves out the weights."""
    return float(row["peak"] - (0 if case.has_optimiser else row["model_bytes"])) / GIB


def ours(case: Case, worker: Path, variant: Variant) -> Message:
    name, link, pin_limit = variant.name(), variant.link, variant.pin_limit_gib
    print(f"{case.name}: {name}", file=sys.stderr)
    peak = "auto" if case.has_optimiser else f"{case.memory_gib}GiB"
    run = case.on_ample_card() | {
        "options": {"peak": peak, "offload": variant.offload},
        "link": link,
    }
    if case.has_optimiser:
        run["capacity"] = int(case.memory_gib * GIB)
    limit = {"TCH_CHECKPOINT_PIN_LIMIT": f"{pin_limit}GiB"} if pin_limit else {}
    return {"variant": name, "link": link, **figures(runs.train(worker, run, limit))}


def pytorchs_fastest(case: Case) -> Message:
    """Of the settings that fit the case's `peak`. If none does, the one that holds the least."""
    import run_peer

    @cache
    def count(first: tuple[str, ...], last: str, layers: int) -> Message:
        model = case.model | {"last_layers": [[last]] * layers}
        # PyTorch learns nothing from a step, so its first is like the rest.
        run = case.on_ample_card() | {"model": model, "steps": [[case.tokens]]}
        name = f"PyTorch: {', '.join(first)}" + (f"; {last} in the last {layers}" if layers else "")
        print(f"{case.name}: {name}", file=sys.stderr)
        outcome = run_peer.train([*first, "chunked loss"], run)
        return {"variant": name, "link": FAST_LINK, **figures(outcome)}

    def is_over(first: tuple[str, ...], last: str, layers: int) -> bool:
        return counted_gib(case, count(first, last, layers)) > case.memory_gib

    fitting = []
    for first, last in product(FIRST_LAYERS, LAST_LAYERS):
        if first != (last,) and not is_over(first, "", 0):
            counts = range(1, case.model["layers"] + 1)
            most = bisect_left(counts, True, key=partial(is_over, first, last))
            fitting.append(count(first, last if most else "", most))
    smallest = count(("every layer", "save_on_cpu"), "", 0)
    return min(fitting or [smallest], key=lambda row: row["modelled_seconds"])


def pytorchs_longest(case: Case) -> int:
    import run_peer

    settings = ["every layer", "save_on_cpu", "expandable segments"]
    unit, guess = case.search
    search = dry_runs.Case(case.name, case.model, case.memory_gib, unit, (guess, guess))
    # The chunked loss holds a gradient of its own, which short sequences are better without.
    trainers = [partial(run_peer.train, one) for one in (settings, [*settings, "chunked loss"])]
    return max(dry_runs.largest_fitting(search, train, guess) for train in trainers)


def measure(case: Case, worker: Path, with_pytorch: bool) -> Message:
    plain = figures(runs.train(worker, case.on_ample_card() | {"options": None}))
    if plain["error"]:
        sys.exit(f"the plain step of {case.name} failed: {plain['error']}")
    rows = [ours(case, worker, variant) for variant in case.variants]
    results: Message = {"name": case.name, "plain": plain, "rows": rows}
    if with_pytorch and case.has_optimiser:
        results["pytorchs_longest"] = pytorchs_longest(case)
    elif with_pytorch:
        rows.append(pytorchs_fastest(case))
    return results


def cells(case: Case, row: Message, plain: Message) -> list[str]:
    if row["error"]:
        return [row["variant"], "out of memory", *[""] * 5]
    seconds, kernels = row["modelled_seconds"], row["modelled_kernel_seconds"]
    return [
        row["variant"],
        f"{counted_gib(case, row):.1f}",
        f"{row['pinned'] / GIB:.1f}",
        f"{seconds / plain['modelled_seconds'] - 1:+.1%}",
        f"{(kernels - plain['modelled_kernel_seconds']) / plain['modelled_seconds']:.1%}",
        f"{max(0, seconds - kernels) / plain['modelled_seconds']:.1%}",
        f"{(row['to_host'] + row['to_device']) / row['link'] / seconds:.0%}",
    ]


def notes(case: Case, results: Message) -> list[str]:
    plain = results["plain"]
    excess = counted_gib(case, plain) - case.memory_gib
    round_trip = 2 * excess * GIB / FAST_LINK / plain["modelled_seconds"]
    lines = [
        f"The plain step takes {plain['modelled_seconds']:.2f} s and {excess:.1f} GiB too much.",
        f"Moving that out and back would take {round_trip:.2f} times its time.",
    ]
    if case.has_optimiser and (pin_limit := case.variants[0].pin_limit_gib):
        from dry_llama import SIZES

        # AdamW has two values for each weight, and a layer's input is in bf16.
        fixed = 3 * plain["model_bytes"]
        per_token = case.model["layers"] * SIZES[case.model["size"]][0] * 2
        room = (case.memory_gib + pin_limit) * GIB
        lines += [
            "The weights, AdamW's state and the layers' inputs take",
            f"{(fixed + per_token * case.tokens) / GIB:.1f} GiB, of {room / GIB:.1f} on the card",
            f"and the host. They would fill both at {(room - fixed) / per_token / K:.0f}K tokens.",
        ]
    if "pytorchs_longest" in results:
        lines.append(f"PyTorch's longest sequence has {results['pytorchs_longest']:,} tokens.")
    return lines


def section(case: Case, results: Message) -> str:
    optimiser = "AdamW" if case.has_optimiser else "no optimiser"
    lines = [
        f"## {case.name}: {case.tokens:,} tokens in {case.memory_gib} GiB, with {optimiser}\n",
        "| variant | peak, GiB | pinned, GiB | extra time | in kernels | waiting | link busy |",
        "| --- |" + " ---: |" * 6,
        *(f"| {' | '.join(cells(case, row, results['plain']))} |" for row in results["rows"]),
        "",
        " ".join(notes(case, results)),
    ]
    return "\n".join(lines) + "\n"
