"""Times tch-checkpoint and PyTorch on the same models, turn by turn. See docs/benchmark.md."""

import argparse
import itertools
import json
import math
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path

import dry_cuda
from cases import CASES, Case
from rows import Row
from timing import time_round
from variants import Ours, PyTorch
from worker import Worker

LEAST_ROUNDS = 3
# Where steps take turns: one for the plain step, and two for variants.
WORKERS_OF_A_SIDE = 3


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cargo xtask bench", description=__doc__)
    add = parser.add_argument
    add("--worker", type=Path, required=True, help="the Rust program, which xtask passes")
    add("--output", type=Path, required=True, help="the folder for the results")
    add("--model", action="append", choices=[case.name for case in CASES], help="only this one")
    add("--rounds", type=positive, help="timed steps of each variant (default: as many as fit)")
    add("--device", type=device, default="cpu", help="cpu (default), cuda, cuda:N or dry")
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
    if dry_cuda.is_present():
        return (
            f"Dry CUDA, libtorch {version('torch')}. No kernel ran: no value was compared, "
            "the times are the host's alone, and no target is judged."
        )
    return (
        f"{hardware}, {arguments.threads} threads, fp32, libtorch {version('torch')}. "
        "Medians, ± their median absolute deviation."
    )


def rust_command(case: Case, arguments: argparse.Namespace) -> list[str]:
    command = [str(arguments.worker), "worker", json.dumps(case.shape)]
    if arguments.device != "cpu":
        command.append(f"--cuda={arguments.device.partition(':')[2] or 0}")
    return [*command, f"--threads={arguments.threads}"]


def pytorch_command(case: Case, arguments: argparse.Namespace) -> list[str]:
    script = str(Path(__file__).with_name("peer.py"))
    return [
        sys.executable,
        script,
        json.dumps(case.shape),
        arguments.device,
        str(arguments.threads),
    ]


def pytorch_rows(
    peer: PyTorch, ours: Ours, arguments: argparse.Namespace, note: Callable[[str], None]
) -> list[Row]:
    for figure, theirs in peer.first.plain_step.items():
        if not math.isclose(theirs, ours.first.plain_step[figure], rel_tol=1e-4):
            sys.exit(f"the two sides disagree on the plain step's {figure}, so their models differ")
    rows = peer.standard_rows()
    return (
        rows if arguments.no_compile else rows + peer.compiled_rows(arguments.compile_budget, note)
    )


def our_rows(case: Case, ours: Ours, arguments: argparse.Namespace, rivals: list[Row]) -> list[Row]:
    if case.topic == "idle" and not arguments.policy:
        return ours.idle_rows()
    if case.topic == "offload" and not arguments.policy:
        return ours.offload_rows(arguments.device)
    _, every_layer = rows = ours.basic_rows()
    if arguments.policy:
        named = {", ".join(map(" = ".join, one.items())): one for one in arguments.policy}
        return rows + [ours.warm_row(*variant) for variant in named.items()]
    rows += ours.selective_rows()
    # Without PyTorch, the budgets aim at our own variants of the same name.
    aims = [row for row in rivals or rows if row.variant in ("keep matmul", "every second layer")]
    return rows + [ours.budget_row(aim, every_layer.latest) for aim in aims]


def measure(case: Case, arguments: argparse.Namespace) -> dict[str, object]:
    start = time.monotonic()
    # A device, and the thread that offloads, would work on while their process is paused.
    offloads = case.topic == "offload" or any("offload" in one for one in arguments.policy or [])
    sliced = arguments.device == "cpu" and not (offloads or case.host_bound)
    notes: list[str] = []
    rows: list[Row] = []

    def progress(stage: str) -> None:
        print(f"{case.name}, {time.monotonic() - start:.0f} s: {stage}", file=sys.stderr)

    with ExitStack() as stack:

        def workers(command: list[str]) -> list[Worker]:
            count = WORKERS_OF_A_SIDE if sliced else 1
            return [stack.enter_context(closing(Worker(command))) for _ in range(count)]

        progress("warming up")
        ours = Ours(workers(rust_command(case, arguments)))
        if case.topic == "trade" and not arguments.ours_only:
            peer = PyTorch(workers(pytorch_command(case, arguments)))
            rows += pytorch_rows(peer, ours, arguments, notes.append)
        rows += our_rows(case, ours, arguments, rivals=rows)
        progress("timing")
        for rounds in round_numbers(arguments.rounds, deadline=start + 60 * case.minutes):
            time_round(rows, sliced=sliced, check=rounds == 1 and not dry_cuda.is_present())
    progress(f"{rounds} rounds done")
    return {
        "name": case.name,
        "description": f"{case.description()}; {rounds} rounds",
        "dropout": case.dropout,
        "host_bound": case.host_bound,
        "rows": [row.record(ours.first.plain_step["resident_bytes"]) for row in rows],
        "notes": notes,
    }


def round_numbers(count: int | None, deadline: float) -> Iterator[int]:
    """From 1 to `count`, or else for as long as another round fits before the deadline."""
    start = time.monotonic()
    for number in itertools.count(1):
        yield number
        now = time.monotonic()
        is_late = number >= LEAST_ROUNDS and now + (now - start) / number > deadline
        if number == count or (count is None and is_late):
            return


def main() -> int:
    arguments = parse_arguments()
    arguments.output.mkdir(parents=True, exist_ok=True)
    cases: list[dict[str, object]] = []
    samples = {"setting": describe_setting(arguments), "dry": dry_cuda.is_present(), "cases": cases}
    names = arguments.model or [case.name for case in CASES if case.topic != "offload"]
    for case in CASES:
        if case.name in names:
            cases.append(measure(case, arguments))
            # Written after each model, so that a later failure loses nothing.
            (arguments.output / "samples.json").write_text(json.dumps(samples, indent=1))
    return subprocess.run([arguments.worker, "report", arguments.output]).returncode


if __name__ == "__main__":
    sys.exit(main())
