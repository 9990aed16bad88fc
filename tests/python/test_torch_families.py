"""Models of different families through both ways in. OPWELD_TEST_FAMILIES=1 runs them all."""

import os

import onnx_models
import pytest
import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

import opweld


def from_timm(name):
    return onnx_models.image_case(
        pytest.importorskip("timm").create_model(name), (64, 64), (64, 64)
    )


def from_torchvision(name):
    return onnx_models.image_case(
        pytest.importorskip("torchvision").models.get_model(name), (64, 64), (64, 64)
    )


FAMILIES = {
    "bert": onnx_models.bert,
    "resnet": onnx_models.resnet18,
    "qwen3": onnx_models.qwen3,
    "t5": onnx_models.t5,
    "gpt2": onnx_models.gpt2,
    "whisper": onnx_models.whisper_encoder,
    "dinov2": onnx_models.dinov2,
    "convnext": lambda: from_timm("convnext_atto"),
    "efficientnet": lambda: from_timm("efficientnet_b0"),
    "shufflenet": lambda: from_torchvision("shufflenet_v2_x0_5"),
    "squeezenet": lambda: from_torchvision("squeezenet1_1"),
}


class Called(torch.nn.Module):
    def __init__(self, case):
        super().__init__()
        self.model, self.call = case.model, case.call

    def forward(self, inputs):
        return self.call(self.model, **inputs)


@pytest.mark.parametrize("way", ["export", "compile"])
@pytest.mark.parametrize(
    "name", list(FAMILIES)[: None if "OPWELD_TEST_FAMILIES" in os.environ else 2]
)
@torch.no_grad()
def test_a_model_gives_what_eager_does(name, way, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    torch.compiler.reset()
    case = FAMILIES[name]()
    module = Called(case).to(device).eval()
    inputs = [pytree.tree_map(lambda x: x.to(device), case.inputs(turn)) for turn in (0, 1)]
    if way == "compile":
        fast = torch.compile(module, backend="opweld")
    else:
        free = {
            key: [
                Dim.AUTO if a != b else None
                for a, b in zip(x.shape, inputs[1][key].shape, strict=True)
            ]
            for key, x in inputs[0].items()
        }
        fast = opweld.open_engine(
            torch.export.export(module, (inputs[0],), dynamic_shapes=[free]), device=device
        )
    for given in inputs:
        expected = module(given)
        torch.testing.assert_close(fast(given), expected, atol=1e-4 * expected.abs().max(), rtol=0)
