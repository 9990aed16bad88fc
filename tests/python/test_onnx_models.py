"""Whole models as PyTorch's two exporters write them."""

import functools
import re

import numpy as np
import onnx_models
import pytest
import torch
from onnx_text import assert_as_in_onnx_runtime, check
from support import command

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
    assert "softmax" not in steps
