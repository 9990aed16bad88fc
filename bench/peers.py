"""The benchmark's models, with random weights, and each as a plain PyTorch module."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config
import transformers
from safetensors.torch import load_file
from torch import Tensor
from torch._inductor.runtime.benchmarking import benchmarker
from torch.nn import functional


def bert(width: int, layers: int, heads: int, **more: int) -> tuple[str, dict[str, int]]:
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    return "BertModel", sizes | {"intermediate_size": 4 * width} | more


MODELS = {
    "BERT-mini": bert(256, 4, 4),
    "TinyBERT": bert(312, 4, 12, intermediate_size=1200),
    "MiniLM-L6": bert(384, 6, 12),
    "BERT-long": bert(512, 4, 8, max_position_embeddings=8192),
    "BERT-base": bert(768, 12, 12),
    "BERT-large": bert(1024, 24, 16),
    "ViT-base": ("ViTForImageClassification", {"num_labels": 1000}),
    "ResNet-50": ("ResNetForImageClassification", {"num_labels": 1000}),
}


def save_model(name: str, folder: Path) -> transformers.PreTrainedModel:
    torch.manual_seed(0)
    kind = getattr(transformers, MODELS[name][0])
    model = kind(kind.config_class(**MODELS[name][1])).eval().requires_grad_(False)
    # Biases and norms start as zeros and ones, which would hide one that is left out.
    for vector in (weight for weight in model.parameters() if weight.ndim == 1):
        vector += 0.05 * torch.randn_like(vector)
    model.save_pretrained(folder)
    return model


class Encoder(torch.nn.Module):
    """What BERT and ViT share: packed QKV, and SDPA."""

    def __init__(self, config: transformers.PretrainedConfig, folder: Path) -> None:
        super().__init__()
        self.layers, self.heads = config.num_hidden_layers, config.num_attention_heads
        self.weights = torch.nn.ParameterDict()
        tensors = load_file(folder / "model.safetensors")
        for name, tensor in tensors.items():
            if ".query." in name:
                parts = [tensors[name.replace("query", part)] for part in ("query", "key", "value")]
                name, tensor = name.replace("query", "qkv"), torch.cat(parts)
            self.weights[name.removeprefix("vit.").replace(".", "/")] = tensor

    def pair(self, layer: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{layer}/weight"], self.weights[f"{layer}/bias"]

    def linear(self, layer: str, x: Tensor) -> Tensor:
        return functional.linear(x, *self.pair(layer))

    def norm(self, layer: str, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], *self.pair(layer), 1e-12)

    def attend(self, layer: str, inner: str, x: Tensor, seen: Tensor | None = None) -> Tensor:
        packed = self.linear(f"{layer}/attention/{inner}/qkv", x)
        q, k, v = packed.view(*x.shape[:2], 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, seen).transpose(1, 2).flatten(2)
        return self.linear(f"{layer}/attention/output/dense", mixed)

    def feed_forward(self, layer: str, x: Tensor) -> Tensor:
        wide = functional.gelu(self.linear(f"{layer}/intermediate/dense", x))
        return self.linear(f"{layer}/output/dense", wide)


class Bert(Encoder):
    def forward(self, ids: Tensor, types: Tensor, mask: Tensor | None = None) -> Tensor:
        x = self.weights["embeddings/word_embeddings/weight"][ids]
        x = x + self.weights["embeddings/token_type_embeddings/weight"][types]
        x = x + self.weights["embeddings/position_embeddings/weight"][: ids.shape[1]]
        x = self.norm("embeddings/LayerNorm", x)
        seen = None if mask is None else mask[:, None, None, :].bool()
        for index in range(self.layers):
            layer = f"encoder/layer/{index}"
            x = self.norm(
                f"{layer}/attention/output/LayerNorm", x + self.attend(layer, "self", x, seen)
            )
            x = self.norm(f"{layer}/output/LayerNorm", x + self.feed_forward(layer, x))
        return x


class Vit(Encoder):
    def forward(self, pixels: Tensor) -> Tensor:
        x = functional.conv2d(pixels, *self.pair("embeddings/patch_embeddings/projection"), 16)
        first = self.weights["embeddings/cls_token"].expand(len(x), -1, -1)
        x = torch.cat([first, x.flatten(2).transpose(1, 2)], 1)
        x = x + self.weights["embeddings/position_embeddings"]
        for index in range(self.layers):
            layer = f"encoder/layer/{index}"
            x = x + self.attend(layer, "attention", self.norm(f"{layer}/layernorm_before", x))
            x = x + self.feed_forward(layer, self.norm(f"{layer}/layernorm_after", x))
        return self.linear("classifier", self.norm("layernorm", x)[:, 0])


class ResNet(torch.nn.Module):
    """transformers' own is plain already."""

    def __init__(self, config: transformers.PretrainedConfig, folder: Path) -> None:
        super().__init__()
        model = transformers.ResNetForImageClassification.from_pretrained(folder, config=config)
        self.model = model.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(pixels).logits


def tune_holding(lock: AbstractContextManager[Any]) -> None:
    """Has the compiler time each of its candidates under a lock, so that none spoils another's."""
    time_kernel = benchmarker.benchmark_gpu

    def locked(run: Callable[[], Any], *arguments: Any, **options: Any) -> Any:
        run()  # The first call may compile.
        with lock:
            return time_kernel(run, *arguments, **options)

    benchmarker.benchmark_gpu = locked


class Compiled:
    """A module for one shape, with frozen weights. Until it is captured, it holds only those."""

    def __init__(self, module: torch.nn.Module, inputs: list[Tensor]) -> None:
        torch._inductor.config.freezing = True
        torch._dynamo.config.recompile_limit = 64
        torch.backends.cudnn.benchmark = True
        self.function = torch.compile(module.eval(), fullgraph=True, dynamic=False)
        torch.cuda.empty_cache()
        self.function(*inputs)

    def captured(self, inputs: list[Tensor]) -> tuple[Callable[[], object], Tensor]:
        """What replays it as a CUDA graph and waits, and its result."""
        self.function(*inputs)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = self.function(*inputs)
        wait = torch.cuda.current_stream().synchronize
        # The graph reads the inputs and the module's weights, so the replay keeps them alive.
        return (lambda _=(self, inputs): (graph.replay(), wait())), result


def plain(
    config: transformers.PretrainedConfig, folder: Path, dtype: torch.dtype
) -> torch.nn.Module:
    kind = {"bert": Bert, "vit": Vit, "resnet": ResNet}[config.model_type]
    return kind(config, folder).to("cuda", dtype)
