"""Times a BERT encoder with mean pooling in fp16 on a GPU, beside torch.compile with CUDA graphs.

Both sides are timed alike, in turns: host to host, inputs on the device, results checked first.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch._inductor.config
from torch.nn import functional

import opweld

PACK = Path(__file__).parents[1] / "build/examples/ops/libdemo_ops.so"
Run = Callable[[], None]


class Peer(torch.nn.Module):
    """The same job in plain PyTorch, with packed QKV and SDPA."""

    def __init__(self, model: opweld.Model) -> None:
        super().__init__()
        self.config = json.loads((model.folder / "config.json").read_text())
        self.weights = torch.nn.ParameterDict()
        tensors = {
            name.removeprefix("bert."): torch.from_dlpack(tensor.to("cpu"))
            for name, tensor in model.weights.tensors.items()
        }
        for name, tensor in tensors.items():
            if ".query." in name:
                parts = [tensors[name.replace("query", part)] for part in ("query", "key", "value")]
                name, tensor = name.replace("query", "qkv"), torch.cat(parts)
            if tensor.is_floating_point():
                self.weights[name.replace(".", "/")] = tensor.half().cuda()

    def pair(self, layer: str) -> tuple[torch.Tensor, torch.Tensor]:
        return self.weights[f"{layer}/weight"], self.weights[f"{layer}/bias"]

    def norm(self, layer: str, x: torch.Tensor) -> torch.Tensor:
        epsilon = self.config["layer_norm_eps"]
        return functional.layer_norm(x, x.shape[-1:], *self.pair(f"{layer}/LayerNorm"), epsilon)

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor, masks_attention: bool
    ) -> torch.Tensor:
        batch, length = ids.shape
        x = self.weights["embeddings/word_embeddings/weight"][ids]
        x = x + self.weights["embeddings/token_type_embeddings/weight"][types]
        x = self.norm(
            "embeddings", x + self.weights["embeddings/position_embeddings/weight"][:length]
        )
        seen = mask[:, None, None, :].bool() if masks_attention else None
        for index in range(self.config["num_hidden_layers"]):
            layer = f"encoder/layer/{index}"
            packed = functional.linear(x, *self.pair(f"{layer}/attention/self/qkv"))
            heads = packed.view(batch, length, 3, self.config["num_attention_heads"], -1)
            q, k, v = heads.permute(2, 0, 3, 1, 4)
            merged = (
                functional.scaled_dot_product_attention(q, k, v, seen).transpose(1, 2).flatten(2)
            )
            attended = functional.linear(merged, *self.pair(f"{layer}/attention/output/dense"))
            x = self.norm(f"{layer}/attention/output", x + attended)
            wide = functional.gelu(functional.linear(x, *self.pair(f"{layer}/intermediate/dense")))
            x = self.norm(
                f"{layer}/output", x + functional.linear(wide, *self.pair(f"{layer}/output/dense"))
            )
        mean = (x.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return functional.normalize(mean)


def peer_run(
    peer: Peer, inputs: list[torch.Tensor], masks_attention: bool
) -> tuple[Run, torch.Tensor]:
    compiled = torch.compile(peer, fullgraph=True, dynamic=False)
    for _ in range(3):
        compiled(*inputs, masks_attention)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = compiled(*inputs, masks_attention)
    stream = torch.cuda.current_stream()

    def run() -> None:
        graph.replay()
        stream.synchronize()

    return run, result


def our_run(
    model: opweld.Model, pack: opweld.Pack, inputs: list[torch.Tensor]
) -> tuple[Run, torch.Tensor]:
    def embed(graph: opweld.Graph) -> None:
        hidden = model.define(graph)["last_hidden_state"]
        graph.output("embedding", pack.masked_mean_pool(hidden, graph["attention_mask"]))

    shape = tuple(inputs[0].shape)
    ranges = {"input_ids": ((1, 1), shape, (max(shape[0], 64), 512))}
    engine = opweld.open_engine(embed, weights=model.weights, device="cuda", shapes=ranges)
    execution = engine.execution()
    execution.set_shapes(input_ids=shape)
    result = torch.empty(execution.output_shape("embedding"), device="cuda")
    names = ["input_ids", "attention_mask", "token_type_ids", "embedding"]
    buffers = dict(zip(names, map(opweld.as_tensor, [*inputs, result]), strict=True))

    def run() -> None:
        execution.enqueue(buffers)
        execution.synchronize()

    return run, result


def medians(runs: dict[str, Run]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(10):
        for name, run in runs.items():
            for repeat in range(60):
                start = time.perf_counter()
                run()
                if repeat >= 10:
                    times[name].append(time.perf_counter() - start)
    return {name: round(statistics.median(values) * 1e6, 1) for name, values in times.items()}


@torch.no_grad()
def main(arguments: argparse.Namespace) -> None:
    torch._inductor.config.freezing = True
    torch.manual_seed(0)
    model = opweld.Model(arguments.model)
    pack = opweld.load_pack(arguments.pack)
    peer = Peer(model).eval()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; median microseconds")
    for text in arguments.shapes:
        ids = torch.randint(
            peer.config["vocab_size"], tuple(map(int, text.split("x"))), device="cuda"
        )
        inputs = [ids, torch.ones_like(ids), torch.zeros_like(ids)]
        sides = {
            "opweld": our_run(model, pack, inputs),
            "torch.compile": peer_run(peer, inputs, masks_attention=True),
            "torch.compile, no attention mask": peer_run(peer, inputs, masks_attention=False),
        }
        expected = peer(*inputs, True)
        for name, (run, result) in sides.items():
            run()
            error = float((result - expected).norm() / expected.norm())
            if not error < 5e-3:
                raise SystemExit(f"{name} is off by {error:.1e} at {text}")
        print(
            json.dumps({"shape": text} | medians({name: run for name, (run, _) in sides.items()}))
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=["1x128", "64x128"])
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--pack", default=PACK)
    main(parser.parse_args())
