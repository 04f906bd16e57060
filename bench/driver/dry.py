"""Counts what tch-checkpoint and PyTorch ask of dry CUDA at full size. See docs/benchmark.md."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from bench import policy
from cases import Shape, stack
from worker import Message

GIB = 1 << 30
CARD = 80 * GIB
UNBOUNDED = 1 << 50
# A step of hundreds of thousands of tokens takes a minute, so they are searched in larger units.
LONG_UNIT = 16 * 1024

# The figures of a model's step on a device of so many bytes, if it fits.
Measure = Callable[[Shape, int], Message | None]


@dataclass(frozen=True)
class Case:
    name: str
    shape: Shape
    # The size that grows until the device is full, and by how much at least.
    grown: str
    unit: int


def llama(name: str, tuning: str) -> Case:
    return Case(name, {"architecture": "llama3", "tuning": tuning, "length": 8192}, "length", 1024)


CASES = [
    llama("llama-8b", "full"),
    llama("llama-8b-lora", "lora"),
    Case("bert-large", stack("bert", 24, 1024, 16, 32, 512), "batch", 8),
    Case("resnet-50", {"architecture": "resnet50", "batch": 256, "side": 224}, "batch", 32),
    Case("unet", {"architecture": "unet", "batch": 32}, "batch", 8),
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cargo xtask bench --device dry", description=__doc__)
    add = parser.add_argument
    add("--worker", type=Path, required=True, help="the Rust program, which xtask passes")
    add("--output", type=Path, required=True, help="the folder for the results")
    add("--device", choices=["dry"], help=argparse.SUPPRESS)
    add("--model", action="append", choices=[case.name for case in CASES], help="only this one")
    add("--ours-only", action="store_true", help="leave PyTorch out")
    add("--no-search", action="store_true", help="leave out the largest size that fits")
    add("--no-checks", action="store_true", help="leave out our checks of replay against forward")
    add(
        "--policy",
        action="append",
        type=policy,
        metavar="NAME=VALUE[;...]",
        help="count these options of ours, beside plain and every layer, in place of the rest",
    )
    return parser.parse_args()


def our_variants(case: Case, arguments: argparse.Namespace) -> dict[str, Measure]:
    def measure(
        options: dict[str, str] | None, tiles: str | None, shape: Shape, capacity: int
    ) -> Message | None:
        tiled = shape | ({"tiles": tiles} if tiles else {})
        request = {"shape": tiled, "options": options, "capacity": capacity}
        command = [arguments.worker, json.dumps(request | {"checks": not arguments.no_checks})]
        reply = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        if reply.returncode:
            sys.exit(f"the worker stopped with status {reply.returncode}")
        return json.loads(reply.stdout)

    usual = [{"keep": "matmul"}, {"offload": "host"}]
    named = {", ".join(map(" = ".join, one.items())): one for one in arguments.policy or usual}
    variants = {"plain": None, "every layer": {}, **named}
    measures: dict[str, Measure] = {
        name: partial(measure, options, None) for name, options in variants.items()
    }
    if case.shape["architecture"] == "llama3" and not arguments.policy:
        measures |= {
            "linear_cross_entropy": partial(measure, {}, "head"),
            "head in tiled_sum": partial(measure, {}, "summed_head"),
        }
    # A search for these takes minutes, so only one model has them.
    if case.shape.get("tuning") == "full" and not arguments.policy:
        longest = {"peak": "auto", "offload": "host"}
        measures |= {
            "head and MLP tiled, peak = auto, offload = host": partial(
                measure, longest, "summed_head_and_mlp"
            ),
            "head, MLP and norm tiled, peak = auto, offload = host": partial(
                measure, longest, "summed_head_mlp_and_norm"
            ),
        }
    return measures


def pytorch_variants(case: Case) -> dict[str, Measure]:
    import dry_peer

    best = [["keep matmul"], ["every layer", "save_on_cpu"]]
    if case.shape["architecture"] == "llama3":
        best = [[*settings, "chunked loss"] for settings in [["every layer"], *best]]
    variants = [["plain"], ["every layer"], *best]
    return {", ".join(settings): partial(dry_peer.measure, settings) for settings in variants}


def largest_fitting(case: Case, measure: Measure, figures: Message) -> int:
    """Brackets the answer around what the peak suggests, and halves the bracket to under 1%."""

    def fits(units: int) -> bool:
        return measure(case.shape | {case.grown: units * case.unit}, CARD) is not None

    room = (CARD - figures["resident"]) / figures["peak"]
    probe = max(1, int(room * case.shape[case.grown] / case.unit))
    fitting, too_large, stride = 0, None, max(1, probe // 16)
    while too_large is None or too_large - fitting > max(1, fitting // 128):
        if fits(probe):
            fitting = probe
        else:
            too_large = probe
        if too_large is None:
            probe = fitting + stride
        else:
            probe = max(too_large - stride, (fitting + too_large) // 2)
        stride *= 2
    return fitting * case.unit


def measure_case(case: Case, arguments: argparse.Namespace) -> list[Message]:
    sides = {"tch-checkpoint": our_variants(case, arguments)}
    if not arguments.ours_only:
        sides["PyTorch"] = pytorch_variants(case)
    rows = []
    for side, variants in sides.items():
        for variant, measure in variants.items():
            print(f"{case.name}: {side}, {variant}", file=sys.stderr)
            figures = measure(case.shape, UNBOUNDED)
            assert figures, "an unbounded device cannot be full"
            searched = replace(case, unit=LONG_UNIT) if "MLP" in variant else case
            largest = None if arguments.no_search else largest_fitting(searched, measure, figures)
            rows.append({"side": side, "variant": variant, "largest": largest, **figures})
    plain = [row["operations"] for row in rows if row["variant"] == "plain"]
    if plain[0] != plain[-1]:
        sys.exit("the two sides disagree on the plain step's operations, so their models differ")
    return rows


def section(case: Case, rows: list[Message]) -> str:
    sizes = ", ".join(f"{key} {size}" for key, size in list(case.shape.items())[1:])
    lines = [
        f"## {case.name}: {sizes}; {rows[0]['resident'] / GIB:.1f} GiB resident\n",
        "| side | variant | peak, GiB | pinned, GiB | launches | TFLOP | modelled time, ms "
        f"| largest {case.grown} in 80 GiB |",
        "| --- | --- |" + " ---: |" * 6,
    ]
    for row in rows:
        cells = [
            row["side"],
            row["variant"],
            f"{row['peak'] / GIB:.1f}",
            f"{row['pinned'] / GIB:.1f}",
            f"{row['launches']:,}",
            f"{sum(row['operations'].values()) / 1e12:.1f}",
            f"{row['modelled_seconds'] * 1e3:,.0f}",
            "" if row["largest"] is None else f"{row['largest']:,}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    arguments = parse_arguments()
    arguments.output.mkdir(parents=True, exist_ok=True)
    sections = [f"Dry CUDA, libtorch {version('torch')}. No kernel ran, and times are modelled.\n"]
    results = []
    for case in CASES:
        if case.name in (arguments.model or [case.name]):
            rows = measure_case(case, arguments)
            sections.append(section(case, rows))
            results.append({"name": case.name, "shape": case.shape, "rows": rows})
            # Written after each model, so that a later failure loses nothing.
            (arguments.output / "dry.md").write_text("\n".join(sections))
            (arguments.output / "dry.json").write_text(json.dumps({"cases": results}, indent=1))
    print("\n".join(sections), end="")
    print(f"Wrote dry.md and dry.json to {arguments.output}", file=sys.stderr)


if __name__ == "__main__":
    main()
