import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
import transformers

import opweld

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"
DEMO_PACK = BUILD / "examples/ops/libdemo_ops.so"
HOSTED_PACK = BUILD / "tests/libhosted_ops.so"


def command(*arguments, status=0, **options):
    """Runs `opweld ... --json`, checks its exit status, and returns the object that it printed."""
    result = subprocess.run(
        [BUILD / "opweld", *map(str, arguments), "--json"],
        capture_output=True,
        text=True,
        **options,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout)


needs_nvrtc = pytest.mark.skipif(
    not command("info")["libraries"]["NVRTC"]["found"], reason="NVRTC is not installed"
)


needs_gpu = pytest.mark.skipif("OPWELD_TEST_GPU" not in os.environ, reason="it needs a GPU")

HAS_HOPPER = torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
needs_hopper = pytest.mark.skipif(not HAS_HOPPER, reason="it needs sm_90")

DEMO_HOSTS = command("inspect", DEMO_PACK)["hosts"]


def needs_host(name):
    reason = f"the packs were built without the headers of {name}; set {name.upper()}_ROOT"
    return pytest.mark.skipif(name not in DEMO_HOSTS, reason=reason)


def run_graph(function, device="cpu", precision=None, **inputs):
    """What `function` gives for graph inputs that have these arrays' types and shapes."""

    def define(graph):
        values = {name: graph.input(name, x.dtype.name, x.shape) for name, x in inputs.items()}
        graph.output("y", function(**values))

    return opweld.open_engine(define, device=device, precision=precision).run(**inputs)["y"]


@contextmanager
def refused(*texts):
    with pytest.raises(opweld.Error) as caught:
        yield
    for text in texts:
        assert text in str(caught.value)


def relative_error(found, expected):
    found, expected = (torch.as_tensor(x).double().cpu() for x in (found, expected))
    assert found.shape == expected.shape
    return float((found - expected).norm() / expected.norm())


def padded_batch(rows, length, vocabulary):
    """The first row is full, and the others are padded at random lengths."""
    generator = torch.Generator().manual_seed(rows * 1000 + length)
    lengths = torch.randint(1, length + 1, (rows, 1), generator=generator)
    lengths[0] = length
    mask = (torch.arange(length) < lengths).long()
    return {
        "input_ids": torch.randint(vocabulary, (rows, length), generator=generator) * mask,
        "attention_mask": mask,
        "token_type_ids": torch.randint(2, (rows, length), generator=generator),
    }


def save_random(folder, kind, shard_bytes=1 << 30, **settings):
    """Saves a model whose every weight is random, and returns it."""
    torch.manual_seed(0)
    model = kind(kind.config_class(**settings)).eval().requires_grad_(False)
    for layer in model.modules():
        is_norm = "Norm" in type(layer).__name__
        for name, weight in layer.named_parameters(recurse=False):
            weight.normal_(is_norm and name == "weight", max(weight[0].numel(), 32) ** -0.5)
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.3)
            layer.running_var.uniform_(0.5, 2)
    model.save_pretrained(folder, max_shard_size=shard_bytes)
    return model


SMALL_ENCODER = {
    "hidden_size": 32,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
}
SMALL_BERT = SMALL_ENCODER | {"vocab_size": 50, "max_position_embeddings": 40}


def save_small_bert(folder, kind=transformers.BertModel, **settings):
    """Returns its encoder."""
    return save_random(folder, kind, **SMALL_BERT | settings).base_model


def edit_config(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
