"""The variants of each side, warmed up."""

import itertools
from collections.abc import Callable

from rows import Row, Sample
from worker import Message, Worker

BUDGET_TRIES = 5


class Side:
    """Gives the first worker to the baseline alone, and the others to the variants in turn."""

    name: str

    def __init__(self, workers: list[Worker]) -> None:
        self.first = workers[0]
        self.others = itertools.cycle(workers[1:] or workers)

    def row(self, variant: str, request: Message, baseline: str = "plain") -> Row:
        worker = self.first if variant == baseline else next(self.others)
        return Row(self.name, variant, worker, request, baseline)


class PyTorch(Side):
    name = "PyTorch"

    def standard_rows(self) -> list[Row]:
        variants = ["plain", "every layer", "keep matmul", "every second layer"]
        rows = [self.row(variant, {"variant": variant}) for variant in variants]
        for row in rows:
            row.warm_up(peak=True)
        return rows

    def compiled_rows(self, budget: float, note: Callable[[str], None]) -> list[Row]:
        row = self.row(f"compile, budget {budget}", {"variant": "compile"})
        if error := row.worker.ask({"compile": budget}).get("error"):
            note(f"torch.compile did not run: {error}")
            return []
        row.warm_up(peak=True)
        return [row]


def step(options: dict[str, str], *, code: str = "on", grad: bool = True) -> Message:
    """A request to the Rust worker."""
    return {"code": code, "options": options, "grad": grad}


class Ours(Side):
    name = "tch-checkpoint"

    def warm_row(
        self,
        variant: str,
        options: dict[str, str],
        *,
        code: str = "on",
        grad: bool = True,
        baseline: str = "plain",
    ) -> Row:
        """A variant after its first step, which checks the replay or measures for a budget."""
        row = self.row(variant, step(options, code=code, grad=grad), baseline)
        row.warm_up()
        return row

    def basic_rows(self) -> list[Row]:
        return [self.warm_row("plain", {}, code="plain"), self.warm_row("every layer", {})]

    def selective_rows(self) -> list[Row]:
        return [
            self.warm_row("keep matmul", {"keep": "matmul"}),
            self.warm_row("every second layer", {"every": "2"}),
        ]

    def idle_rows(self) -> list[Row]:
        no_grad = "no grad, plain"
        return [
            self.warm_row("plain", {}, code="plain"),
            self.warm_row("switched off", {}, code="off"),
            self.warm_row(no_grad, {}, code="plain", grad=False, baseline=no_grad),
            self.warm_row("no grad, checkpointed", {}, grad=False, baseline=no_grad),
        ]

    def offload_rows(self, device: str) -> list[Row]:
        places = ["disk"] if device == "cpu" else ["disk", "host"]
        variants = {f"offload = {place}": {"offload": place} for place in places}
        variants = {"every layer": {}, **variants}
        return [self.warm_row(*variant, baseline="every layer") for variant in variants.items()]

    def budget_row(self, rival: Row, floor: Sample) -> Row:
        """A budget whose peak is just under `rival`'s. `floor` is a step that kept nothing."""
        variant, worker = f"budget at the peak of {rival.variant}", next(self.others)
        target, least = rival.latest.activation_peak, floor.held or 0
        budget = least + target - floor.activation_peak
        tried: list[tuple[int, Row]] = []
        for _ in range(BUDGET_TRIES):
            budget = max(budget, least)
            row = Row(self.name, variant, worker, step({"budget": f"{budget}B"}), budget=budget)
            row.warm_up()
            slack = target - row.warm_up().activation_peak
            tried.append((slack, row))
            if 0 <= slack <= 0.05 * target or (slack < 0 and budget == least):
                break
            budget += slack - target // 100
        return min(tried, key=lambda attempt: (attempt[0] < 0, abs(attempt[0])))[1]
