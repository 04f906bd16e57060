"""The benchmark's classifiers in PyTorch, with the operators and names of the Rust ones."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from cases import Shape

CLASSES = 10
DROPOUT = 0.1
VOCABULARY = 30_522

Layer = Callable[[Tensor], Tensor]


def split_heads(states: Tensor, heads: int) -> Tensor:
    return torch.unflatten(states, -1, (heads, -1)).transpose(1, 2)


def merge_heads(states: Tensor) -> Tensor:
    return states.transpose(1, 2).flatten(2, 3)


def attend(inputs: list[Tensor], heads: int, bias: Tensor | None) -> Tensor:
    query, key, value = (split_heads(states, heads) for states in inputs)
    scores = query @ key.transpose(-2, -1) / math.sqrt(query.shape[3])
    if bias is not None:
        scores += bias
    return merge_heads(functional.dropout(scores.softmax(-1), DROPOUT) @ value)


def group(**members: nn.Module) -> nn.ModuleDict:
    return nn.ModuleDict(members)


class TransformerBlock(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, self.heads = shape["width"], shape["heads"]
        self.input_norm = nn.LayerNorm(width)
        self.self_attention = group(
            query_key_value=nn.Linear(width, 3 * width), output=nn.Linear(width, width)
        )
        self.post_attention_norm = nn.LayerNorm(width)
        self.feed_forward = group(up=nn.Linear(width, 4 * width), down=nn.Linear(4 * width, width))

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = hidden + self.attend(self.input_norm(hidden))
        inner = functional.gelu(self.feed_forward["up"](self.post_attention_norm(hidden)))
        return hidden + functional.dropout(self.feed_forward["down"](inner), DROPOUT)

    def attend(self, normed: Tensor) -> Tensor:
        inputs = self.self_attention["query_key_value"](normed).chunk(3, -1)
        context = attend(inputs, self.heads, None)
        return functional.dropout(self.self_attention["output"](context), DROPOUT)


class BertEmbeddings(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.word_embeddings = nn.Embedding(VOCABULARY, width)
        self.position_embeddings = nn.Embedding(512, width)
        self.token_type_embeddings = nn.Embedding(2, width)
        self.LayerNorm = nn.LayerNorm(width, 1e-12)

    def forward(self, ids: Tensor) -> Tensor:
        words = self.word_embeddings(ids) + self.token_type_embeddings.weight[0]
        total = words + self.position_embeddings.weight[: ids.shape[1]]
        return functional.dropout(self.LayerNorm(total), DROPOUT)


class BertOutput(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.dense = nn.Linear(inputs, width)
        self.LayerNorm = nn.LayerNorm(width, 1e-12)

    def forward(self, result: Tensor, residual: Tensor) -> Tensor:
        return self.LayerNorm(functional.dropout(self.dense(result), DROPOUT) + residual)


class BertLayer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, self.heads = shape["width"], shape["heads"]
        self.projections = {name: nn.Linear(width, width) for name in ("query", "key", "value")}
        self.attention = nn.ModuleDict(
            {"self": nn.ModuleDict(self.projections), "output": BertOutput(width, width)}
        )
        self.intermediate = group(dense=nn.Linear(width, 4 * width))
        self.output = BertOutput(4 * width, width)
        self.bias = torch.zeros(shape["batch"], 1, 1, shape["length"])

    def forward(self, hidden: Tensor) -> Tensor:
        inputs = [projection(hidden) for projection in self.projections.values()]
        attended = self.attention["output"](attend(inputs, self.heads, self.bias), hidden)
        return self.output(functional.gelu(self.intermediate["dense"](attended)), attended)


def rms_norm(hidden: Tensor, weight: Tensor) -> Tensor:
    return hidden * (hidden.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


class LlamaBlock(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, self.heads = shape["width"], shape["heads"]
        inner, half = width * 11 // 4, width // self.heads // 2
        self.attention_weight = nn.Parameter(torch.ones(width))
        self.mlp_weight = nn.Parameter(torch.ones(width))
        self.query, self.key, self.value, self.output = (
            nn.Linear(width, width, bias=False) for _ in range(4)
        )
        self.gate, self.up = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.down = nn.Linear(inner, width, bias=False)
        frequencies = (torch.arange(float(half)) * (-math.log(1e4) / half)).exp()
        angles = torch.arange(float(shape["length"])).outer(frequencies).repeat(1, 2)
        self.cos, self.sin = angles.cos(), angles.sin()

    def rotate(self, states: Tensor) -> Tensor:
        first, second = states.chunk(2, -1)
        return states * self.cos + torch.cat([-second, first], -1) * self.sin

    def attend(self, normed: Tensor) -> Tensor:
        projections = (self.query, self.key, self.value)
        query, key, value = (split_heads(linear(normed), self.heads) for linear in projections)
        query, key = self.rotate(query), self.rotate(key)
        context = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.output(merge_heads(context))

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = hidden + self.attend(rms_norm(hidden, self.attention_weight))
        normed = rms_norm(hidden, self.mlp_weight)
        return hidden + self.down(functional.silu(self.gate(normed)) * self.up(normed))


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    pair = nn.Sequential()
    pair.add_module("conv", nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False))
    pair.add_module("norm", nn.BatchNorm2d(outputs))
    return pair


class ResnetStem(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = conv_norm(3, 64, 7, 2)

    def forward(self, images: Tensor) -> Tensor:
        return torch.max_pool2d(self.first(images).relu_(), 3, 2, 1)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, inner: int, stride: int) -> None:
        super().__init__()
        outputs = 4 * inner
        self.narrow = conv_norm(inputs, inner, 1, 1)
        self.spatial = conv_norm(inner, inner, 3, stride)
        self.widen = conv_norm(inner, outputs, 1, 1)
        self.shortcut = conv_norm(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.widen(self.spatial(self.narrow(features).relu_()).relu_())
        hidden += self.shortcut(features) if self.shortcut else features
        return hidden.relu_()


def resnet50_blocks() -> list[nn.Module]:
    blocks: list[nn.Module] = []
    channels = 64
    for stage, (inner, count) in enumerate([(64, 3), (128, 4), (256, 6), (512, 3)]):
        for index in range(count):
            blocks.append(Bottleneck(channels, inner, 2 if stage > 0 and index == 0 else 1))
            channels = 4 * inner
    return blocks


class Model(nn.Module):
    """A network with its one batch."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        torch.manual_seed(0)
        architecture, batch = shape["architecture"], shape["batch"]
        self.stem: nn.Module = nn.Identity()
        if architecture == "resnet50":
            self.input = torch.randn(batch, 3, shape["side"], shape["side"])
            self.stem, self.pooled, features = ResnetStem(), [2, 3], 2048
            self.layers = nn.ModuleList(resnet50_blocks())
        else:
            self.pooled, features = [1], shape["width"]
            if architecture == "bert":
                self.input = torch.randint(VOCABULARY, (batch, shape["length"]))
                self.stem = BertEmbeddings(features)
            else:
                self.input = torch.randn(batch, shape["length"], features)
            kinds = {"transformer": TransformerBlock, "bert": BertLayer, "llama": LlamaBlock}
            self.layers = nn.ModuleList(kinds[architecture](shape) for _ in range(shape["layers"]))
        self.classifier = nn.Linear(features, CLASSES)
        self.labels = torch.arange(batch) % CLASSES
        self.initialize()

    def initialize(self) -> None:
        torch.manual_seed(1)
        for name, parameter in sorted(self.named_parameters()):
            if parameter.dim() > 1:
                parameter.detach().normal_(0.0, 0.02)
            else:
                parameter.detach().fill_(name.endswith("weight"))

    def loss(self, layers: list[Layer]) -> Tensor:
        """The loss, with `layers` standing in for the model's own."""
        hidden = self.stem(self.input)
        for layer in layers:
            hidden = layer(hidden)
        logits = self.classifier(hidden.mean(self.pooled))
        return functional.cross_entropy(logits, self.labels)
