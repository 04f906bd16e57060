"""The models that are measured."""

from dataclasses import dataclass
from typing import Any, Literal

Shape = dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    shape: Shape
    # Its time, with the warm-up.
    minutes: float
    dropout: bool = True
    host_bound: bool = False
    # What is compared. Only the trade of time for memory has a PyTorch side.
    topic: Literal["trade", "idle", "offload"] = "trade"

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


SMALL = stack("transformer", 24, 32, 4, 2, 16)
CASES = [
    Case("transformer", stack("transformer", 12, 256, 4, 8, 256), 5),
    Case("small-transformer", SMALL, 1.25, host_bound=True),
    # An idle site costs the same in every layer, so it shows most in the cheapest ones.
    Case("idle", SMALL, 1, host_bound=True, topic="idle"),
    Case("bert-base", stack("bert", 12, 768, 12, 2, 128), 4),
    Case("llama", stack("llama", 8, 512, 8, 2, 256), 3, dropout=False),
    Case("resnet-50", {"architecture": "resnet50", "batch": 4, "side": 224}, 4.5, dropout=False),
    Case("offload", stack("transformer", 48, 256, 4, 8, 256), 5, topic="offload"),
]
