"""Times Llama-3-8B's step on a GPU beside PyTorch's, and prints a Markdown table.

PyTorch runs each of its usual settings. We then get that setting's peak as our `peak`, so the
two sides are compared in the same memory.
"""

import argparse
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import run_peer
import runs
from worker import Message

GIB = 1 << 30
# The largest run below peaks at about 50 GiB with its weights.
LEAST_CARD_GIB = 60
# A site's first step is checked in full, and its second still pins memory.
WARM_UP_STEPS = 2


@dataclass(frozen=True)
class Rival:
    """One of PyTorch's settings. Its last layers may keep their products too."""

    settings: tuple[str, ...]
    last_layers: int = 0

    def name(self) -> str:
        last = f", and matmul in the last {self.last_layers} layers" if self.last_layers else ""
        return f"PyTorch: {', '.join(self.settings)}{last}"


@dataclass(frozen=True)
class Case:
    tokens: int
    timed_steps: int
    # We run at the peak of each of these.
    rivals: tuple[Rival, ...]


KEEP_ATTENTION = ("keep attention",)
# On 8K tokens, this is the fastest that `dry_offload.py` finds at the peak of every layer.
MIXED = Rival(KEEP_ATTENTION, last_layers=14)
CASES = {
    "8k": Case(8192, 5, (Rival(KEEP_ATTENTION), MIXED, Rival(("keep matmul and attention",)))),
    "32k": Case(32_768, 2, (Rival(KEEP_ATTENTION),)),
}


def added_bytes(outcome: Message) -> int:
    """What the steps added to the weights, which is what a `peak` bounds."""
    return int(outcome["peak"] - outcome["model_bytes"])


def print_row(name: str, outcome: Message) -> bool:
    if outcome["error"]:
        print(f"| {name} | | | FAILED: {outcome['error']} |", flush=True)
        return False
    seconds = [step["seconds"] for step in outcome["steps"][WARM_UP_STEPS:]]
    times = f"{statistics.median(seconds):.3f} ({min(seconds):.3f} to {max(seconds):.3f})"
    # A `peak` that is not met only warns.
    warnings = dict.fromkeys(outcome.get("warnings", []))
    result = "; ".join(f"FAILED: {warning}" for warning in warnings) or "ran"
    print(f"| {name} | {added_bytes(outcome) / GIB:.1f} | {times} | {result} |", flush=True)
    return not warnings


def time_case(case: Case, worker: Path, with_compile: bool) -> bool:
    run = runs.steady(runs.llama("8b", "full"), case.tokens, WARM_UP_STEPS + case.timed_steps, None)
    run |= {"skips_optimiser": True}
    passed = []

    def time_pytorch(rival: Rival) -> Message:
        model = run["model"] | {"last_layers": [["keep matmul and attention"]] * rival.last_layers}
        outcome = run_peer.train([*rival.settings, "chunked loss"], run | {"model": model})
        passed.append(print_row(rival.name(), outcome))
        return outcome

    def time_ours(name: str, options: dict[str, str]) -> None:
        passed.append(print_row(name, runs.train(worker, run | {"options": options})))

    time_pytorch(Rival(("every layer",)))
    time_ours("every layer", {})
    for rival in case.rivals:
        theirs = time_pytorch(rival)
        if not theirs["error"]:
            peak = f"{added_bytes(theirs)}B"
            time_ours("that `peak`", {"peak": peak, "offload": "none"})
            time_ours("that `peak`, with host offload", {"peak": peak, "offload": "host"})
    if with_compile:
        time_pytorch(Rival((*KEEP_ATTENTION, "compile")))
    return all(passed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--worker", type=Path, required=True)
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    arguments = parser.parse_args()
    if runs.card_bytes() < LEAST_CARD_GIB * GIB:
        print(f"Left out, as it needs {LEAST_CARD_GIB} GiB.")
        return 0
    print("| run | peak beyond the weights, GiB | median step (range), s | result |")
    print("| --- | ---: | ---: | --- |")
    return 0 if time_case(CASES[arguments.case], arguments.worker, not arguments.no_compile) else 1


if __name__ == "__main__":
    sys.exit(main())
