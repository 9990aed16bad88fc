"""Whole models as PyTorch's two exporters write them."""

import functools

import numpy as np
import onnx_models
import pytest
import torch
from onnx_text import assert_as_in_onnx_runtime, check
from support import refused, relative_error

import opweld

EXPORTERS = ["traced", "dynamo"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Gives a model's file, and its inputs at two shapes."""

    @functools.cache
    def export(make, exporter):
        torch.manual_seed(0)
        case = make()
        path = tmp_path_factory.mktemp("exported") / "model.onnx"
        case.export(path, exporter == "dynamo")
        return path, [{name: x.numpy() for name, x in case.inputs(turn).items()} for turn in (0, 1)]

    return export


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("make", onnx_models.ARCHITECTURES)
def test_a_model_gives_what_onnx_runtime_does(make, exporter, exported, device):
    path, input_sets = exported(make, exporter)
    steps = check(path, device, *input_sets).steps()
    assert "/softmax" not in steps


@pytest.fixture(params=EXPORTERS)
def bert(request, exported):
    return exported(onnx_models.bert, request.param)


def first(engine, inputs):
    return engine.run(**inputs)[engine.outputs[0].name]


def test_what_was_written_out_is_recovered_and_shapes_leave_no_step(bert):
    steps = opweld.open_engine(bert[0], device="cpu").steps()
    assert (steps.count("opweld::attention"), steps.count("opweld::layer_norm")) == (2, 5)
    assert steps.count("opweld::linear") == 8
    assert len(steps.splitlines()) <= 20


def test_padding_can_be_skipped(bert, device):
    path, input_sets = bert
    plain = opweld.open_engine(path, device=device)
    shapes = {"input_ids": "1x1:2x64:4x64"}
    packed = opweld.open_engine(path, device=device, skip_padding=True, shapes=shapes)
    for inputs in input_sets:
        real = inputs["attention_mask"] == 1
        found = first(packed, inputs)
        assert relative_error(found[real], first(plain, inputs)[real]) < 1e-5
        assert not found[~real].any()


@pytest.mark.parametrize(("precision", "bound"), [("fp16", 3e-3), ("bf16", 2e-2), ("int8", 3e-2)])
def test_a_lower_precision_passes_the_gate(bert, precision, bound, device):
    path, (inputs, others) = bert
    options = {"device": device, "precision": precision}
    if precision == "int8":
        options["calibration"] = others
    expected = first(opweld.open_engine(path, device=device), inputs)
    error = relative_error(first(opweld.open_engine(path, **options), inputs), expected)
    assert 1e-5 < error < bound
    assert opweld.verify(path, inputs, **options).passed
    assert not opweld.verify(path, inputs, tolerance=error / 2, **options).passed


def test_a_users_operator_replaces_layers_by_their_paths_in_pytorch(bert, device):
    @opweld.pointwise
    def squared(x):
        return x * x

    torch.manual_seed(0)
    model = onnx_models.bert().model.eval()
    model.encoder.layer[1].intermediate.intermediate_act_fn.forward = torch.square
    path, (inputs, _) = bert
    expected = model(**{name: torch.from_numpy(x) for name, x in inputs.items()})[0].detach()
    replace = {"*.layer.1.intermediate.intermediate_act_fn": squared}
    engine = opweld.open_engine(path, device=device, replace=replace)
    assert relative_error(first(engine, inputs), expected) < 1e-5


def test_a_range_bounds_every_input_with_those_axes(bert, device):
    path, input_sets = bert
    engine = check(path, device, *input_sets, shapes={"input_ids": "1x1:2x64:3x64"})
    with refused("outside the engine's range"):
        engine.run(input_ids=np.ones((4, 8), "int64"), attention_mask=np.ones((4, 8), "int64"))


@pytest.mark.parametrize("make", [onnx_models.bert, onnx_models.qwen3, onnx_models.detector])
def test_an_imported_model_is_exported(make, exported, tmp_path):
    path, input_sets = exported(make, "traced")
    [again] = opweld.export_onnx(path, tmp_path / "again.onnx")
    assert_as_in_onnx_runtime(opweld.open_engine(path, device="cpu"), again, *input_sets)
    check(again, "cpu", *input_sets)
