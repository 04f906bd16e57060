"""The models that are measured, and the record that is kept of each variant."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Shape = dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    shape: Shape
    dropout: bool = True
    host_bound: bool = False
    # Compares offloading with full checkpointing, and has no PyTorch side.
    offload: bool = False

    def description(self) -> str:
        return ", ".join(f"{key} {size}" for key, size in list(self.shape.items())[1:])


def stack(architecture: str, layers: int, width: int, heads: int, batch: int, length: int) -> Shape:
    return {
        "architecture": architecture,
        "layers": layers,
        "width": width,
        "heads": heads,
        "batch": batch,
        "length": length,
    }


CASES = [
    Case("transformer", stack("transformer", 12, 256, 4, 8, 256)),
    Case("small-transformer", stack("transformer", 24, 32, 4, 2, 16), host_bound=True),
    Case("bert-base", stack("bert", 12, 768, 12, 2, 256)),
    Case("llama", stack("llama", 8, 512, 8, 2, 256), dropout=False),
    Case("resnet-50", {"architecture": "resnet50", "batch": 4, "side": 224}, dropout=False),
    Case("offload", stack("transformer", 48, 256, 4, 8, 256), offload=True),
]


@dataclass
class Sample:
    """What some consecutive steps of one variant took."""

    seconds: float
    activation_peak: int = 0
    held: int | None = None
    identical: bool | None = None


@dataclass
class Row:
    """One way to run a model's step, on one side."""

    side: str
    variant: str
    # Runs so many steps, and compares the last with the plain run if asked to.
    run: Callable[[int, bool], Sample]
    baseline: str
    # An untimed step from the warm-up.
    first: Sample
    budget: int | None = None
    samples: list[Sample] = field(default_factory=list)

    def record(self, resident_bytes: int) -> dict[str, object]:
        # Measuring PyTorch's peak slows it down, so its timed steps have none.
        peak = max(sample.activation_peak for sample in self.samples) or self.first.activation_peak
        held = [sample.held for sample in self.samples if sample.held is not None]
        return {
            "side": self.side,
            "variant": self.variant,
            "baseline": self.baseline,
            "seconds": [sample.seconds for sample in self.samples],
            "activation_peak": peak,
            "total_peak": peak + resident_bytes,
            "held": max(held, default=None),
            "budget": self.budget,
            "identical": self.samples[-1].identical,
        }
