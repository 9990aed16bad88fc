"""Triton kernels that a PyTorch program calls, with no declaration."""

import runpy
import subprocess

import numpy as np
import onnx
import pytest
import torch
import triton
import triton.language as tl
from runtimes import in_wheel
from support import BUILD, ROOT, command, needs_gpu, refused
from test_torch_programs import Function
from torch.export import Dim, export

import opweld

EXAMPLE = ROOT / "examples/detector"


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE)
        yield __import__("model")


@triton.autotune(
    [triton.Config({"BLOCK": block}) for block in (16, 128)], key=[], restore_value=["total"]
)
@triton.jit
def accumulate(
    x, total, out, rows, columns, row_stride, column_stride, factor, BLOCK: tl.constexpr
):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < rows * columns
    value = tl.load(x + at // columns * row_stride + at % columns * column_stride, inside)
    tl.store(total + at, tl.load(total + at, inside) + value, inside)
    tl.store(out + at, value * factor, inside)


def launch(kernel, x, total):
    out = x.new_empty(x.shape)
    grid = lambda settings: (triton.cdiv(x.numel(), settings["BLOCK"]),)  # noqa: E731
    kernel[grid](x, total, out, *x.shape, *x.stride(), 0.5)
    return out


@torch.library.triton_op("tests::accumulate", mutates_args={"total"})
def as_operator(x: torch.Tensor, total: torch.Tensor) -> torch.Tensor:
    return launch(torch.library.wrap_triton(accumulate), x, total)


def directly(x, total):
    return launch(accumulate, x, total)


def in_eager(x, total):
    total += x
    return x * 0.5


VIEWS = {"dense": lambda x: x, "transposed": lambda x: x.T, "with gaps": lambda x: x[:, 1:5]}


def around(call, view):
    def function(x):
        part = view(x + 1)
        total = part.new_ones(part.shape)
        return call(part, total), total

    return Function(function)


@needs_gpu
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("call", [as_operator, directly], ids=["operator", "direct"])
def test_a_kernel_keeps_its_grid_scalars_strides_and_writes(call, view):
    module = around(call, VIEWS[view])
    example = torch.randn(32, 6, device="cuda")
    program = export(module, (example,), dynamic_shapes=[{0: Dim.DYNAMIC}], strict=call is directly)
    engine = opweld.open_engine(program)
    torch.compiler.reset()
    fast = torch.compile(module, backend="opweld", dynamic=True, fullgraph=True)
    for rows in (32, 1001):
        x = torch.randn(rows, 6, device="cuda")
        expected = around(in_eager, VIEWS[view])(x)
        torch.testing.assert_close(engine(x), expected)
        torch.testing.assert_close(fast(x), expected)
    assert not opweld.open_engine(program).was_built


@pytest.mark.parametrize("view", VIEWS)
def test_with_no_gpu_it_is_written_as_onnx_and_one_pack(view, tmp_path):
    program = export(
        around(as_operator, VIEWS[view]), (torch.randn(32, 6),), dynamic_shapes=[{0: Dim.DYNAMIC}]
    )
    path, pack = opweld.export_onnx(program, tmp_path / "m.onnx", architectures=[80])
    [node] = (each for each in onnx.load(path).graph.node if each.domain)
    # `out` starts as garbage, so it is no input.
    assert (pack.name, len(node.output)) == ("libm_ops.so", 2)
    assert len(node.input) == 2
    assert dir(opweld.load_pack(pack)) == [node.op_type]
    assert len(command("inspect", pack)["images"]) >= len(accumulate.configs)
    with refused(node.op_type, "CPU"):
        opweld.open_engine(program, device="cpu")


def test_the_detector_goes_to_tensorrts_parser(example, tmp_path):
    program = export(example.Detector().eval(), (torch.randn(1, 3, 256, 256),))
    path, pack = opweld.export_onnx(program, tmp_path / "detector.onnx", architectures=[90])
    [name] = dir(opweld.load_pack(pack))
    assert [node.op_type for node in onnx.load(path).graph.node if node.domain] == [name] * 3
    if "tensorrt" not in command("inspect", pack)["hosts"]:
        pytest.skip("the pack was built without TensorRT's headers; set TENSORRT_ROOT")
    assert in_wheel("rtx", path, pack) == f"Successfully created plugin: {name}"


@needs_gpu
def test_the_detector_runs_in_a_program_with_no_python(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    made = runpy.run_path(str(EXAMPLE / "ship.py"))
    expected = {name: x.detach().cpu() for name, x in made["model"](made["images"]).items()}
    torch.testing.assert_close(made["engine"](made["images"].cpu()), expected, atol=1e-4, rtol=0)

    np.save("images.npy", made["images"].cpu())
    program = BUILD / "examples/detector/detect"
    printed = subprocess.check_output([program, "detector.engine", "images.npy"], text=True)
    logits, classes = expected["logits"][0, :5].max(-1, keepdim=True)
    rows = torch.cat([classes, logits, expected["boxes"][0, :5]], 1)
    np.testing.assert_allclose(np.loadtxt(printed.splitlines()), rows, 0, 1e-4)
    libraries = subprocess.check_output(["ldd", program], text=True)
    assert "libpython" not in libraries and "libtorch" not in libraries
