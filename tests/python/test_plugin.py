"""Operators declared in Python."""

import gc
import itertools
import traceback

import numpy as np
import numpy.typing as npt
import pytest
import torch
import triton_ops  # noqa: F401
import trt_style
from support import needs_gpu, refused

import opweld
import opweld.plugin as trtp
from opweld.plugin import Tensor, TensorDesc

style, kit = trtp.op.style, trtp.op.kit
numbers = itertools.count()


@pytest.fixture
def name():
    """An operator `(x, k=3) -> like x`, with no body yet."""
    plugin_id = f"test::op{next(numbers)}"

    @trtp.register(plugin_id)
    def describe(x: TensorDesc, k: int = 3) -> TensorDesc:
        return x.like()

    return plugin_id


def op(plugin_id):
    return getattr(trtp.op.test, plugin_id.partition("::")[2])


def declare(function):
    plugin_id = f"test::op{next(numbers)}"
    trtp.register(plugin_id)(function)
    return plugin_id


def in_graph(function, *axes, dtype="float32", **options):
    def define(graph):
        results = function(graph.input("x", dtype, list(axes)))
        for i, value in enumerate(results if isinstance(results, tuple) else [results]):
            graph.output(f"y{i}", value)

    return opweld.open_engine(define, **options)


def test_tensorrts_plugins_run_at_once_and_in_an_engine(device):
    x = torch.rand(2, 3, 5, 6, device=device)
    expected = torch.nn.functional.pad(x, [1, 1, 2, 0], mode="circular")
    pads = np.array([1, 1, 2, 0], np.int32)
    assert torch.equal(style.wrap(x, pads=pads), expected)

    engine = in_graph(
        lambda x: style.double_(style.double_(style.wrap(x, pads=pads))),
        ("n", 1, 2, 4),
        3,
        5,
        6,
        device=device,
        precision="fp32",
    )
    assert str(engine.outputs) == "[y0: f32[n,3,7,8]]"
    assert torch.equal(engine.run(x=x)["y0"], 4 * expected)
    before = x.clone()
    assert style.double_(x) is x
    assert torch.equal(x, 2 * before)


@pytest.mark.parametrize("values", [[[0, 5], [7, 0]], [[0, 0]], [[1, 1], [1, 1]]])
def test_a_size_tensor_gives_an_output_its_extent(values, device):
    x = torch.tensor(values, dtype=torch.float32, device=device)
    engine = in_graph(style.non_zero, ("n", 1, 2, 4), 2, device=device)
    for indices, count in (style.non_zero(x), engine.run(x=x).values()):
        assert (indices.dtype, count.dtype) == (torch.int32, torch.int64)
        assert indices.tolist() == x.nonzero().tolist()
        assert count == len(indices)


def test_a_body_gets_its_workspace_and_several_kernels_share_one(device):
    x = torch.rand(300, device=device)
    found, count = kit.above_mean(x)
    assert found.tolist() == (x > x.mean()).nonzero().flatten().tolist()
    assert count == len(found)


@needs_gpu
def test_the_caller_can_prefer_or_require_either_body_on_cuda():
    x = torch.rand(3000, device="cuda")
    request = trtp.QuickPluginCreationRequest
    for aot, is_python in [
        (None, False),
        (True, False),
        (False, True),
        (request.PREFER_JIT, True),
        (request.PREFER_AOT, False),
    ]:
        trt_style.jit_calls.clear()
        assert torch.equal(style.shift(x, amount=-3, aot=aot), x - 3)
        assert bool(trt_style.jit_calls) == is_python
    assert style.double_(x, aot=request.PREFER_AOT) is x


@needs_gpu
def test_a_body_on_pytorchs_view_of_its_stream_waits_for_earlier_work_on_cuda():
    x = torch.zeros(3000, device="cuda")
    for value in range(3):
        torch.cuda._sleep(100_000_000)
        assert (style.shift(x.fill_(value), amount=1, aot=False) == value + 1).all()


@needs_gpu
def test_an_engine_of_ahead_of_time_bodies_opens_without_them_on_cuda(tmp_path):
    in_graph(lambda x: style.shift(x, amount=2), ("n", 1, 99, 5000), device="cuda").save(
        tmp_path / "a.engine"
    )
    engine = opweld.open_engine(tmp_path / "a.engine")
    assert "aot" in engine.steps()
    assert engine.capture_obstacle == ""
    assert engine.run(x=np.arange(4, dtype="float32"))["y0"].tolist() == [2, 3, 4, 5]


def test_a_body_that_is_required_must_be_there():
    with refused("style::double_: its aot_impl is required, but it has none"):
        style.double_(np.ones(2, "float32"), aot=True)
    with refused("style::shift: it has no cpu_impl"):
        style.shift(np.ones(2, "float32"), amount=1)


def test_an_engine_file_finds_python_bodies_in_their_namespace(tmp_path):
    in_graph(style.double_, 2, device="cpu").save(tmp_path / "a.engine")
    with refused("it needs style::double_"):
        opweld.open_engine(tmp_path / "a.engine")
    engine = opweld.open_engine(tmp_path / "a.engine", packs=[style])
    assert engine.run(x=np.ones(2, "float32"))["y0"].tolist() == [2, 2]


def test_attributes_of_every_kind_arrive_with_their_types_and_defaults():
    def describe(
        x: TensorDesc,
        n: int,
        table: npt.NDArray[np.float16],
        f: float = 2,
        flag: bool = True,
        text: str = "é",
        raw: bytes = b"\0\xff",
    ) -> TensorDesc:
        return x.like()

    plugin_id, seen = declare(describe), []

    @trtp.cpu_impl(plugin_id)
    def body(x, raw, text, flag, f, table, n, outputs):
        seen.append((n, table.dtype, table.tolist(), f, type(f), flag, text, raw))

    op(plugin_id)(np.ones(1), -(2**40), table=[0.5, 3])
    assert seen == [(-(2**40), np.float16, [0.5, 3], 2, float, True, "é", b"\0\xff")]
    with refused("the attribute n: it must be of type int"):
        op(plugin_id)(np.ones(1), 0.5, table=[])
    with refused("missing a required argument: 'table'"):
        op(plugin_id)(np.ones(1), 1)


def test_an_exception_reaches_the_caller_with_its_traceback(name):
    @trtp.cpu_impl(name)
    def body(x, k, outputs):
        np.asarray(outputs[0])[...] = 6 // k

    x = np.ones(2, "float32")
    for run in (
        lambda: op(name)(x, k=0),
        lambda: in_graph(lambda x: op(name)(x, k=0), 2, device="cpu").run(x=x),
    ):
        with pytest.raises(ZeroDivisionError) as caught:
            run()
        assert traceback.extract_tb(caught.tb)[-1].line == "np.asarray(outputs[0])[...] = 6 // k"
        assert name in caught.value.__notes__[0]
        assert [frame.f_locals for frame, _ in traceback.walk_tb(caught.tb)][-1] == {}
    assert op(name)(x).tolist() == [2, 2]


def test_what_is_built_keeps_the_body_that_it_had(name):
    trtp.cpu_impl(name)(lambda x, outputs: np.asarray(outputs[0]).fill(1))
    engine = in_graph(op(name), 1, device="cpu")
    trtp.cpu_impl(name)(lambda x, outputs: np.asarray(outputs[0]).fill(2))
    gc.collect()
    x = np.ones(1, "float32")
    again = in_graph(op(name), 1, device="cpu")
    assert (engine.run(x=x)["y0"], again.run(x=x)["y0"], op(name)(x)) == (1, 2, 2)


def test_only_listed_types_are_lowered_and_others_are_refused_by_name(name):
    seen = []
    trtp.cpu_impl(name)(lambda x, outputs: seen.append(x.dtype))
    in_graph(op(name), 1, device="cpu", precision="fp16").run(x=np.ones(1, "float32"))
    trtp.autotune(name)(lambda x, outputs: [trtp.AutoTuneCombination(" FP32 | FP16 ")])
    in_graph(op(name), 1, device="cpu", precision="fp16").run(x=np.ones(1, "float32"))
    assert seen == [trtp.float32, trtp.float16]
    with refused("must be (float32, float32) or (float16, float16), but are (int64, int64)"):
        op(name)(np.ones(1, "int64"))


def test_a_descriptor_has_its_range_and_an_input_is_immutable(name):
    seen = []
    trtp.cpu_impl(name)(lambda x, outputs: None)
    trtp.autotune(name)(lambda x, outputs: seen.append(x) or [trtp.AutoTuneCombination("FP32")])
    in_graph(op(name), ("n", 2, 5, 9), 3, device="cpu")
    x = seen[-1]
    assert (tuple(x.shape), x.shape.min, x.shape.opt, x.shape.max) == (
        (-1, 3),
        (2, 3),
        (5, 3),
        (9, 3),
    )
    assert (x.has_shape, x.is_dynamic, x.format, x.scale, x.strides) == (
        True,
        True,
        trtp.TensorFormat.LINEAR,
        1,
        (3, 1),
    )
    assert (
        x.shape_expr[0].is_constant,
        x.shape_expr[0].is_fake,
        x.shape_expr[1].constant_value(),
    ) == (False, False, 3)
    for use in (
        x.numel,
        lambda: (x.shape[0] + 255) // 256,
        lambda: np.int32(2) * x.shape[0],
        lambda: trtp.cdiv(x.shape[0], 256),
    ):
        with refused("varies", "shape_expr"):
            use()
    for change in (
        lambda: setattr(x, "dtype", trtp.int8),
        lambda: x.shape_expr.__setitem__(1, 4),
        lambda: x.shape.__setitem__(0, 1),
    ):
        with refused("immutable"):
            change()
    other = x.like()
    other.shape_expr[1] += 1
    assert (other.shape[1], x.shape[1], other.is_aliased) == (4, 3, False)
    assert x.aliased().get_aliased() is x


def test_extents_are_numbers_in_a_call_and_never_quietly_minus_one():
    def describe(x: TensorDesc, y: TensorDesc) -> TensorDesc:
        trtp.require(x.shape_expr == y.shape_expr, "y does not fit x")
        return trtp.from_shape_expr([x.shape[0] * x.shape[1]], x.dtype)

    plugin_id = declare(describe)
    trtp.cpu_impl(plugin_id)(lambda x, y, outputs: None)
    trtp.autotune(plugin_id)(lambda x, y, outputs: [])
    for shape in [(3, 4), (30, 5), (31, 5)]:
        assert op(plugin_id)(np.ones(shape), np.ones(shape)).size == shape[0] * shape[1]
    with refused("y does not fit x"):
        op(plugin_id)(np.ones((30, 5)), np.ones((31, 5)))
    with refused("has no fixed shape here; use its shape_expr"):
        in_graph(lambda x: op(plugin_id)(x, x), ("n", 1, 2, 9), 5)


def test_an_operator_that_refuses_made_up_inputs_serves_before_its_first_call():
    def describe(x: TensorDesc) -> TensorDesc:
        trtp.require(x.shape_expr[-1] == 3, "x must have 3 channels")
        return x.like()

    plugin_id = declare(describe)
    trtp.cpu_impl(plugin_id)(lambda x, outputs: np.asarray(outputs[0]).fill(7))
    replace = {"opweld::relu": op(plugin_id)}
    engine = in_graph(opweld.ops.relu, 3, device="cpu", replace=replace)
    assert engine.run(x=np.ones(3, "float32"))["y0"].tolist() == [7] * 3


def test_aliases_may_follow_an_attribute():
    def describe(x: TensorDesc, in_place: bool) -> TensorDesc:
        return x.aliased() if in_place else x.like()

    plugin_id, x = declare(describe), np.zeros(1)
    trtp.cpu_impl(plugin_id)(lambda x, outputs: np.asarray(outputs[0]).fill(1))
    op(plugin_id)._declared()
    assert (op(plugin_id)(x, False), x) == (1, 0)
    assert op(plugin_id)(x, True) is x


def test_a_rule_is_checked_for_each_run():
    def describe(x: TensorDesc) -> TensorDesc:
        trtp.require(x.shape_expr[0] % 2 == 0, "x must have an even length")
        return x.like()

    plugin_id = declare(describe)
    trtp.cpu_impl(plugin_id)(lambda x, outputs: None)
    engine = in_graph(op(plugin_id), ("n", 1, 2, 9), device="cpu")
    with refused("x must have an even length: x is f32[7]"):
        engine.run(x=np.ones(7, "float32"))
    with refused(f"{plugin_id}: x must have an even length"):
        op(plugin_id)(np.ones(3))


def test_a_tensor_is_aliased_only_within_its_memory(name):
    @trtp.cpu_impl(name)
    def body(x, outputs):
        [y] = outputs
        assert (x.is_aliased, y.is_aliased, y.strides, y.numel()) == (False, False, (3, 1), 6)
        view = y.aliased((-1, 2))
        assert (view.get_aliased(), view.is_aliased, view.shape, view.strides) == (
            y,
            True,
            (3, 2),
            (2, 1),
        )
        assert view.data_ptr == y.data_ptr
        assert not np.asarray(x).flags.writeable
        np.asarray(view)[...] = [1, 2]
        with refused("(100, 100) does not fit in (2, 3)"):
            y.aliased((100, 100))

    assert op(name)(np.ones((2, 3))).tolist() == [[1, 2, 1], [2, 1, 2]]


def test_expressions_compute_compare_and_hash_as_integers_do():
    three, n = trtp.ShapeExpr(3), trtp.ShapeExpr(opweld.Dim.symbol("n"))
    assert not three == 4  # noqa: SIM201
    assert [
        int(each)
        for each in (
            2 * three,
            three % 2,
            7 // three,
            np.int32(5) - three,
            trtp.cdiv(7, three),
            trtp.min(2, three),
            trtp.max(three, 2),
        )
    ] == [6, 1, 2, 2, 3, 2, 3]
    assert {three: 1, n + 1: 2}[1 + n] == 2
    assert (three / 2, abs(1 - three), +three, 2**three) == (1.5, 2, 3, 8)
    assert [type(each + 1) for each in (trtp.SymInt8(1), trtp.SymInt16(n), trtp.SymInt32(1))] == [
        trtp.SymInt8,
        trtp.SymInt16,
        trtp.SymInt32,
    ]
    assert (repr(trtp.SymInt32(4)), trtp.SymInt32(4).is_constant, trtp.ShapeExpr().is_fake) == (
        "SymInt32[4]",
        True,
        True,
    )
    for wrong, message in [
        (lambda: bool(n == 4), "n"),
        (lambda: trtp.cdiv(three, 0), "zero"),
        (lambda: trtp.ShapeExpr(2.5), "not an integer"),
        (lambda: trtp.SymInt8(128), "does not fit"),
        (lambda: n * 0.5, "n varies"),
    ]:
        with refused(message):
            wrong()


def test_a_data_dependent_extent_takes_arithmetic_and_like():
    def describe(x: TensorDesc) -> tuple[TensorDesc, TensorDesc]:
        size = trtp.size_tensor(1, x.shape_expr[0])
        return trtp.from_shape_expr([1 + 2 * size.expr()], trtp.float32).like(), size

    plugin_id = declare(describe)

    @trtp.autotune(plugin_id)
    def combinations(x, outputs: tuple[TensorDesc, trtp.SizeTensorDesc]):
        size = outputs[1]
        assert (size.is_size_tensor, size.index, size.opt, size.upper_bound) == (True, 1, 1, 3)
        return []

    @trtp.cpu_impl(plugin_id)
    def body(x, outputs):
        assert (outputs[0].is_data_dependent, outputs[0].shape) == (True, (7,))
        np.asarray(outputs[0])[...], np.asarray(outputs[1])[...] = 9, 2

    assert op(plugin_id)(np.ones(3))[0].tolist() == [9] * 5


def test_combinations_follow_tensorrts_grammar():
    from opweld.plugin._autotune import tactics_by_formats

    def count(*combinations, positions=3):
        return len(tactics_by_formats(list(combinations), positions))

    assert count(trtp.AutoTuneCombination("FP32|FP16, FP32|FP16, INT32")) == 2
    assert count(trtp.AutoTuneCombination("FP32*FP16, FP32*FP16, INT32", "LINEAR*HWC")) == 4 * 8
    assert count(trtp.AutoTuneCombination(", ".join(["FP32*FP16"] * 7)), positions=7) == 128
    first = trtp.AutoTuneCombination()
    first.pos(0, "FP32")
    first.tactics([2])
    assert list(
        tactics_by_formats([first, trtp.AutoTuneCombination("FP32", None, [1, 2])], 1).values()
    ) == [[2, 1]]
    for wrong, message in [
        (lambda: trtp.AutoTuneCombination("FP23"), "FP23"),
        (lambda: first.pos([0], "FP16"), "already"),
        (lambda: first.tactics([0]), "positive"),
    ]:
        with refused(message):
            wrong()


def no_annotation(x) -> TensorDesc: ...
def late_input(k: int, x: TensorDesc) -> TensorDesc: ...
def list_attribute(x: TensorDesc, k: list[int]) -> TensorDesc: ...
def no_result(x: TensorDesc): ...
def reserved(x: TensorDesc, stream: int) -> TensorDesc: ...
def wrong_default(x: TensorDesc, k: int = 0.5) -> TensorDesc: ...
def plain(x: TensorDesc) -> TensorDesc: ...


@pytest.mark.parametrize(
    ("plugin_id", "function", "message"),
    [
        ("test::a", no_annotation, "x must be annotated as TensorDesc, int,"),
        ("test::a", late_input, "comes after an attribute; expected (input: TensorDesc,"),
        ("test::a", list_attribute, "k must be annotated"),
        ("test::a", no_result, "its result must be annotated"),
        ("test::a", reserved, "stream is reserved"),
        ("test::a", wrong_default, "the default of k must be int"),
        ("trt::a", plain, "is reserved"),
        ("test::a.b", plain, "no dots"),
        ("a", plain, "'namespace::name'"),
        ("style::wrap", plain, "registered already"),
    ],
)
def test_a_bad_register_function_is_refused_at_once(plugin_id, function, message):
    with refused(message):
        trtp.register(plugin_id)(function)


def test_a_bad_body_is_refused_with_the_expected_signature(name):
    def mistyped(x: TensorDesc, outputs, stream): ...
    def mistyped_attribute(x: Tensor, k: float, outputs, stream): ...

    expected = (
        "expected (x: Tensor, [k: int], outputs: tuple[Tensor, ...], stream: int, [tactic: int]"
    )
    for function, message in [
        (lambda y, outputs, stream: None, "must start with the inputs x"),
        (lambda x, outputs: None, "lacks the parameter stream"),
        (lambda x, j, outputs, stream: None, "j is not an attribute"),
        (mistyped, "x is annotated"),
        (mistyped_attribute, "k is annotated"),
    ]:
        with refused(message, expected):
            trtp.impl(name)(function)
    with refused("test::nothing is not registered"):
        trtp.impl("test::nothing")(mistyped)
