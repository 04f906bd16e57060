"""Times tch-checkpoint and PyTorch on the same models, turn by turn. See docs/benchmark.md."""

import argparse
import json
import math
import os
import platform
import random
import re
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from cases import CASES, Case, Row
from ours import Worker

# Quick steps are timed several at once.
SHORTEST_SAMPLE_SECONDS = 0.25
# Long enough for the last side's idle threads to stop spinning.
PAUSE_SECONDS = 0.03


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cargo xtask bench", description=__doc__)
    add = parser.add_argument
    add("--worker", type=Path, required=True, help="the Rust program, which xtask passes")
    add("--output", type=Path, required=True, help="the folder for the results")
    add("--model", action="append", choices=[case.name for case in CASES], help="only this one")
    add("--rounds", type=positive, default=5, help="timed samples of each variant (default: 5)")
    add("--device", type=device, default="cpu", help="cpu (default), cuda or cuda:N")
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)), help="CPU threads")
    add("--ours-only", action="store_true", help="leave PyTorch out")
    add("--no-compile", action="store_true", help="leave torch.compile out")
    add("--compile-budget", type=share, default=0.5, help="its memory budget (default: 0.5)")
    add(
        "--policy",
        action="append",
        type=policy,
        metavar="NAME=VALUE[;...]",
        help="time these options of ours, beside plain and every layer, in place of the rest",
    )
    return parser.parse_args()


def require(value: bool, expected: str) -> None:
    if not value:
        raise argparse.ArgumentTypeError(f"expected {expected}")


def positive(text: str) -> int:
    require(text.isdecimal() and int(text) > 0, "a whole number from 1 up")
    return int(text)


def share(text: str) -> float:
    require(0 <= float(text) <= 1, "a number from 0 to 1")
    return float(text)


def device(text: str) -> str:
    require(bool(re.fullmatch(r"cpu|cuda(:\d+)?", text)), "cpu, cuda or cuda:N")
    return text


def policy(text: str) -> dict[str, str]:
    options = [option.partition("=") for option in text.split(";")]
    require(all(equals for _, equals, _ in options), "options such as budget=25%")
    return {name.strip(): value.strip() for name, _, value in options}


def describe_setting(arguments: argparse.Namespace) -> str:
    if arguments.device == "cpu":
        name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        hardware = name[1] if name else platform.machine()
    else:
        import torch

        if torch.cuda.device_count() <= (torch.device(arguments.device).index or 0):
            sys.exit(f"PyTorch finds no device {arguments.device}")
        hardware = torch.cuda.get_device_name(arguments.device)
    return (
        f"{hardware}, {arguments.threads} threads, fp32, libtorch {version('torch')}. "
        f"Medians of {arguments.rounds} rounds, ± their median absolute deviation."
    )


def pytorch_rows(
    case: Case, worker: Worker, arguments: argparse.Namespace, note: Callable[[str], None]
) -> list[Row]:
    # Importing PyTorch takes seconds, which a run without it is spared.
    from peer import Peer

    peer = Peer(case.shape, arguments.device, arguments.threads)
    if not peer.matches(worker.plain_step["loss"], worker.plain_step["gradient_norm"]):
        sys.exit(f"{case.name}: the two sides disagree on the plain step, so their models differ")
    rows = peer.standard_rows()
    if not arguments.no_compile:
        try:
            rows.append(peer.compiled_row(arguments.compile_budget))
        except Exception as error:
            note(f"torch.compile did not run: {type(error).__name__}: {error}".splitlines()[0])
    return rows


def our_rows(
    case: Case, worker: Worker, arguments: argparse.Namespace, rivals: list[Row]
) -> list[Row]:
    if arguments.policy:
        rows = [worker.row("plain", {}, code="plain"), worker.row("every layer", {})]
        for options in arguments.policy:
            rows.append(worker.row(", ".join(map(" = ".join, options.items())), options))
        return rows
    if case.offload:
        return worker.offload_rows(arguments.device)
    rows = worker.standard_rows()
    floor = next(row.first for row in rows if row.variant == "every layer")
    # Without PyTorch, the budgets aim at our own variants of the same name.
    aims = [row for row in rivals or rows if row.variant in ("keep matmul", "every second layer")]
    return rows + [worker.budget_row(aim, floor) for aim in aims]


def time_rounds(rows: list[Row], rounds: int, progress: Callable[[str], None]) -> None:
    order = list(rows)
    for number in range(1, rounds + 1):
        progress(f"round {number} of {rounds}")
        # What ran just before a step changes its time, through the caches and the allocator.
        random.Random(number).shuffle(order)
        for row in order:
            fastest = min(sample.seconds for sample in [row.first, *row.samples])
            time.sleep(PAUSE_SECONDS)
            steps = math.ceil(SHORTEST_SAMPLE_SECONDS / fastest)
            row.samples.append(row.run(steps, number == rounds))


def measure(case: Case, arguments: argparse.Namespace) -> dict[str, object]:
    start = time.monotonic()

    def progress(stage: str) -> None:
        print(f"{case.name}, {time.monotonic() - start:.0f} s: {stage}", file=sys.stderr)

    progress("warming up")
    worker = Worker(arguments.worker, case.shape, arguments.device, arguments.threads)
    notes: list[str] = []
    alone = arguments.ours_only or case.offload
    rows = [] if alone else pytorch_rows(case, worker, arguments, notes.append)
    rows += our_rows(case, worker, arguments, rivals=rows)
    time_rounds(rows, arguments.rounds, progress)
    worker.close()
    return {
        "name": case.name,
        "description": case.description(),
        "dropout": case.dropout,
        "host_bound": case.host_bound,
        "rows": [row.record(worker.plain_step["resident_bytes"]) for row in rows],
        "notes": notes,
    }


def main() -> int:
    arguments = parse_arguments()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Silences PyTorch's profiler.
    arguments.output.mkdir(parents=True, exist_ok=True)
    cases: list[dict[str, object]] = []
    samples = {"setting": describe_setting(arguments), "cases": cases}
    for case in CASES:
        if not arguments.model or case.name in arguments.model:
            cases.append(measure(case, arguments))
            # Written after each model, so that a later failure loses nothing.
            (arguments.output / "samples.json").write_text(json.dumps(samples, indent=1))
    return subprocess.run([arguments.worker, "report", arguments.output]).returncode


if __name__ == "__main__":
    sys.exit(main())
