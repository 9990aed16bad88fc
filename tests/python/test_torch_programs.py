"""Programs of `torch.export` in engines."""

import numpy as np
import onnx_models
import pytest
import torch
from runtimes import open_session
from support import DEMO_PACK, command, refused
from torch import nn
from torch.export import Dim, export

import opweld
import opweld.plugin as trtp
import opweld.torch


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def mlp(device="cpu"):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 4))
    return Function(layers).to(device).eval().requires_grad_(False)


def with_free_rows(module, x, **bounds):
    return export(module, (x,), dynamic_shapes=[{0: Dim("rows", **bounds)}])


@pytest.fixture(scope="module")
def program():
    return with_free_rows(mlp(), torch.randn(5, 8), max=64)


def test_an_engine_has_the_programs_names_and_ranges(program, device):
    engine = opweld.open_engine(program, device=device)
    [x] = engine.inputs
    assert (x.name, x.opt, x.max, engine.outputs[0].name) == ("x", (5, 8), (64, 8), "output")
    for rows in (1, 5, 64):
        given = torch.randn(rows, 8)
        torch.testing.assert_close(engine.run(x=given)["output"], mlp()(given))
    with refused("outside the engine's range"):
        engine(torch.randn(65, 8))
    assert not opweld.open_engine(program, device=device).was_built


def test_the_callers_range_comes_first(program):
    engine = opweld.open_engine(program, device="cpu", shapes={"x": "2x8:9x8:99x8"})
    assert engine.inputs[0].max == (99, 8)


def test_a_pt2_file_opens_and_the_command_says_how(program, tmp_path):
    torch.export.save(program, tmp_path / "mlp.pt2")
    x = torch.randn(3, 8)
    torch.testing.assert_close(opweld.open_engine(tmp_path / "mlp.pt2", device="cpu")(x), mlp()(x))
    assert "opweld.open_engine" in command("bench", tmp_path / "mlp.pt2", status=1)["error"]
    (tmp_path / "cut.pt2").write_bytes((tmp_path / "mlp.pt2").read_bytes()[:500])
    with refused("cannot read", "cut.pt2"):
        opweld.open_engine(tmp_path / "cut.pt2")


def test_it_is_exported_and_verified(program, tmp_path):
    x = torch.randn(7, 8)
    [path] = opweld.export_onnx(program, tmp_path / "mlp.onnx")
    np.testing.assert_allclose(open_session(path).run(None, {"x": x.numpy()})[0], mlp()(x), 0, 1e-6)
    assert (
        0
        < opweld.verify(program, {"x": x}, device="cpu", precision="fp16").outputs["output"]
        < 5e-3
    )


def test_layers_keep_their_module_paths(program):
    @opweld.pointwise
    def doubled(x):
        return 2 * x

    engine = opweld.open_engine(program, device="cpu", replace={"function.1": doubled})
    expected = mlp()
    expected.function[1] = Function(lambda x: 2 * x)
    x = torch.randn(3, 8)
    torch.testing.assert_close(engine(x), expected(x))
    assert "function.2/layer_norm" in engine.steps()


def test_a_formula_is_exported_without_naming_its_outputs():
    @opweld.pointwise
    def leaky(x, slope):
        return opweld.where(x > 0, x, slope * x)

    @opweld.pointwise
    def sine_and_sign(x):
        return opweld.sin(x), x > 0

    x = torch.randn(5, 8)
    program = export(Function(lambda x: sine_and_sign(leaky(x, 0.25))), (x,))
    expected = nn.functional.leaky_relu(x, 0.25).sin(), x > 0
    torch.testing.assert_close(opweld.open_engine(program, device="cpu")(x), expected)


def test_axes_keep_the_names_of_their_dims():
    class Stack(nn.Module):
        def forward(self, x, y):
            return x * 2, y + 1

    rows = Dim("rows", min=1, max=9)
    axes = [{0: rows}, {0: rows, 1: Dim("width", max=16)}]
    program = export(Stack(), (torch.ones(3, 4), torch.ones(3, 5)), dynamic_shapes=axes)
    engine = opweld.open_engine(program, device="cpu")
    assert "-> f32[rows,4]" in engine.steps() and ",width]" in engine.steps()
    x, y = torch.randn(7, 4), torch.randn(7, 2)
    torch.testing.assert_close(engine(x, y), (x * 2, y + 1))


def test_a_mask_of_fixed_shape_is_still_one_row():
    case = onnx_models.bert()
    inputs = case.inputs(0)
    engine = opweld.open_engine(export(case.model.eval(), (), inputs), device="cpu")
    torch.testing.assert_close(engine(**inputs)[0], case.model(**inputs)[0])
    assert "[2,1,64,64]" not in engine.steps()


def test_a_module_is_told_what_to_write():
    for way_in in (opweld.open_engine, lambda module: opweld.verify(module, {})):
        with refused("torch.export.export(module.eval()"):
            way_in(mlp())


class Nested(nn.Module):
    def forward(self, batch, levels, scale=1, *, shift=None):
        total = batch["ids"] * scale + levels[0] + shift
        return {"sums": [total, total], "same": levels[1], "nothing": None}


def test_nested_inputs_and_outputs_keep_their_form(device):
    a, b, c, d = torch.randn(4, 3, device=device)
    arguments = {"ids": a}, [b, c], 3
    engine = opweld.open_engine(export(Nested(), arguments, {"shift": d}), device=device)
    assert [spec.name for spec in engine.inputs] == ["batch_ids", "levels_0", "levels_1", "shift"]
    assert [spec.name for spec in engine.outputs] == ["sums_0", "sums_1", "same"]
    expected = Nested()(*arguments, shift=d)
    torch.testing.assert_close(engine(*arguments, shift=d), expected)
    found = engine.run(batch_ids=a, levels=[b, c], shift=d)
    torch.testing.assert_close(found["sums_1"], expected["sums"][1])
    with refused("fixed scale at 3, but it is 4"):
        engine({"ids": a}, [b, c], 4, shift=d)


def test_an_input_that_the_module_changes_is_changed(device):
    program = export(Function(lambda x: x[1:].mul_(2) + 1), (torch.ones(3),))
    x = torch.tensor([1.0, 2, 3], device=device)
    assert opweld.open_engine(program, device=device)(x).tolist() == [5, 7]
    assert x.tolist() == [1, 4, 6]


def test_a_module_that_keeps_state_is_refused():
    with refused("function.running_mean", "eval()"):
        opweld.open_engine(export(Function(nn.BatchNorm1d(3)), (torch.randn(4, 3),)))


def test_what_onnx_lacks_is_named():
    with refused("linalg_qr"):
        opweld.open_engine(export(Function(lambda x: torch.linalg.qr(x)[0]), (torch.randn(3, 3),)))


def test_tensors_in_the_code_and_extents_from_the_data(device):
    module = Function(lambda x: x[x > 0] * torch.tensor([3.0]))
    engine = opweld.open_engine(with_free_rows(module, torch.randn(5)), device=device)
    assert engine(torch.tensor([1.0, -1, 2])).tolist() == [3, 6]


@pytest.mark.parametrize("is_direct", [False, True])
def test_a_packs_operators_become_their_nodes(is_direct, demo, device):
    ops = demo if is_direct else opweld.torch.register(DEMO_PACK)

    def function(x):
        y = ops.add_scalar(x, value=2.0)
        ops.inplace_add(y, value=1.0)
        return y

    engine = opweld.open_engine(with_free_rows(Function(function), torch.ones(4)), device=device)
    assert engine(torch.ones(3)).tolist() == [4, 4, 4]
    assert "demo::inplace_add" in engine.steps()


def test_an_operator_declared_in_python_becomes_its_node():
    @trtp.register("programs::twice")
    def twice(x: trtp.TensorDesc) -> trtp.TensorDesc:
        return x.like()

    @trtp.cpu_impl("programs::twice")
    def on_cpu(x, outputs):
        np.from_dlpack(outputs[0])[...] = 2 * np.from_dlpack(x)

    program = with_free_rows(Function(lambda x: trtp.op.programs.twice(x) + 1), torch.ones(4))
    assert opweld.open_engine(program, device="cpu")(torch.ones(2)).tolist() == [3, 3]


@pytest.mark.parametrize("members", [2, 10, 16, 30])
def test_a_group_norm_between_convolutions_keeps_their_layout(device, members):
    torch.manual_seed(0)
    width = 4 * members
    norm = nn.GroupNorm(4, width)
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)
    layers = [nn.Conv2d(8, width, 3, padding=1), norm, nn.SiLU(), nn.Conv2d(width, 8, 3)]
    module = Function(nn.Sequential(*layers)).eval().requires_grad_(False)
    engine = opweld.open_engine(
        with_free_rows(module, torch.randn(2, 8, 64, 48), max=4), device=device
    )
    assert "(opweld::copy)" not in "".join(engine.steps().splitlines()[2:-1]), engine.steps()
    for rows in (1, 3):
        x = torch.randn(rows, 8, 64, 48)
        torch.testing.assert_close(engine(x), module(x), rtol=1e-4, atol=1e-4)
