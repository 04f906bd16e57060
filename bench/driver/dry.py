"""Counts what tch-checkpoint and PyTorch ask of dry CUDA at full size. See docs/benchmark.md."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import dry_offload
import dry_runs
from bench import policy
from cases import Shape, stack
from worker import Message

GIB = 1 << 30

# The figures of a model's step.
Measure = Callable[[Shape], Message]


@dataclass(frozen=True)
class Case:
    name: str
    shape: Shape


def llama(name: str, tuning: str) -> Case:
    return Case(name, {"architecture": "llama3", "tuning": tuning, "length": 8192})


CASES = [
    llama("llama-8b", "full"),
    llama("llama-8b-lora", "lora"),
    Case("bert-large", stack("bert", 24, 1024, 16, 32, 512)),
    Case("resnet-50", {"architecture": "resnet50", "batch": 256, "side": 224}),
    Case("unet", {"architecture": "unet", "batch": 32}),
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cargo xtask bench --device dry", description=__doc__)
    add = parser.add_argument
    add("--worker", type=Path, required=True, help="the Rust program, which xtask passes")
    add("--run-worker", type=Path, required=True, help="the one for whole runs, likewise")
    add("--output", type=Path, required=True, help="the folder for the results")
    add("--device", choices=["dry"], help=argparse.SUPPRESS)
    names = sorted(
        {case.name for cases in (CASES, dry_runs.CASES, dry_offload.CASES) for case in cases}
    )
    add("--model", action="append", choices=names, help="only this one")
    add("--ours-only", action="store_true", help="leave PyTorch out")
    add("--no-search", action="store_true", help="leave out the whole runs")
    add("--only-search", action="store_true", help="leave out the single steps")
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
    def measure(options: dict[str, str] | None, tiles: str | None, shape: Shape) -> Message:
        tiled = shape | ({"tiles": tiles} if tiles else {})
        request = {"shape": tiled, "options": options}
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
    return measures


def pytorch_variants(case: Case) -> dict[str, Measure]:
    import dry_peer

    best = [["keep matmul"], ["every layer", "save_on_cpu"]]
    if case.shape["architecture"] == "llama3":
        best = [[*settings, "chunked loss"] for settings in [["every layer"], *best]]
    variants = [["plain"], ["every layer"], *best]
    return {", ".join(settings): partial(dry_peer.measure, settings) for settings in variants}


def measure_case(case: Case, arguments: argparse.Namespace) -> list[Message]:
    sides = {"tch-checkpoint": our_variants(case, arguments)}
    if not arguments.ours_only:
        sides["PyTorch"] = pytorch_variants(case)
    rows = []
    for side, variants in sides.items():
        for variant, measure in variants.items():
            print(f"{case.name}: {side}, {variant}", file=sys.stderr)
            rows.append({"side": side, "variant": variant, **measure(case.shape)})
    plain = [row["operations"] for row in rows if row["variant"] == "plain"]
    if plain[0] != plain[-1]:
        sys.exit("the two sides disagree on the plain step's operations, so their models differ")
    return rows


def section(case: Case, rows: list[Message]) -> str:
    sizes = ", ".join(f"{key} {size}" for key, size in list(case.shape.items())[1:])
    lines = [
        f"## {case.name}: {sizes}; {rows[0]['resident'] / GIB:.1f} GiB resident\n",
        "| side | variant | peak, GiB | pinned, GiB | launches | TFLOP | modelled time, ms |",
        "| --- | --- |" + " ---: |" * 5,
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
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    arguments = parse_arguments()
    arguments.output.mkdir(parents=True, exist_ok=True)
    sections = [f"Dry CUDA, libtorch {version('torch')}. No kernel ran, and times are modelled.\n"]
    steps: list[Message] = []
    whole_runs: list[Message] = []
    offloaded: list[Message] = []

    def write() -> str:
        """Runs after each model, so that a later failure loses nothing."""
        text = "\n".join(sections + ([dry_runs.section(whole_runs)] if whole_runs else []))
        results = {"cases": steps, "runs": whole_runs, "offload": offloaded}
        (arguments.output / "dry.md").write_text(text)
        (arguments.output / "dry.json").write_text(json.dumps(results, indent=1))
        return text

    for case in [] if arguments.only_search else CASES:
        if case.name in (arguments.model or [case.name]):
            rows = measure_case(case, arguments)
            sections.append(section(case, rows))
            steps.append({"name": case.name, "shape": case.shape, "rows": rows})
            write()
    skips_runs, with_pytorch = arguments.no_search or arguments.policy, not arguments.ours_only
    for offload in [] if skips_runs else dry_offload.CASES:
        if offload.name in (arguments.model or [offload.name]):
            offloaded.append(dry_offload.measure(offload, arguments.run_worker, with_pytorch))
            sections.append(dry_offload.section(offload, offloaded[-1]))
            write()
    for run in [] if skips_runs else dry_runs.CASES:
        if run.name in (arguments.model or [run.name]):
            whole_runs.append(dry_runs.measure(run, arguments.run_worker, with_pytorch))
            write()
    print(write(), end="")
    print(f"Wrote dry.md and dry.json to {arguments.output}", file=sys.stderr)


if __name__ == "__main__":
    main()
