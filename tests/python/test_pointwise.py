import operator
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import DEMO_PACK, refused

import opweld
from opweld import ops

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
UNARY = ["neg", "abs", "invert", "floor", "ceil"]
BINARY = [
    "add",
    "sub",
    "mul",
    "floordiv",
    "mod",
    "and_",
    "or_",
    "xor",
    "lshift",
    "rshift",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
    "minimum",
    "maximum",
]
INEXACT = ["exp", "log", "tanh", "erf", "sigmoid", "sqrt", "rsqrt", "sin", "cos", "truediv", "pow"]


def random_formula(rng, count, depth=2):
    """A tree of exact operations, with at most one inexact one at its root."""
    if depth == 0 or (depth == 1 and rng.random() < 0.3):
        return rng.randrange(count)
    name = rng.choice([*UNARY, *BINARY, "where", "clamp", "to"] + INEXACT * (depth == 2))
    arity = 3 if name in ("where", "clamp") else 2 if name in [*BINARY, "truediv", "pow"] else 1
    operands = [random_formula(rng, count, depth - 1) for _ in range(arity)]
    if name == "to":
        operands.append(rng.choice(["bool", "float32", "float64"]))
    elif name in BINARY[:-2] and rng.random() < 0.25:
        operands[1] = [rng.choice([True, 2, 3, 0.5, -1.5])]
    return name, *operands


def evaluate(tree, inputs, library):
    if not isinstance(tree, tuple):
        return inputs[tree] if isinstance(tree, int) else tree[0]
    name, *operands = tree
    if name == "to":
        dtype = operands[1] if library is opweld else getattr(torch, operands[1])
        return evaluate(operands[0], inputs, library).to(dtype)
    values = [evaluate(operand, inputs, library) for operand in operands]
    if name == "where":
        values[0] = values[0] != 0
    return (getattr(operator, name, None) or getattr(library, name))(*values)


def random_shape(rng):
    while True:
        shape = [rng.choice([1, 2, 3, 3, 5, 16, 32, 48, 67, 80]) for _ in range(rng.randint(0, 5))]
        if np.prod(shape) < 50_000:
            return shape if rng.random() > 0.03 else [*shape, 0]


def scattered(rng, values, device):
    """The same values as a view with permuted, reversed, stepped and offset axes."""
    if rng.random() < 0.3:
        return opweld.as_tensor(values.to(device, copy=True))
    order = list(range(values.ndim))
    if rng.random() < 0.5:
        rng.shuffle(order)
    steps = [rng.choice([1, 1, 1, 1, -1, -1, 2]) for _ in order]
    starts = [rng.choice([0, 0, 0, 0, 0, 1, 16]) for _ in order]
    layout = list(zip(order, steps, starts, strict=True))
    padded = values.permute(order).flip([i for i, step in enumerate(steps) if step < 0])
    base = torch.ones(
        [values.shape[a] * abs(step) + start for a, step, start in layout], dtype=values.dtype
    )
    inside = tuple(slice(start, None, abs(step)) for _, step, start in layout)
    base[inside] = padded
    view = opweld.as_tensor(base.to(device))[inside]
    view = view[tuple(slice(None, None, -1 if step < 0 else 1) for step in steps)]
    return view.permute([order.index(axis) for axis in range(values.ndim)])


def random_values(rng, shape, dtype):
    shape = [
        1 if rng.random() < 0.15 else extent for extent in shape[rng.choice([0, 0, 0, 1, 9]) :]
    ]
    values = torch.randint(0 if dtype == torch.uint8 else -6, 7, shape)
    if not dtype.is_floating_point:
        return values.to(dtype)
    specials = torch.tensor([torch.nan, torch.inf, -torch.inf])[torch.randint(3, shape)]
    return torch.where(torch.rand(shape) < 0.05, specials, values / 4).to(dtype)


def to_torch(tensor):
    return torch.from_dlpack(tensor.to("cpu"))


def as_operator(tree):
    return opweld.pointwise(lambda a, b, c: evaluate(tree, (a, b, c), opweld))


@pytest.mark.parametrize("batch", range(8))
def test_random_formulas_strides_and_types_agree_with_pytorch(device, batch):
    compared = 0
    for seed in range(batch * 1000, batch * 1000 + (60 if device == "cuda" else 400)):
        rng = random.Random(seed)
        torch.manual_seed(seed)
        shape, tree = random_shape(rng), random_formula(rng, 3)
        inputs = [random_values(rng, shape, rng.choice(FLOATS + INTEGERS)) for _ in range(3)]
        # PyTorch rounds a 16-bit float after each operation; a formula does it once.
        widened = [x.float() if x.dtype in FLOATS[:2] else x for x in inputs]
        try:
            dtype = evaluate(tree, inputs, torch).dtype
            expected = evaluate(tree, widened, torch).to(dtype)
        except (RuntimeError, NotImplementedError, TypeError):
            continue
        expected = expected.expand(torch.broadcast_shapes(*(x.shape for x in inputs)))
        views = [scattered(rng, x, device) for x in inputs]
        out = scattered(rng, torch.empty_like(expected), device) if rng.random() < 0.4 else None
        found = to_torch(as_operator(tree)(*views, out=out))
        context = f"seed {seed}: {tree} on {[(x.dtype, x.shape) for x in inputs]}"
        torch.testing.assert_close(
            found, expected, equal_nan=True, msg=lambda m, c=context: f"{c}\n{m}"
        )
        compared += 1
    assert compared > (20 if device == "cuda" else 150)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64", "float32", "float64"])
def test_random_views_agree_with_numpy(device, dtype):
    def formula(a, b):
        return a * b - a, a // b, a % b

    op = opweld.pointwise(formula)
    for seed in range(10 if device == "cuda" else 60):
        rng = random.Random(seed)
        shape = random_shape(rng)
        a, b = (
            np.random.default_rng([seed, i]).integers(-99, 99, shape).astype(dtype) for i in (0, 1)
        )
        views = [
            scattered(rng, torch.from_numpy(np.array(x).view(dtype.removeprefix("u"))), device)
            for x in (a, b)
        ]
        with np.errstate(all="ignore"):
            for found, expected in zip(
                op(*(v.reinterpret(dtype) for v in views)), formula(a, b), strict=True
            ):
                np.testing.assert_array_equal(np.asarray(found.to("cpu")), expected, strict=True)


@opweld.pointwise
def swiglu(a, b):
    return a * opweld.sigmoid(a) * b


def test_the_usual_call_with_a_reversed_input_and_an_output():
    x, y, z = np.random.default_rng(0).random((3, 100))
    assert swiglu(x, y[::-1], out=z) is z
    np.testing.assert_allclose(z, x / (1 + np.exp(-x)) * y[::-1])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(2, 144, 208), (3, 45, 131), (2, 640, 3), (2, 3, 640)], ids=str)
def test_transposed_and_interleaved_copies(device, dtype, shape):
    x = torch.randint(200, shape).to(device, dtype)
    for flipped in ([], [2], [1]):
        view = opweld.as_tensor(x)
        view = view.flip(flipped[0]) if flipped else view
        assert torch.equal(torch.from_dlpack(view.permute([0, 2, 1]).clone()), x.flip(flipped).mT)


def test_numbers_are_passed_at_run_time_and_widen_nothing(device):
    axpy = opweld.pointwise(lambda x, y, a=2: a * x + y)
    x = torch.arange(4, device=device, dtype=torch.int16)
    for a in (3, -4, 0.5, 1e30, True):
        torch.testing.assert_close(axpy(x, x, a), a * x + x)
    torch.testing.assert_close(axpy(x.half(), y=np.float64(0.1)), 2 * x.half() + 0.1)
    torch.testing.assert_close(opweld.pointwise(lambda x: axpy(x, 1) * 2)(x), 4 * x + 2)


@pytest.mark.parametrize(
    ("promotion", "expected"),
    [
        ("default", ["bool", "int16", "float16"]),
        ("int_to_float", ["float32", "float32", "float16"]),
        ("always_bool", ["bool", "bool", "bool"]),
        ("bool_to_long", ["int64", "int16", "float16"]),
    ],
)
def test_the_kinds_of_promotion(promotion, expected):
    both = opweld.pointwise(lambda a, b: (a + b, a + b), promotion=[promotion, "always_bool"])
    for types, dtype in zip(
        [("bool", "bool"), ("int8", "uint8"), ("float16", "int64")], expected, strict=True
    ):
        total, flag = both(*(np.ones(1, each) for each in types))
        assert (total.dtype, total[0], flag.dtype) == (dtype, 1 if dtype == "bool" else 2, "bool")


def test_a_warm_call_keeps_every_rule(device, demo):
    x = torch.tensor([1 + 2j, 3 + 4j], device=device)
    for _ in range(2):
        assert ops.add(x.real, x.conj().imag).tolist() == [-1, -1]
        assert demo.add_scalar(x.real, value=2).tolist() == [3, 5]
        assert demo.non_zero(x.real - 1)[0].tolist() == [[1]]
        with refused("the shapes do not broadcast"):
            ops.add(x.real, torch.ones(3, device=device))
        with refused("opweld::add: a: complex numbers are not supported"):
            ops.add(x, x)


def test_half_precision_computes_in_f32(device):
    x = torch.full([3], 300, dtype=torch.float16, device=device)
    assert opweld.pointwise(lambda x: x * x / 300)(x).tolist() == [300] * 3


def test_outputs_follow_the_inputs_layout(device):
    x = torch.randn(2, 5, 4, 3, device=device).to(memory_format=torch.channels_last)
    for _ in range(2):
        y = swiglu(x[0, :, :1], x)
        assert y.stride() == x.stride()
        torch.testing.assert_close(y, torch.nn.functional.silu(x[0, :, :1]) * x)


def test_outputs_may_be_given_and_may_overlap_the_inputs(device):
    x = torch.arange(100_000, device=device, dtype=torch.float32)
    before = x.clone()
    assert ops.add(x, x, out=x) is x
    ops.add(x[:-1], x[:1] + 1, out=x[1:])
    assert torch.equal(x[1:], 2 * before[:-1] + 1)
    square = before[:90_000].view(300, 300)
    expected = square + square.T
    assert torch.equal(ops.add(square, square.T, out=square), expected)

    split = opweld.pointwise(lambda x: (x // 2, x % 2))
    wide = torch.empty(3, device=device, dtype=torch.float64)
    halves, rests = split(torch.arange(3, device=device), out=(None, wide))
    assert (halves.tolist(), rests is wide, wide.tolist()) == ([0, 0, 1], True, [0, 1, 0])


def test_what_would_go_wrong_is_refused(device):
    x = torch.ones(4, device=device)
    with refused("out is an output, but its elements overlap"):
        swiglu(x, x, out=x[:1].expand(4))
    with refused("the output out is f32[4], but was given as f32[2,4]"):
        swiglu(x, x, out=torch.ones(2, 4, device=device))
    with refused("the result is f32, which cannot safely be stored as i64"):
        swiglu(x, x, out=x.long())
    with refused("out1 shares its memory"):
        opweld.pointwise(lambda x: (x, x))(x + 1, out=(x, x))
    for number in (x.cfloat(), 1j):
        with refused("complex numbers are not supported"):
            swiglu(x, number)
    with refused("a formula cannot branch on an element"):
        opweld.pointwise(lambda x: x if x > 0 else 0)(x)
    with refused("& takes integers and bools, not f32"):
        opweld.pointwise(lambda x: x & 1)(x)
    with refused("missing a required argument: 'b'"):
        swiglu(x)


def test_indices_past_2_to_the_31(device):
    if device != "cuda":
        pytest.skip("the CPU's indices are always 64 bits wide")
    x = torch.randint(100, (50_000, 48_000), dtype=torch.uint8, device=device)
    view = opweld.as_tensor(x)
    assert torch.equal(ops.add(x, x), x + x)
    assert torch.equal(ops.add(x, x[0]), x + x[0])
    assert torch.equal(torch.from_dlpack(view.permute([1, 0]).clone()), x.T)
    assert torch.equal(torch.from_dlpack(view[::-1, 1::7].clone()), x[:, 1::7].flip(0))


def random_graph(rng, graph, exposes_everything):
    values = [
        graph.input(name, dtype, [("n", 1, 4, 9), 6])
        for name, dtype in (("a", "f16"), ("b", "i32"))
    ]
    row = graph.constant(np.arange(6, dtype=np.float16))
    steps = [
        lambda x, y: x + y,
        lambda x, y: x * y,
        lambda x, y: swiglu(ops.tanh(x), y),
        lambda x, y: opweld.pointwise(lambda x, y, k: (x < y, x - k))(x, y, 1.5)[1],
        lambda x, y: ops.relu(x) - row,
        lambda x, y: ops.flip(x, axis=-1),
        lambda x, y: ops.sigmoid(x.transpose([1, 0])).transpose([1, 0]),
        lambda x, y: (x.reshape([-1]) * 0.5).reshape(x.shape),
        lambda x, y: ops.broadcast(x.slice(1, 2, 3), x.shape),
    ]
    for index in range(rng.randint(2, 8)):
        values.append(rng.choice(steps)(values[-1], rng.choice(values)))
        if exposes_everything:
            graph.output(f"step{index}", values[-1])
    graph.output("y", values[-1])


def test_fused_and_unfused_graphs_agree(device):
    steps = [0, 0]
    for seed in range(12 if device == "cuda" else 150):
        engines = [
            opweld.open_engine(
                lambda graph, s=seed, e=exposes: random_graph(random.Random(s), graph, e),
                device=device,
                precision="fp32",
            )
            for exposes in (False, True)
        ]
        inputs = {
            "a": torch.randn(seed % 9 + 1, 6).half(),
            "b": torch.randint(-3, 4, (seed % 9 + 1, 6)).int(),
        }
        torch.testing.assert_close(
            *(engine.run(**inputs)["y"] for engine in engines), equal_nan=True
        )
        steps = [
            count + len(engine.steps().splitlines())
            for count, engine in zip(steps, engines, strict=True)
        ]
    assert steps[0] < steps[1] / 2


def test_a_chain_with_views_and_a_packs_operator_is_one_kernel_that_needs_no_pack(
    device, demo, tmp_path
):
    def define(graph):
        image = graph.input("image", "u8", [("batch", 1, 2, 4), 8, 16, 3])
        scaled = image / 255.0 - graph.constant(np.array([1, 2, 3], np.float32)) * 0.1
        planes = ops.flip(scaled, axis=3).transpose([0, 3, 1, 2])
        graph.output("y", demo.swiglu(planes, swiglu(planes, 2)).slice(2, 1, 5))

    opweld.open_engine(define, device=device, precision="fp32").save(tmp_path / "a.engine")
    assert not opweld.open_engine(define, device=device, precision="fp32").was_built
    engine = opweld.open_engine(tmp_path / "a.engine")
    assert len(engine.steps().splitlines()) == 1
    image = torch.randint(256, (3, 8, 16, 3), dtype=torch.uint8)
    planes = (image / 255 - torch.tensor([1, 2, 3]) * 0.1).flip(3).permute(0, 3, 1, 2)
    expected = torch.nn.functional.silu(planes) ** 2 * 2
    torch.testing.assert_close(engine.run(image=image)["y"], expected[:, :, 1:5])


def test_a_packs_formula_runs_where_there_is_no_compiler(device, tmp_path):
    if device != "cuda":
        pytest.skip("the CPU never needs one")
    # A library that is not NVRTC stands in front of the real one.
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libnvrtc.so.13").symlink_to(DEMO_PACK)
    program = f"""import numpy as np, opweld
swiglu = opweld.load_pack({str(DEMO_PACK)!r}).swiglu
x = opweld.as_tensor(np.array([100, 200, 300], np.float32)).to("cuda")
print(*(np.asarray(swiglu(x, y).to("cpu")).tolist() for y in (x, x[::-1])))
opweld.ops.add(x, x)"""
    environment = os.environ | {"CUDAToolkit_ROOT": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, env=environment
    )
    assert result.stdout == "[10000.0, 40000.0, 90000.0] [30000.0, 40000.0, 30000.0]\n"
    assert "it has no nvrtcVersion" in result.stderr


def test_an_engine_with_a_changed_formula_is_not_taken_from_the_cache():
    def run(formula):
        def define(graph):
            graph.output("y", opweld.pointwise(formula)(graph.input("x", "f32", [1])))

        return opweld.open_engine(define, device="cpu").run(x=np.ones(1, np.float32))["y"][0]

    assert (run(lambda x: x + 1), run(lambda x: x + 2)) == (2, 3)
