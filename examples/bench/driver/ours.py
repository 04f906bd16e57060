"""The tch-checkpoint side: a worker process that runs steps on request."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from cases import Row, Sample, Shape

BUDGET_TRIES = 5


class Worker:
    def __init__(self, program: Path, shape: Shape, device: str, threads: int) -> None:
        command = [str(program), "worker", json.dumps(shape), f"--threads={threads}"]
        if device != "cpu":
            command.append(f"--cuda={device.partition(':')[2] or 0}")
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        # The loss, gradient norm and resident bytes of the plain step.
        self.plain_step = self.reply()

    def close(self) -> None:
        self.process.communicate()

    def reply(self) -> dict[str, Any]:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            sys.exit(f"the Rust worker stopped with status {self.process.wait()}")
        return dict(json.loads(line))

    def row(
        self,
        variant: str,
        options: dict[str, str],
        *,
        code: str = "on",
        grad: bool = True,
        baseline: str = "plain",
    ) -> Row:
        """A variant after its first step, which checks the replay or measures for a budget."""

        def run(steps: int, check: bool) -> Sample:
            request = {"code": code, "options": options, "grad": grad}
            request |= {"steps": steps, "check": check}
            print(json.dumps(request), file=self.process.stdin, flush=True)
            return Sample(**self.reply())

        return Row("tch-checkpoint", variant, run, baseline, first=run(1, False))

    def standard_rows(self) -> list[Row]:
        no_grad = "no grad, plain"
        return [
            self.row("plain", {}, code="plain"),
            self.row("switched off", {}, code="off"),
            self.row(no_grad, {}, code="plain", grad=False, baseline=no_grad),
            self.row("no grad, checkpointed", {}, grad=False, baseline=no_grad),
            self.row("every layer", {}),
            self.row("every second layer", {"every": "2"}),
            self.row("keep matmul", {"keep": "matmul"}),
        ]

    def offload_rows(self, device: str) -> list[Row]:
        places = ["disk"] if device == "cpu" else ["disk", "host"]
        variants = {f"offload = {place}": {"offload": place} for place in places}
        variants = {"every layer": {}, **variants}
        return [self.row(*variant, baseline="every layer") for variant in variants.items()]

    def budget_row(self, rival: Row, floor: Sample) -> Row:
        """A budget whose peak is just under `rival`'s. `floor` is a step that kept nothing."""
        target, least = rival.first.activation_peak, floor.held or 0
        budget = least + target - floor.activation_peak
        tried: list[tuple[int, Row]] = []
        for _ in range(BUDGET_TRIES):
            budget = max(budget, least)
            row = self.row(f"budget at the peak of {rival.variant}", {"budget": f"{budget}B"})
            row.budget = budget
            slack = target - row.run(1, False).activation_peak
            tried.append((slack, row))
            if 0 <= slack <= 0.02 * target or (slack < 0 and budget == least):
                break
            budget += slack - target // 200
        return min(tried, key=lambda attempt: (attempt[0] < 0, abs(attempt[0])))[1]
