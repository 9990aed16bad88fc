"""Triton kernels, compiled ahead of time and frozen into packs."""

import os
import subprocess
import sys

import gradient_ops
import numpy as np
import pytest
import torch
import triton
import triton_ops
import trt_style
from support import ROOT, command, needs_gpu, needs_nvrtc, refused, relative_error, run_graph

import opweld
import opweld.plugin as trtp
from opweld import Dim, _core
from opweld.plugin._files import declared_in
from opweld.plugin._launches import Draft
from opweld.plugin._triton import as_current_target

pytestmark = needs_nvrtc
EXAMPLE = ROOT / "examples/triton_op/ops.py"


def build(*arguments, status=0):
    command_line = [sys.executable, "-m", "opweld.build", *map(str, arguments)]
    result = subprocess.run(command_line, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result.stderr


def frozen(factory, name, *arguments):
    path = factory.mktemp("frozen") / f"lib{name}.so"
    messages = build(*arguments, "-o", path, "--architectures", "80,90", "--hosts", "torch")
    assert "it leaves out onnxruntime, because it is not among the hosts" in messages
    assert list(path.parent.iterdir()) == [path]
    return path


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return frozen(tmp_path_factory, "my", EXAMPLE)


@pytest.fixture(scope="module")
def kit_file(tmp_path_factory):
    return frozen(tmp_path_factory, "kit", triton_ops.__file__)


@pytest.fixture(scope="module")
def learn_file(tmp_path_factory):
    return frozen(tmp_path_factory, "learn", gradient_ops.__file__, "--only", "learn::gate")


@pytest.fixture(params=["live", "frozen"])
def kit(request, kit_file):
    return trtp.op.kit if request.param == "live" else opweld.load_pack(kit_file)


def shapes_of(op, *inputs, **attributes):
    operands = [_core.Operand(dtype, shape) for dtype, shape in inputs]
    return str(_core.resolve(op._core, operands, attributes).outputs)


def test_the_manifest_has_tritons_version_and_each_variant(example):
    report = command("inspect", example)
    assert (report["kind"], report["problems"]) == ("pack", [])
    manifest = report
    assert manifest["tools"]["triton"] == triton.__version__
    assert manifest["operators"] == ["my::rms_norm(x, weight, eps: float = 1e-06) -> output0"]
    # Two types and two numbers of warps, each hinted and general.
    assert (
        sorted((image["architecture"], "specific" in image) for image in manifest["images"])
        == [(80, False)] * 8 + [(90, True)] * 8
    )
    assert manifest["images"][0]["kernels"][0]["parameters"] == [
        *["f16*"] * 3,
        "i32",
        "f32",
        "void*",
        "void*",
    ]
    assert str(ROOT).encode() not in example.read_bytes()


def test_a_frozen_pack_needs_no_python(example):
    assert "python" not in subprocess.check_output(["ldd", example], text=True).lower()


def test_a_number_that_is_only_used_in_arithmetic_stays_free(kit_file):
    extend = opweld.load_pack(kit_file).extend
    assert (
        shapes_of(extend, ("f32", [Dim.symbol("n")]), more=21, gain=0.3, negate=True)
        == "[f32[n + 42]]"
    )
    with refused(
        "built only for (x: f32[?], block=256, negate=false) and", "not for (x: f32[4]", "block=64"
    ):
        shapes_of(extend, ("f32", [4]), more=1, block=64)
    with refused("not for (x: f16[4,4]"):
        shapes_of(extend, ("f16", [4, 4]), more=1)
    with refused("it runs only on a GPU"):
        extend(np.ones(4, "float32"), more=1)
    for precision in ("fp32", "fp16"):
        with refused(extend.name, "it runs only on a GPU"):
            run_graph(lambda x: extend(x, more=1) + 1, "cpu", precision, x=np.ones(4, "float32"))


def test_cases_that_differ_in_extents_are_told_apart(kit_file):
    pack = opweld.load_pack(kit_file)
    for extent in (20, 25, Dim.symbol("n", 16, 31)):
        resolved = _core.resolve(pack.above_mean._core, [_core.Operand("f32", [extent])], {})
        [size] = resolved.sizes
        assert str(resolved.outputs[0]) == "i32[output1]"
        assert [size.upper.evaluate(n=n) for n in (20, 27)] == (
            [20, 27] if isinstance(extent, Dim) else [extent] * 2
        )
    with refused("(x: f32[20], unused=[1,2]) and (x: f32[24:30]"):
        shapes_of(pack.above_mean, ("f32", [22]))
    with refused("b does not fit a"):
        shapes_of(pack.product, ("f16", [8, 8]), ("f16", [16, 8]))


def test_a_frozen_operator_brings_its_gradient(learn_file):
    forward, backward = command("inspect", learn_file)["operators"]
    assert forward.endswith("-> y, with the gradient learn::gate_grad")
    assert backward.endswith("-> grad_x, grad_gain")
    import jax

    gate, x = opweld.jax.register(learn_file).gate, np.ones(7, "float32")
    shapes = jax.eval_shape(jax.grad(lambda *inputs: gate(*inputs).sum(), (0, 1)), x, x)
    assert [each.shape for each in shapes] == [(7,), (7,)]
    with refused("learn has no tactic for cpu", "learn::gate/case 2: it needs a GPU"):
        trtp.check(trtp.op.learn, pack=learn_file, device="cpu")


@needs_gpu
def test_a_frozen_operator_is_differentiated_on_cuda(learn_file):
    script = f"""
import opweld, torch
x, gain = (torch.randn(300, device="cuda", requires_grad=True) for _ in range(2))
expected = torch.autograd.grad(((x + 2) ** 2 * gain).sum(), (x, gain))
for ops in (opweld.load_pack("{learn_file}"), opweld.torch.register("{learn_file}")):
    found = torch.autograd.grad(ops.gate(x, gain, shift=2.0).sum(), (x, gain))
    torch.testing.assert_close(found, expected)"""
    subprocess.run([sys.executable, "-c", script], check=True)


@needs_gpu
def test_a_frozen_pack_is_checked_against_the_same_reference_on_cuda(learn_file, monkeypatch):
    report = trtp.check(trtp.op.learn, pack=learn_file, device="cuda")
    assert report
    assert [row["tactic"] for row in report.json["rows"]] == [
        "case 1: aot_impl",
        "case 1: aot_impl aligned",
    ] * 2
    assert [each["tactic"] for each in report.json["not_run"]] == ["case 2"]
    monkeypatch.setattr(trtp.op.learn.gate, "_reference", lambda x, gain: x * x * gain)
    assert not trtp.check(trtp.op.learn.gate, pack=learn_file, device="cuda")
    assert "opweld.check" in command("check", learn_file, status=1)["rows"][0]["failure"]


SOURCE = """
import triton_ops
import opweld.plugin as trtp

@trtp.register("bad::op")
def describe(x: trtp.TensorDesc, k: int, mode: str) -> trtp.TensorDesc:
    return x.like()
"""
BODY = """
@trtp.aot_impl("bad::op")
def body(x, k, outputs):
    return trtp.launch_triton(triton_ops.affine_kernel, [1], x, outputs[0], 1, 1, 1.0, {}, False)
"""


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("", [], "bad::op cannot be frozen: it has no aot_impl"),
        (BODY.format("k"), [], "state its types and ranks, with freeze_for or --case 'bad::op(x="),
        (BODY.format("k"), ['bad::op(x="f32[?]")'], "mode is not a number, so it cannot stay free"),
        (
            BODY.format("k"),
            ['bad::op(x="f32[?]", mode="a")'],
            "k left free (PluginError: the constexpr BLOCK",
        ),
        (
            BODY.format("{1: 64}.get(k, 32)"),
            ['bad::op(x="f32[?]", mode="a")'],
            "looked up in a table",
        ),
        (
            BODY.format("x.shape_expr[0]"),
            ['bad::op(x="f32[?]", k=1, mode="a")'],
            "BLOCK must be a constant",
        ),
        (BODY.format("k"), ['bad::op(x="f32", k=1)'], "state the input x as"),
        (BODY.format("k"), ["bad::op(y=1)"], "unexpected keyword argument 'y'"),
        (BODY.format("len(f'{k}')"), ['bad::op(x="f32[?]", mode="a")'], "put in text"),
        (BODY.format("x.shape[0]"), ['bad::op(x="f32[?]", k=1, mode="a")'], "use its shape_expr"),
        (BODY.format("[32][k]"), ['bad::op(x="f32[?]", mode="a")'], "ops.py:11; state the value"),
        (BODY.format("slip"), ['bad::op(x="f32[?]", mode="a")'], "\nNameError: name 'slip'"),
        (BODY.format("k"), ["bad::op(1"], "--case takes"),
    ],
)
def test_what_cannot_be_frozen_is_refused_with_the_reason(
    body, options, message, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/python"), prepend=os.pathsep)
    (tmp_path / "ops.py").write_text(SOURCE + body)
    (tmp_path / "lib.so").write_text("earlier")
    cases = [f"--case={each}" for each in options]
    assert message in build(
        tmp_path / "ops.py", "-o", tmp_path / "lib.so", "--only=bad", *cases, status=1
    )
    assert (tmp_path / "lib.so").read_text() == "earlier"


def test_tensorrts_form_of_a_body_freezes_with_no_gpu():
    from opweld.plugin._freezing import freeze

    trtp.freeze_for("style::shift", x="f32|f16[?,3]")
    _, cases = freeze(trtp.op.style.shift, [80, 90])
    assert [
        (case.free, [scripted.name for scripted in case.scripted_tactics[90]]) for case in cases
    ] == [(["amount"], ["aot_impl 1", "aot_impl 2"])] * 2


def test_a_free_integer_takes_the_functions_of_floats():
    from opweld.plugin._freezing import freeze

    @trtp.register("roots::op")
    def describe(x: trtp.TensorDesc, k: int) -> trtp.TensorDesc:
        return trtp.from_shape_expr([abs(k)], x.dtype)

    @trtp.aot_impl("roots::op")
    def body(x, k, outputs):
        gain = opweld.sqrt(1.0 * k) + 2**k
        kernel = triton_ops.affine_kernel
        return trtp.launch_triton(kernel, [1], x, outputs[0], 1, 1, gain, 32, False)

    trtp.freeze_for("roots::op", x="f32[?]")
    assert [case.free for case in freeze(trtp.op.roots.op, [90])[1]] == [["k"]]


def ptx(parameters, read):
    declared = ", ".join(f".param .{kind} k_param_{i}" for i, kind in enumerate(parameters))
    loads = " ".join(f"ld.param.u64 %rd1, [k_param_{i}];" for i in range(read))
    return f".version 8.0\n.target sm_80\n.visible .entry k({declared})\n{{ {loads} ret; }}"


def arguments_for(code, count, name="k"):
    x = trtp.TensorDesc([4], "float32")._settle(0, {})
    launch = trtp.launch(name, code, trtp.KernelLaunchParams(), [x, *[5] * (count - 2), x])
    return launch._use_binary(_core.Launch(), launch.code)[count:]


@pytest.mark.parametrize("hidden", [0, 1, 2])
def test_tritons_hidden_pointers_are_added_unless_the_kernel_reads_them(hidden):
    parameters = ["u64", "u32", "u64"] + ["u64"] * hidden
    assert arguments_for(ptx(parameters, 3), 3) == [None] * hidden
    with refused(
        f"k takes {4 + hidden} arguments, but the launch gives 3", "launch_triton supplies"
    ):
        arguments_for(ptx([*parameters, "u64"], 4), 3)


def test_a_cubin_serves_as_ptx_does():
    signature = {"x": "*fp32", "amount": "i32", "count": "i32", "y": "*fp32"}
    with as_current_target(90):
        compiled = triton.compile(
            triton.compiler.ASTSource(trt_style.shift_kernel, signature, {"BLOCK": 64})
        )
    assert arguments_for(compiled.asm["cubin"], 4, "shift_kernel") == [None, None]
    with refused("no kernel called k"):
        arguments_for(compiled.asm["cubin"], 4)


def test_a_kernel_gets_scratch_memory_and_a_config_must_fit_the_gpu():
    a = trtp.TensorDesc([256, 512], "float16")._settle(0, {})
    launch = triton_ops.product_kernels(a, a, [a])
    drafts = [Draft(90, {}, True), Draft(90, {}, True)]
    for choice, draft in enumerate(drafts):
        launch.add_to(draft, choice)
    assert [draft.fits for draft in drafts] == [True, False]
    # Three descriptors of 128 bytes, for each of 2 x 4 blocks.
    assert int(drafts[0].scripted.workspace) == 3 * 128 * 8


@needs_gpu
@pytest.mark.parametrize(("count", "start"), [(4096, 0), (4096, 1), (1001, 0), (1, 0), (0, 0)])
def test_hinted_and_general_variants_agree_on_cuda(kit, count, start):
    x = torch.rand(count + start, device="cuda")[start:]
    for more, gain, negate in ((0, 1, False), (8, 0.3, True), (3, -7.5, False)):
        expected = torch.nn.functional.pad(
            x * (gain / (more + 1)) * (-1 if negate else 1), (0, 2 * more)
        )
        torch.testing.assert_close(kit.extend(x, more=more, gain=gain, negate=negate), expected)


@needs_gpu
def test_scratch_and_large_shared_memory_on_cuda(kit):
    a, b = torch.randn(300, 512, device="cuda").half(), torch.randn(512, 264, device="cuda").half()
    assert relative_error(kit.product(a, b), a.float() @ b.float()) < 1e-3


@needs_gpu
@pytest.mark.parametrize("count", [20, 24, 29])
def test_several_kernels_with_a_size_on_cuda(kit, count):
    x = torch.rand(count, device="cuda")
    assert kit.above_mean(x)[0].tolist() == (x > x.mean()).nonzero().flatten().tolist()


def rms_norm_engine(ops, device):
    def define(graph):
        x = graph.input("x", "float32", [("batch", 1, 8, 64), ("length", 1, 128, 512), 384])
        graph.output("y", ops.rms_norm(x, graph.weight("scale"), eps=0.25))

    weight, x = torch.rand(384), torch.randn(3, 77, 384)
    engine = opweld.open_engine(define, weights={"scale": weight}, device=device)
    return engine, x, torch.nn.functional.rms_norm(x, [384], weight, 0.25)


def test_the_example_runs_from_python(device):
    if "my" not in vars(trtp.op):
        declared_in([EXAMPLE])
    engine, x, expected = rms_norm_engine(trtp.op.my, device)
    assert relative_error(engine.run(x=x)["y"], expected) < (1e-6 if device == "cpu" else 1e-3)


@needs_gpu
def test_a_frozen_operator_runs_from_the_command_and_in_pytorch_on_cuda(example, tmp_path):
    engine, x, expected = rms_norm_engine(opweld.load_pack(example), "cuda")
    assert "aligned" in engine.steps()
    engine.save(tmp_path / "a.engine")
    np.save(tmp_path / "x.npy", x)
    # The loader lists every library that the process maps.
    environment = {
        "LD_DEBUG": "files",
        "LD_DEBUG_OUTPUT": str(tmp_path / "loaded"),
        "OPWELD_CACHE_DIR": str(tmp_path),
        "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
    }
    for options in ([], ["--rebuild", "--pack", example]):
        command(
            "run",
            tmp_path / "a.engine",
            "--input",
            f"x={tmp_path}/x.npy",
            "--output",
            tmp_path / "y.safetensors",
            *options,
            env=environment,
        )
        assert (
            relative_error(
                np.array(opweld.read_weights(tmp_path / "y.safetensors").tensors["y"]), expected
            )
            < 1e-3
        )
    loaded = "".join(path.read_text() for path in tmp_path.glob("loaded.*"))
    assert "libcuda.so" in loaded
    assert "libpython" not in loaded

    x, weight = x.cuda(), torch.rand(384, device="cuda")
    torch.testing.assert_close(
        opweld.torch.register(example).rms_norm(x, weight),
        torch.nn.functional.rms_norm(x, [384], weight, 1e-6),
    )
