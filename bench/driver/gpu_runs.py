"""The whole runs of the check for GPUs. Each prints a Markdown table, and fails if a run does."""

import argparse
import random
import statistics
import subprocess
import sys
from pathlib import Path

import dry_cuda
import runs
from worker import Message

GIB = 1 << 30
# The run below fits this with every layer checkpointed, and does not fit it plain.
SMALL_CARD_GIB = 14
STEPS, LONGEST = 8, 16_384
# Llama-8B's weights, gradients and optimiser take 60 GiB, and this many tokens 7 more.
TIMED_TOKENS, TIMED_STEPS, WARM_UP_STEPS = 4096, 10, 4
LEAST_TIMED_GIB = 72


def card_bytes() -> int:
    """Another process asks, since this one forks later and so must not have used CUDA."""
    script = "import torch; print(torch.cuda.mem_get_info()[1])"
    return int(subprocess.check_output([sys.executable, "-c", script]))


def row(name: str, outcome: Message, warm_up: int, result: str) -> str:
    if outcome["error"]:
        return f"| {name} | | | FAILED: {outcome['error']} |"
    seconds = statistics.median(step["seconds"] for step in outcome["steps"][warm_up:])
    return f"| {name} | {outcome['peak'] / GIB:.1f} | {seconds:.3f} | {result} |"


def auto_on_a_small_card(worker: Path) -> bool:
    """Llama-1B with changing lengths and accumulation must give the same losses."""
    lengths = random.Random(0)
    steps = [[lengths.randint(LONGEST // 8, LONGEST) for _ in range(2)] for _ in range(STEPS)]
    run = runs.steady(runs.llama("1b", "full"), 0, 0, None)
    run |= {"steps": steps, "evaluated": LONGEST // 2, "is_deterministic": True}
    fraction = f"per_process_memory_fraction:{min(1, SMALL_CARD_GIB * GIB / card_bytes()):.4f}"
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
        losses = [step["loss"] for step in outcome["steps"]]
        expected = expected or losses
        result = "identical losses" if losses == expected else f"FAILED: the losses are {losses}"
        passed = passed and losses == expected and not outcome["error"]
        print(row(name, outcome, 1, "no values" if dry_cuda.is_present() else result), flush=True)
    return passed


def time_llama(worker: Path) -> bool:
    """Llama-8B's step with AdamW and the plain loss, beside PyTorch's."""
    if card_bytes() < LEAST_TIMED_GIB * GIB:
        print(f"| Llama-8B | | | left out, as it needs {LEAST_TIMED_GIB} GiB |")
        return True
    import run_peer

    run = runs.steady(runs.llama("8b", "full", None), TIMED_TOKENS, TIMED_STEPS, None)
    outcomes = {
        "PyTorch, every layer, fused AdamW": run_peer.train(["every layer"], run),
        "every layer": runs.train(worker, run),
        "auto": runs.train(worker, run | {"options": {"peak": "auto"}}),
    }
    for name, outcome in outcomes.items():
        print(row(name, outcome, WARM_UP_STEPS, "ran"))
    return not any(outcome["error"] for outcome in outcomes.values())


def main() -> int:
    parts = {"auto": auto_on_a_small_card, "llama": time_llama}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--worker", type=Path, required=True)
    arguments = parser.parse_args()
    print("| run | peak, GiB | median step, s | result |\n| --- | ---: | ---: | --- |")
    return 0 if parts[arguments.part](arguments.worker) else 1


if __name__ == "__main__":
    sys.exit(main())
