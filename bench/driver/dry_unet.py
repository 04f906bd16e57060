"""The diffusion U-Net in PyTorch, with the operators of `bench/src/unet.rs`."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from models import merge_heads, split_heads

LEVELS, TIME_WIDTH, TEXT_WIDTH, HEADS = (320, 640, 1280, 1280), 1280, 768, 8

Stage = Callable[..., Tensor]


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)


def norm_conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), conv(inputs, outputs))


class Attention:
    def __init__(self, width: int, source: int) -> None:
        self.norm, self.output = nn.LayerNorm(width), nn.Linear(width, width)
        self.projections = [nn.Linear(inputs, width) for inputs in (width, source, source)]

    def __call__(self, tokens: Tensor, text: Tensor | None) -> Tensor:
        normed = self.norm(tokens)
        source = normed if text is None else text
        pairs = zip(self.projections, (normed, source, source), strict=True)
        query, key, value = (split_heads(project(states), HEADS) for project, states in pairs)
        context = functional.scaled_dot_product_attention(query, key, value)
        return tokens + self.output(merge_heads(context))


class Transformer:
    def __init__(self, width: int) -> None:
        self.norm, self.feed_norm = nn.GroupNorm(32, width), nn.LayerNorm(width)
        self.enter, self.leave = nn.Linear(width, width), nn.Linear(width, width)
        self.attentions = [Attention(width, source) for source in (width, TEXT_WIDTH)]
        self.up, self.down = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)

    def __call__(self, image: Tensor, text: Tensor) -> Tensor:
        tokens = self.enter(self.norm(image).flatten(2, 3).transpose(1, 2))
        tokens = self.attentions[0](tokens, None)
        tokens = self.attentions[1](tokens, text)
        values, gates = self.up(self.feed_norm(tokens)).chunk(2, -1)
        tokens = tokens + self.down(values * functional.gelu(gates))
        return image + self.leave(tokens).transpose(1, 2).reshape_as(image)


class Block:
    def __init__(self, inputs: int, outputs: int, attends: bool, unet: "Unet") -> None:
        self.first, self.second = norm_conv(inputs, outputs), norm_conv(outputs, outputs)
        self.project_time = nn.Linear(TIME_WIDTH, outputs)
        self.shortcut = conv(inputs, outputs, 1) if inputs != outputs else nn.Identity()
        self.transformer = Transformer(outputs) if attends else None
        self.time, self.text = unet.time, unet.text

    def __call__(self, *images: Tensor) -> Tensor:
        image = self.residual(torch.cat(images, 1) if len(images) > 1 else images[0])
        return self.transformer(image, self.text) if self.transformer else image

    def residual(self, image: Tensor) -> Tensor:
        hidden = self.first(image) + self.project_time(functional.silu(self.time))[..., None, None]
        return self.second(hidden) + self.shortcut(image)


class Unet:
    def __init__(self, batch: int) -> None:
        self.latents = torch.empty(batch, 4, 64, 64)
        self.time, self.text = torch.empty(batch, TIME_WIDTH), torch.empty(batch, 77, TEXT_WIDTH)
        self.first, self.last = conv(4, LEVELS[0]), norm_conv(LEVELS[0], 4)
        self.down: list[Stage] = []
        skipped, channels = [LEVELS[0]], LEVELS[0]
        for level, width in enumerate(LEVELS):
            for _ in range(2):
                self.down.append(Block(channels, width, level < 3, self))
                skipped.append(channels := width)
            if level < 3:
                self.down.append(conv(width, width, stride=2))
                skipped.append(width)
        # Each stage, with whether it takes a connection from the way down.
        self.up: list[tuple[Stage, bool]] = [
            (Block(channels, channels, attends, self), False) for attends in (True, False)
        ]
        for level, width in reversed(list(enumerate(LEVELS))):
            for _ in range(3):
                self.up.append((Block(channels + skipped.pop(), width, level < 3, self), True))
                channels = width
            if level > 0:
                enlarge = nn.Sequential(nn.Upsample(scale_factor=2), conv(width, width))
                self.up.append((enlarge, False))

    def loss(self, wrap: Callable[[Stage], Stage]) -> Tensor:
        skipped = [hidden := self.first(self.latents)]
        for stage in self.down:
            skipped.append(hidden := wrap(stage)(hidden))
        for stage, takes in self.up:
            hidden = wrap(stage)(hidden, skipped.pop()) if takes else wrap(stage)(hidden)
        return functional.mse_loss(self.last(hidden), self.latents)
