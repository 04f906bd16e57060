"""The vision transformer in PyTorch, with the operators of `bench/src/vit.rs`."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from models import Layer, merge_heads, split_heads

WIDTH, HEADS, SIDE, PATCH_SIDE, CLASSES = 1024, 16, 224, 16, 1000


class Block:
    def __init__(self) -> None:
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.query_key_value, self.output = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def __call__(self, hidden: Tensor) -> Tensor:
        hidden = hidden + self.attend(hidden)
        return hidden + self.down(functional.gelu(self.up(self.mlp_norm(hidden))))

    def attend(self, hidden: Tensor) -> Tensor:
        parts = self.query_key_value(self.attention_norm(hidden)).chunk(3, -1)
        query, key, value = (split_heads(part, HEADS) for part in parts)
        return self.output(merge_heads(functional.scaled_dot_product_attention(query, key, value)))


class Vit:
    def __init__(self, layers: int, batch: int) -> None:
        self.batch = batch
        self.patches = nn.Conv2d(3, WIDTH, PATCH_SIDE, PATCH_SIDE)
        self.positions = torch.zeros((SIDE // PATCH_SIDE) ** 2, WIDTH, requires_grad=True)
        self.blocks = [Block() for _ in range(layers)]
        self.last_norm, self.classifier = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, CLASSES)

    def loss(self, wrap: Callable[[Layer], Layer]) -> Tensor:
        device = self.positions.device
        hidden = self.patches(torch.randn(self.batch, 3, SIDE, SIDE, device=device))
        hidden = hidden.flatten(2, 3).transpose(1, 2).contiguous() + self.positions
        for block in self.blocks:
            hidden = wrap(block)(hidden)
        labels = torch.zeros(self.batch, dtype=torch.long, device=device)
        return functional.cross_entropy(self.classifier(self.last_norm(hidden).mean(1)), labels)
