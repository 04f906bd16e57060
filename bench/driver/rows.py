"""The record that is kept of each variant."""

import statistics
from dataclasses import dataclass, field

from worker import Message, Worker


@dataclass
class Sample:
    """What one step took."""

    seconds: float
    activation_peak: int = 0
    held: int | None = None
    planning_seconds: float = 0.0
    identical: bool | None = None


@dataclass(eq=False)
class Row:
    """One way to run a model's step, on one side."""

    side: str
    variant: str
    worker: Worker
    request: Message
    baseline: str = "plain"
    budget: int | None = None
    warm_ups: list[Sample] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    # For each sample, the time of the baseline's step that ran beside it.
    baseline_seconds: list[float] = field(default_factory=list)

    def warm_up(self, **extras: bool) -> Sample:
        self.warm_ups.append(Sample(**self.worker.ask(self.request | extras)))
        return self.warm_ups[-1]

    @property
    def latest(self) -> Sample:
        return (self.samples or self.warm_ups)[-1]

    def planning_share(self) -> float:
        """Of all its steps' time. One plan's time is a median, because a pause may fall into it."""
        steps = self.warm_ups + self.samples
        plans = [step.planning_seconds for step in steps if step.planning_seconds]
        planning = len(plans) * statistics.median(plans) if plans else 0.0
        return planning / sum(step.seconds for step in steps)

    def record(self, resident_bytes: int) -> dict[str, object]:
        # Measuring PyTorch's peak slows it down, so its timed steps have none.
        peak = max(sample.activation_peak for sample in self.samples)
        peak = peak or self.warm_ups[-1].activation_peak
        held = [sample.held for sample in self.samples if sample.held is not None]
        return {
            "side": self.side,
            "variant": self.variant,
            "baseline": self.baseline,
            "seconds": [sample.seconds for sample in self.samples],
            "baseline_seconds": self.baseline_seconds,
            "activation_peak": peak,
            "total_peak": peak + resident_bytes,
            "held": max(held, default=None),
            "budget": self.budget,
            "planning_share": self.planning_share() if self.budget else None,
            "identical": self.samples[0].identical,
        }
