"""Packs in PyTorch's dispatcher."""

import os
import subprocess
import sys

import pytest
import torch
from demo_cases import NAMES, as_list, demo_cases, pooled
from support import DEMO_PACK, HOSTED_PACK, needs_gpu, refused
from torch.testing import assert_close

import opweld
import opweld.plugin as trtp

demo = opweld.torch.register(DEMO_PACK)
hosted = opweld.torch.register(HOSTED_PACK)


def call(name, inputs, attributes):
    results = getattr(torch.ops.demo, name)(*inputs, **attributes)
    return inputs if results is None else as_list(results)


def test_the_schemas_follow_the_declarations():
    overloads = [
        demo.circ_pad.default,
        demo.inplace_add.default,
        demo.non_zero.default,
        hosted.Unique_v1.default,
        hosted.tile.default,
    ]
    assert [str(each._schema) for each in overloads] == [
        "demo::circ_pad(Tensor x, int[] pads) -> Tensor",
        "demo::inplace_add(Tensor(a0!) x, float value=1.) -> ()",
        "demo::non_zero(Tensor x) -> (Tensor, Tensor)",
        "hosted::Unique_v1(Tensor x, Tensor? unused=None, Tensor? more=None, int k=0, float "
        "scale=1., int[] table=[1], int[] tag=[]) -> Tensor",
        "hosted::tile(Tensor x, SymInt[] length, Tensor? more=None) -> Tensor",
    ]


@pytest.mark.parametrize("name", NAMES)
def test_an_operator_is_right_on_any_strides_and_passes_opcheck(name, device):
    inputs, attributes, expected = demo_cases(device)[name]
    spread = [torch.stack([each, each], -1)[..., 0] for each in inputs]
    transposed = [each.transpose(0, -1).contiguous().transpose(0, -1) for each in inputs]
    for given in (spread, transposed, inputs):
        torch.library.opcheck(getattr(demo, name).default, given, attributes)
        assert_close(call(name, given, attributes), expected)


def test_optional_variadic_and_shape_inputs_and_versions(device):
    x = torch.tensor([1.0, 2], device=device)
    assert hosted.Unique(x).tolist() == [102, 103]
    assert hosted.Unique_v1(x, None, x[1:], 2**40 + 3, 2, [1, 2], list(b"\0\xff")).tolist() == [
        788,
        790,
    ]
    assert hosted.tile(x, [1]).tolist() == [[1, 2]] * 3
    torch.library.opcheck(hosted.tile.default, (x, [2]))
    torch.library.opcheck(hosted.last.default, ([x.cpu(), x.cpu().half()[:1]],))


def test_a_refusal_is_an_exception_and_frees_the_inputs():
    x = torch.ones(2, 3, 4)
    with pytest.raises(RuntimeError, match=r"mask does not fit x: mask is i32\[5\], x is f32"):
        demo.masked_mean_pool(x, torch.ones(5, dtype=torch.int32))
    with pytest.raises(RuntimeError, match="x: its element type"):
        demo.add_scalar(x.cfloat())
    with pytest.raises(RuntimeError, match="x: it is not strided"):
        demo.add_scalar(x.to_mkldnn())
    assert x._use_count() == 1


def test_autograd_sees_a_change_in_place():
    x, weight = torch.ones(2), torch.ones(2, requires_grad=True)
    product = (x * weight).sum()
    demo.inplace_add(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def changed_in_place(x):
    y = x * 1
    demo.inplace_add(y)
    return y


def through_an_engine(x):
    def define(graph):
        graph.output("y", -graph.input("x", "f32", [2]))

    return opweld.open_engine(define, device=x.device.type).run(x=x)["y"]


@pytest.mark.parametrize(
    "apply",
    [
        demo.add_scalar,
        changed_in_place,
        torch.compile(lambda x: demo.add_scalar(x), backend="aot_eager", fullgraph=True),
        opweld.load_pack(DEMO_PACK).add_scalar,
        opweld.pointwise(lambda x: x * 2),
        through_an_engine,
    ],
)
def test_a_backward_pass_through_an_operator_raises(apply, device):
    x = torch.ones(2, device=device, requires_grad=True)
    for _ in range(2):
        y = apply(x)
        with pytest.raises(RuntimeError, match="has no gradient"):
            (y + x).sum().backward()
    with torch.no_grad():
        assert not apply(x).requires_grad
    (apply(x.detach()) * x).sum().backward()
    assert_close(x.grad, y.detach())


def test_no_other_way_to_differentiate_gives_a_wrong_result():
    x = torch.ones(2)
    with pytest.raises(RuntimeError):
        torch.func.grad(lambda x: (demo.add_scalar(x) + x).sum())(x)
    with pytest.raises(RuntimeError):
        torch.func.jvp(lambda x: demo.add_scalar(x) + x, (x,), (x,))


@pytest.mark.filterwarnings("error")
def test_a_users_own_gradient_is_used():
    torch.library.register_autograd("hosted::Unique_v1", lambda context, gradient: 5 * gradient)
    x = torch.ones(2, requires_grad=True)
    (hosted.Unique_v1(x) + x).sum().backward()
    assert x.grad.tolist() == [6, 6]


@needs_gpu
def test_the_first_call_can_be_captured_in_a_cuda_graph(tmp_path):
    script = f"""
import opweld, torch
demo = opweld.torch.register("{DEMO_PACK}")
x, graph = torch.zeros(1, 8, 8, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    padded, product = demo.circ_pad(x, [1, 2]), opweld.ops.linear(x, x[0])
x.normal_()
graph.replay()
assert torch.equal(padded, torch.nn.functional.pad(x, [1, 2], "circular"))
assert torch.equal(padded, demo.circ_pad(x, [1, 2]))
torch.testing.assert_close(product, x @ x[0].T)"""
    environment = os.environ | {"OPWELD_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


class Model(torch.nn.Module):
    def forward(self, x, mask):
        y = torch.ops.demo.circ_pad(x.sin(), [1, 2])
        torch.ops.demo.inplace_add(y, 2.0)
        y = torch.ops.demo.swiglu(y.transpose(0, 1), y[0, 0]).transpose(0, 1)
        indices, _ = torch.ops.demo.non_zero(mask)
        return torch.ops.demo.masked_mean_pool(y, mask) * 2, indices + 1

    @staticmethod
    def case(rows, length, width, device="cpu"):
        x = torch.randn(rows, length, width, device=device)
        mask = (x[..., 0] > 0).long()
        y = torch.nn.functional.pad(x.sin(), [1, 2], "circular") + 2
        return (x, mask), (
            pooled(torch.nn.functional.silu(y) * y[0, 0], mask) * 2,
            mask.nonzero() + 1,
        )


ROWS, LENGTH, WIDTH = (torch.export.Dim(name) for name in ("rows", "length", "width"))
AXES = {"x": {0: ROWS, 1: LENGTH, 2: WIDTH}, "mask": {0: ROWS, 1: LENGTH}}


def test_it_compiles_once_for_every_shape(device):
    compiled = torch.compile(Model(), fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for stance, shape in (("default", (3, 5, 7)), ("fail_on_recompile", (4, 9, 18))):
            inputs, expected = Model.case(*shape, device)
            with torch.compiler.set_stance(stance):
                assert_close(compiled(*inputs), expected)


def test_a_shape_that_branches_compiles():
    compiled = torch.compile(
        lambda x: hosted.tile(x, [x.shape[0]]) + 1, fullgraph=True, dynamic=True
    )
    for count in (4, 6, 5):
        x = torch.rand(count)
        assert_close(compiled(x), hosted.tile(x, [count]) + 1)


def test_it_exports_with_its_shapes(device):
    program = torch.export.export(Model(), Model.case(3, 5, 7, device)[0], dynamic_shapes=AXES)
    assert "torch.ops.demo.circ_pad.default" in str(program)
    inputs, expected = Model.case(4, 9, 18, device)
    assert_close(program.module()(*inputs), expected)


def test_onnx_gets_the_nodes_that_the_pack_resolves(tmp_path, caplog):
    onnx = pytest.importorskip("onnx")
    from runtimes import open_session, run_session

    class Both(Model):
        def forward(self, x, mask):
            odd = hosted.Unique_v1(x, None, x[0, 0], 2**40 + 3, 0.1, tag=[0, 255])
            return *super().forward(x, mask), odd, hosted.tile(x[0, 0], [x.shape[0]])

    # PyTorch 2.9 cannot prove that tile's rule holds for every width, as a named axis asks.
    axes = AXES | {"x": AXES["x"] | {2: torch.export.Dim.DYNAMIC}}
    torch.onnx.export(
        Both().eval(), Model.case(3, 5, 7)[0], tmp_path / "a.onnx", dynamic_shapes=axes
    )
    assert "plugin_namespace" not in caplog.text
    [node] = (
        each for each in onnx.load(tmp_path / "a.onnx").graph.node if each.op_type == "circ_pad"
    )
    values = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    assert (node.domain, values) == (
        "demo",
        {"pads": [1, 2], "plugin_namespace": b"demo", "plugin_version": b"1"},
    )
    (x, mask), _ = Model.case(4, 9, 18)
    found = run_session(open_session(tmp_path / "a.onnx", [DEMO_PACK, HOSTED_PACK]), x=x, mask=mask)
    assert_close([torch.from_numpy(each) for each in found.values()], list(Both()(x, mask)))


@needs_gpu
def test_it_uses_the_current_stream_and_can_be_captured_on_cuda():
    x = torch.zeros(2, 5, 64, device="cuda")
    mask = torch.ones(2, 5, dtype=torch.int32, device="cuda")

    def run():
        return demo.masked_mean_pool(demo.circ_pad(demo.add_scalar(x), [1, 1]), mask, False)

    run()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(2)
        assert run().unique().tolist() == [3]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = run()
    for value in (5, 7):
        x.fill_(value)
        graph.replay()
        assert y.unique().tolist() == [value + 1]


def test_an_operator_declared_in_python_is_registered_too():
    @trtp.register("in_torch::scale")
    def describe(
        x: trtp.TensorDesc, factor: float = float("inf"), name: str = 'a"b'
    ) -> trtp.TensorDesc:
        return x.like()

    @trtp.cpu_impl("in_torch::scale")
    def body(x, factor, name, outputs):
        torch.from_dlpack(outputs[0]).copy_(torch.from_dlpack(x) * factor + len(name))

    scale = opweld.torch.register(trtp.op.in_torch).scale
    assert (scale(torch.ones(1), 2), scale(torch.ones(1))) == (5, float("inf"))
    torch.library.opcheck(scale.default, (torch.ones(3), 2.0))


def test_a_pack_registers_once_and_another_cannot_take_its_names(tmp_path):
    assert opweld.torch.register(DEMO_PACK) is torch.ops.demo
    (tmp_path / "other.so").write_bytes(DEMO_PACK.read_bytes() + b"\0")
    with refused("PyTorch already has another operator called demo::add_scalar"):
        opweld.torch.register(tmp_path / "other.so")


def test_the_pack_alone_registers_its_operators():
    script = f"""
import ctypes
register = ctypes.CDLL({str(DEMO_PACK)!r}).opweld_register_torch
register.restype = ctypes.c_char_p
print(register())
import torch
print(register(), torch.ops.demo.add_scalar(torch.ones(1)))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines() == [
        """b"the process has not loaded PyTorch's libtorch_cpu.so\"""",
        "None tensor([2.])",
    ]
