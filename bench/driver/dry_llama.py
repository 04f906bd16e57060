"""The Llamas in PyTorch, with the operators of `bench/src/llama`."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from models import Layer, merge_heads, split_heads

VOCABULARY, RANK, SHARED_HEADS = 128_256, 16, 8
# A chunk of so many rows takes 3 GiB, which is less than the gradients that set the step's peak.
LOSS_ROWS = 2048
# The width, the width inside the feed-forward network, and the width of a head.
SIZES = {"1b": (2048, 8192, 64), "8b": (4096, 14_336, 128)}

# Makes one of the pretrained weights, of the given shape.
Pretrained = Callable[..., Tensor]


def tensor(*shape: int, is_trained: bool, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    weight = torch.empty(shape, dtype=dtype).normal_(0.0, 0.02)
    return weight.requires_grad_(is_trained)


def linear(inputs: int, outputs: int, pretrained: Pretrained) -> Layer:
    weight = pretrained(outputs, inputs)
    product = functional.linear
    if weight.requires_grad:
        return partial(product, weight=weight)
    narrow, widen = tensor(RANK, inputs, is_trained=True), tensor(outputs, RANK, is_trained=True)
    return lambda states: product(states, weight) + product(product(states, narrow), widen) * 2.0


def rms_norm(hidden: Tensor, weight: Tensor) -> Tensor:
    wide = hidden.float()
    scale = (wide.square().mean(-1, keepdim=True) + 1e-5).rsqrt()
    return weight * (wide * scale).to(hidden.dtype)


class Block:
    def __init__(self, pretrained: Pretrained, size: str, cos_sin: list[Tensor]) -> None:
        width, inner, self.head_width = SIZES[size]
        shared_width = SHARED_HEADS * self.head_width
        self.norms = [pretrained(width) for _ in range(2)]
        widths = (width, shared_width, shared_width, width, inner, inner)
        linears = (linear(width, outputs, pretrained) for outputs in widths)
        self.query, self.key, self.value, self.output, self.gate, self.up = linears
        self.down = linear(inner, width, pretrained)
        self.cos, self.sin = cos_sin

    def __call__(self, hidden: Tensor) -> Tensor:
        return self.feed_forward(self.attend(hidden))

    def attend(self, hidden: Tensor) -> Tensor:
        normed = rms_norm(hidden, self.norms[0])

        def heads(project: Layer) -> Tensor:
            states = project(normed)
            return split_heads(states, states.shape[2] // self.head_width)

        query, key = self.rotate(heads(self.query)), self.rotate(heads(self.key))
        context = functional.scaled_dot_product_attention(
            query, key, heads(self.value), is_causal=True, enable_gqa=True
        )
        return hidden + self.output(merge_heads(context))

    def feed_forward(self, hidden: Tensor) -> Tensor:
        normed = rms_norm(hidden, self.norms[1])
        return hidden + self.down(functional.silu(self.gate(normed)) * self.up(normed))

    def rotate(self, states: Tensor) -> Tensor:
        first, second = states.chunk(2, -1)
        return states * self.cos + torch.cat([-second, first], -1) * self.sin


class Llama:
    def __init__(
        self, tuning: str, length: int, size: str, layers: int, dtype: torch.dtype
    ) -> None:
        width, _, head_width = SIZES[size]
        pretrained = partial(tensor, is_trained=tuning == "full", dtype=dtype)
        cos_sin = [tensor(length, head_width, is_trained=False) for _ in range(2)]
        self.ids = torch.randint(VOCABULARY, (1, length))
        self.blocks = [Block(pretrained, size, cos_sin) for _ in range(layers)]
        self.embeddings = pretrained(VOCABULARY, width)
        self.last_norm = pretrained(width)
        is_tied = size == "1b"
        self.head = self.embeddings if is_tied else pretrained(VOCABULARY, width)

    def loss(self, wraps: list[Callable[[Layer], Layer]], is_chunked: bool) -> Tensor:
        hidden = functional.embedding(self.ids, self.embeddings)
        for wrap, block in zip(wraps, self.blocks, strict=True):
            hidden = wrap(block)(hidden)
        hidden, labels = rms_norm(hidden, self.last_norm).flatten(0, 1), self.ids.view(-1)
        if is_chunked:
            return chunked_loss(hidden, self.head, labels)
        return functional.cross_entropy(functional.linear(hidden, self.head).float(), labels)


def chunked_loss(hidden: Tensor, head: Tensor, labels: Tensor) -> Tensor:
    """PyTorch's own chunked loss. A release from before that gets a checkpoint for each chunk."""
    if hasattr(functional, "linear_cross_entropy"):
        options = torch.nn.LinearCrossEntropyOptions()
        return functional.linear_cross_entropy(hidden, head, labels, options=options)

    def summed(rows: Tensor, labels: Tensor) -> Tensor:
        logits = functional.linear(rows, head).float()
        return functional.cross_entropy(logits, labels, reduction="sum")

    chunks = zip(hidden.split(LOSS_ROWS), labels.split(LOSS_ROWS), strict=True)
    sums = [checkpoint(summed, *chunk, use_reentrant=False) for chunk in chunks]
    return torch.stack(sums).sum() / len(labels)
