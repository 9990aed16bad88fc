"""Engine files as each format first wrote them. They are never written again."""

import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, needs_gpu, needs_hopper, relative_error

import opweld

DATA = ROOT / "tests/data"


def error_of(engine):
    """Against what transformers gave."""
    inputs = load_file(DATA / "bert.safetensors")
    expected, seen = inputs.pop("last_hidden_state"), inputs["attention_mask"].bool()
    return relative_error(engine.run(**inputs)["last_hidden_state"][seen], expected[seen])


def test_one_in_int8_keeps_its_ranges_layers_and_labels(device):
    file = DATA / "format1-bert-int8.engine"
    stored = opweld.open_engine(file, name="bert", graph_version="1")
    rebuilt = opweld.open_engine(file, device=device, rebuild=True)
    for engine in (stored, rebuilt):
        assert 1e-3 < error_of(engine) < 2e-2
        assert engine.steps().count("opweld::quantized_linear") == 3
        assert "opweld::number_tokens" in engine.steps()
        # Only a calibrated range tells that a rotation pays.
        assert "layer.0.output.dense/hadamard" in engine.steps()


def test_one_for_an_h100_is_built_again_for_the_cpu():
    file = DATA / "format1-bert-h100.engine"
    assert error_of(opweld.open_engine(file, device="cpu", rebuild=True)) < 5e-3


@needs_gpu
@needs_hopper
def test_one_for_an_h100_runs_its_own_kernels_on_cuda():
    try:
        engine = opweld.open_engine(DATA / "format1-bert-h100.engine")
    except opweld.Error as error:
        if "its device's" not in str(error):
            raise
        pytest.skip("it is another kind of GPU")
    assert error_of(engine) < 5e-3


@pytest.mark.parametrize("rebuild", [False, True])
def test_one_with_every_built_in_and_a_formula_gives_what_it_gave(device, rebuild):
    expected = load_file(DATA / "builtins.safetensors")
    inputs = {name: expected.pop(name) for name in ("x", "image", "ids", "q")}
    options = {"device": device, "rebuild": True} if rebuild else {}
    engine = opweld.open_engine(DATA / "format1-builtins-cpu.engine", **options)
    torch.testing.assert_close(engine.run(**inputs), expected, atol=1e-5, rtol=1e-5)
