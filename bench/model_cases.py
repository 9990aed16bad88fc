"""Models that opweld knows only by import, at their published sizes and with random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Case:
    make: Callable[[], nn.Module]
    #: The inputs for a batch size.
    inputs: Callable[[int], list[Tensor]]
    large_batch: int


class First(nn.Module):
    """A model of transformers, with its inputs by position and only its first output."""

    def __init__(self, model: nn.Module, *names: str, **fixed: Any) -> None:
        super().__init__()
        self.model, self.names, self.fixed = model, names, fixed

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.fixed)[0]


def images(batch: int, side: int, channels: int = 3) -> Tensor:
    return torch.randn(batch, channels, side, side)


def tokens(batch: int, count: int) -> Tensor:
    return torch.randint(30000, (batch, count))


def whisper() -> nn.Module:
    sizes = {"d_model": 768, "encoder_layers": 12, "encoder_ffn_dim": 3072}
    config = transformers.WhisperConfig(encoder_attention_heads=12, **sizes)
    return First(
        transformers.models.whisper.modeling_whisper.WhisperEncoder(config), "input_features"
    )


def qwen3() -> nn.Module:
    sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28}
    heads = {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128}
    config = transformers.Qwen3Config(tie_word_embeddings=True, **sizes, **heads)
    return First(transformers.Qwen3ForCausalLM(config), "input_ids", use_cache=False)


def t5() -> nn.Module:
    config = transformers.T5Config(d_model=768, d_ff=3072, num_layers=12, num_heads=12)
    return First(transformers.T5EncoderModel(config), "input_ids")


def with_statistics(model: nn.Module) -> nn.Module:
    """With the batch norms as they start, the activations would fade to less than fp16 holds."""
    for norm in model.eval().modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.train().momentum = 1
            # Most values then lie where SiLU is straight, so the layers do not magnify an error.
            nn.init.constant_(norm.bias, 2)
    model(images(8, 224))
    return model


def efficientnet() -> nn.Module:
    import torchvision

    return with_statistics(torchvision.models.efficientnet_b0())


def conv(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    filters = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(filters, nn.BatchNorm2d(outputs), nn.SiLU())


class CrossStage(nn.Module):
    """Half of the channels go through bottlenecks, and every stage's result is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int, adds: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.adds, self.first = adds, conv(inputs, outputs)
        self.stages = nn.ModuleList(
            nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(depth)
        )
        self.last = conv((2 + depth) * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for stage in self.stages:
            parts.append(stage(parts[-1]) + parts[-1] if self.adds else stage(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Yolo(nn.Module):
    """After YOLOv8-s: a backbone, a pyramid in both directions, and boxes as distributions."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = conv(3, 32, 3, 2)
        self.backbone = nn.ModuleList(
            nn.Sequential(conv(width // 2, width, 3, 2), CrossStage(width, width, depth, True))
            for width, depth in [(64, 1), (128, 2), (256, 2), (512, 1)]
        )
        self.squeeze, self.mix = conv(512, 256), conv(1024, 512)
        widths = [(768, 256), (384, 128), (384, 256), (768, 512)]
        self.pyramid = nn.ModuleList(CrossStage(*each, 1, False) for each in widths)
        self.down = nn.ModuleList(conv(width, width, 3, 2) for width in (128, 256))
        self.boxes, self.classes = (
            nn.ModuleList(
                nn.Sequential(conv(width, inner, 3), conv(inner, inner, 3), nn.Conv2d(inner, n, 1))
                for width in (128, 256, 512)
            )
            for inner, n in [(64, 64), (128, 80)]
        )
        self.register_buffer("bins", torch.arange(16.0).reshape(16, 1))

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.stem(x)]
        for stage in self.backbone:
            levels.append(stage(levels[-1]))
        pools = [self.squeeze(levels[4])]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        top = self.mix(torch.cat(pools, 1))
        middle = self.pyramid[0](torch.cat([functional.interpolate(top, None, 2), levels[3]], 1))
        ends = [self.pyramid[1](torch.cat([functional.interpolate(middle, None, 2), levels[2]], 1))]
        for down, stage, other in zip(self.down, self.pyramid[2:], [middle, top], strict=True):
            ends.append(stage(torch.cat([down(ends[-1]), other], 1)))
        boxes, classes = (
            torch.cat([head(end).flatten(2) for head, end in zip(heads, ends, strict=True)], 2)
            for heads in (self.boxes, self.classes)
        )
        sides = (boxes.unflatten(1, (4, 16)).softmax(2) * self.bins).sum(2)
        return torch.cat([sides, classes.sigmoid()], 1)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, outputs, 3, 1, 1))
            for width in (inputs, outputs)
        )
        self.time = nn.Linear(1280, outputs)
        self.skip = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        shift = self.time(functional.silu(time))[..., None, None]
        return self.second(self.first(x) + shift) + self.skip(x)


class Attention(nn.Module):
    def __init__(self, width: int, other: int) -> None:
        super().__init__()
        self.norm, self.out = nn.LayerNorm(width), nn.Linear(width, width)
        self.q, self.k, self.v = (nn.Linear(n, width, bias=False) for n in (width, other, other))

    def forward(self, x: Tensor, other: Tensor | None = None) -> Tensor:
        normed = self.norm(x)
        other = normed if other is None else other
        parts = (self.q(normed), self.k(other), self.v(other))
        heads = (part.unflatten(2, (8, -1)).transpose(1, 2) for part in parts)
        return x + self.out(
            functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        )


class Transformer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter = nn.Sequential(nn.GroupNorm(32, width), nn.Conv2d(width, width, 1))
        self.own, self.cross = Attention(width, width), Attention(width, 768)
        self.up = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 8 * width))
        self.down, self.leave = nn.Linear(4 * width, width), nn.Conv2d(width, width, 1)

    def forward(self, image: Tensor, text: Tensor) -> Tensor:
        x = self.cross(self.own(self.enter(image).flatten(2).transpose(1, 2)), text)
        values, gates = self.up(x).chunk(2, -1)
        x = x + self.down(values * functional.gelu(gates))
        return image + self.leave(x.transpose(1, 2).reshape(image.shape))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, attends: bool) -> None:
        super().__init__()
        self.residual = Residual(inputs, outputs)
        self.transformer = Transformer(outputs) if attends else None

    def forward(self, x: Tensor, time: Tensor, text: Tensor) -> Tensor:
        x = self.residual(x, time)
        return self.transformer(x, text) if self.transformer else x


class UNet(nn.Module):
    """The layers and sizes of Stable Diffusion 1.5's."""

    def __init__(self) -> None:
        super().__init__()
        self.time = nn.Sequential(nn.Linear(320, 1280), nn.SiLU(), nn.Linear(1280, 1280))
        self.first = nn.Conv2d(4, 320, 3, 1, 1)
        self.down, self.up, widths = nn.ModuleList(), nn.ModuleList(), [320]
        levels = list(enumerate([320, 640, 1280, 1280]))
        for level, width in levels:
            self.down += [Block(widths[-1], width, level < 3), Block(width, width, level < 3)]
            self.down += [nn.Conv2d(width, width, 3, 2, 1)] if level < 3 else []
            widths += [width] * (3 if level < 3 else 2)
        self.middle = nn.ModuleList([Block(1280, 1280, True), Block(1280, 1280, False)])
        current = 1280
        for level, width in reversed(levels):
            for _ in range(3):
                self.up.append(Block(current + widths.pop(), width, level < 3))
                current = width
            self.up += [nn.Conv2d(width, width, 3, 1, 1)] if level > 0 else []
        self.last = nn.Sequential(nn.GroupNorm(32, 320), nn.SiLU(), nn.Conv2d(320, 4, 3, 1, 1))

    def forward(self, latents: Tensor, time: Tensor, text: Tensor) -> Tensor:
        time, skips = self.time(time), [self.first(latents)]
        for layer in self.down:
            skips.append(
                layer(skips[-1], time, text) if isinstance(layer, Block) else layer(skips[-1])
            )
        x = self.middle[1](self.middle[0](skips[-1], time, text), time, text)
        for layer in self.up:
            if isinstance(layer, Block):
                x = layer(torch.cat([x, skips.pop()], 1), time, text)
            else:
                x = layer(functional.interpolate(x, None, 2))
        return self.last(x)


CASES = {
    "Whisper-small's encoder": Case(whisper, lambda n: [torch.randn(n, 80, 3000)], 8),
    "DINOv2-base": Case(
        lambda: First(transformers.Dinov2Model(transformers.Dinov2Config()), "pixel_values"),
        lambda n: [images(n, 224)],
        32,
    ),
    "Qwen3-0.6B": Case(qwen3, lambda n: [tokens(n, 256)], 16),
    "T5-base's encoder": Case(t5, lambda n: [tokens(n, 256)], 32),
    "CLIP ViT-B/32": Case(
        lambda: First(
            transformers.CLIPModel(transformers.CLIPConfig()), "input_ids", "pixel_values"
        ),
        lambda n: [tokens(n, 77), images(n, 224)],
        64,
    ),
    "EfficientNet-B0": Case(efficientnet, lambda n: [images(n, 224)], 64),
    "YOLO-style detector": Case(lambda: with_statistics(Yolo()), lambda n: [images(n, 640)], 16),
    "Stable Diffusion UNet": Case(
        UNet, lambda n: [images(n, 64, 4), torch.randn(n, 320), torch.randn(n, 77, 768)], 8
    ),
}
