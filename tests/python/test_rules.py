"""What the passes make of a graph: its steps, its weights, and what `inspect` says of them."""

import pytest
import torch
from support import BUILD, command, needs_gpu, needs_hopper, refused, relative_error
from torch.nn import functional

import opweld
from opweld import ops

FUSING_PACK = BUILD / "tests/libfusing_ops.so"
fusing = opweld.load_pack(FUSING_PACK)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def fast(device):
    """Where any formula can be an epilogue."""
    if device == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("it needs sm_90")
    return {"device": device, "precision": "fp16" if device == "cuda" else "fp32"}


def engine_of(function, inputs, weights=(), **options):
    def define(graph):
        values = [graph.input(name, "f32", x.shape) for name, x in inputs.items()]
        graph.output("y", function(*values, *map(graph.constant, weights)))

    return opweld.open_engine(define, **options)


def count_steps(engine):
    return len(engine.steps().splitlines())


def count_gemm_steps(engine):
    """Without the casts that a lower precision gives its inputs."""
    return count_steps(engine) - (len(engine.inputs) if engine.precision == "fp16" else 0)


def test_a_norm_and_the_rotary_embedding_after_it_are_one_step(device):
    def ours(x, weight, cosines, sines):
        heads = written_norm(x, weight).transpose([0, 2, 1, 3])
        return heads * cosines + ops.concat(-heads[..., 32:], heads[..., :32], axis=-1) * sines

    x, weights = torch.randn(2, 9, 3, 64), [torch.randn(64), *torch.randn(2, 9, 64)]
    heads = (functional.layer_norm(x, [64]) * weights[0]).transpose(1, 2)
    turned = torch.cat([-heads[..., 32:], heads[..., :32]], -1)
    engine = engine_of(ours, {"x": x}, weights, device=device)
    # The CPU has vector code for a norm alone.
    assert count_steps(engine) == (1 if device == "cuda" else 2)
    assert relative_error(engine.run(x=x)["y"], heads * weights[1] + turned * weights[2]) < 1e-6


def test_odd_widths_are_right_with_a_tied_table(fast):
    ids, table, bias = torch.randint(1001, (300,)), torch.randn(1001, 132) / 12, torch.randn(1001)

    def define(graph):
        weight = graph.constant(table)
        hidden = ops.gather(weight, graph.input("ids", "i64", [300]))
        graph.output("y", ops.linear(hidden, weight, graph.constant(bias)))

    engine = opweld.open_engine(define, **fast)
    assert ("[300,1008]" in engine.steps()) == (fast["device"] == "cuda")
    assert relative_error(engine.run(ids=ids)["y"], table[ids] @ table.T + bias) < 1e-3


def test_projections_are_packed_though_one_has_no_bias(device):
    def ours(x, first, second, bias):
        return ops.concat(ops.linear(x, first, bias), ops.linear(x, second), axis=0)

    x, weights = torch.randn(5, 16), [*torch.randn(2, 8, 16), torch.randn(8)]
    engine = engine_of(ours, {"x": x}, weights, device=device)
    assert engine.steps().count("opweld::linear") == 1
    expected = torch.cat([x @ weights[0].T + weights[2], x @ weights[1].T])
    assert relative_error(engine.run(x=x)["y"], expected) < 1e-6


def written_norm(x, weight):
    centred = x - ops.reduce_mean(x, axes=[-1], keep_axes=True)
    variance = ops.reduce_mean(centred * centred, axes=[-1], keep_axes=True)
    return centred / ops.sqrt(variance + 1e-5) * weight


ONE_KERNEL = {
    "a written-out norm": (written_norm, lambda x, w: functional.layer_norm(x, [64], w)),
    "rotary": (
        lambda x, w: x * w + ops.concat(-x[..., 32:], x[..., :32], axis=-1) * w,
        lambda x, w: x * w + torch.cat([-x[..., 32:], x[..., :32]], -1) * w,
    ),
    "a concat between formulas": (
        lambda x, w: ops.tanh(ops.concat(x * w, ops.relu(x), axis=1)),
        lambda x, w: torch.cat([x * w, x.relu()], 1).tanh(),
    ),
    "a softmax of a padded formula": (
        lambda x, w: ops.softmax(ops.pad(x * w, pads=[0, 0, 1, 2]), axis=1),
        lambda x, w: functional.pad(x * w, [0, 0, 1, 2]).softmax(1),
    ),
    "a pack's formula with indices": (
        lambda x, w: fusing.roll(ops.exp(x), shift=3) * w,
        lambda x, w: x.exp().roll(3, -1) * w,
    ),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_formulas_become_one_kernel(device, name):
    ours, theirs = ONE_KERNEL[name]
    x, weight = torch.randn(3, 5, 64), torch.randn(64)
    engine = engine_of(ours, {"x": x}, [weight], device=device)
    assert count_steps(engine) == 1
    torch.testing.assert_close(engine.run(x=x)["y"], theirs(x, weight))


@opweld.pointwise
def squared_relu(x):
    return opweld.maximum(x, 0) ** 2


@pytest.mark.parametrize("rows", [3, 300, 9000])
def test_a_users_formula_is_an_epilogue_with_row_column_and_tile_operands(fast, rows):
    x, weight = torch.randn(rows, 64), torch.randn(96, 64) / 8
    operands = [torch.randn(rows, 1), torch.randn(96), torch.randn(rows, 96)]
    engine = engine_of(
        lambda x, w, a, b, c: squared_relu(ops.linear(x, w) * a + b) - c,
        {"x": x},
        [weight, *operands],
        **fast,
    )
    assert count_gemm_steps(engine) == 1
    expected = (x @ weight.T * operands[0] + operands[1]).relu() ** 2 - operands[2]
    assert relative_error(engine.run(x=x)["y"], expected) < 2e-3


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_gated_unit_is_one_gemm(fast, is_packed):
    x, weight = torch.randn(70, 64), torch.randn(256, 64) / 8

    def packed(x, both):
        gate, up = ops.linear(x, both).split(-1, [128, 128])
        return ops.silu(gate) * up

    def apart(x, gate, up):
        return ops.silu(ops.linear(x, gate)) * ops.linear(x, up)

    function, weights = (packed, [weight]) if is_packed else (apart, weight.split(128))
    engine = engine_of(function, {"x": x}, weights, **fast)
    assert count_gemm_steps(engine) == 1
    expected = functional.silu(x @ weight[:128].T) * (x @ weight[128:].T)
    assert relative_error(engine.run(x=x)["y"], expected) < 2e-3


@pytest.mark.parametrize("biased", [0, 1])
def test_a_gated_unit_with_one_bias_is_one_gemm(fast, biased):
    x, bias = torch.randn(70, 64), torch.randn(128)
    weights = [*(torch.randn(2, 64, 128) / 8), bias]

    def unit(silu, x, gate, up, bias):
        halves = [x @ gate, x @ up]
        halves[biased] = halves[biased] + bias
        return silu(halves[0]) * halves[1]

    engine = engine_of(lambda x, *rest: unit(ops.silu, x, *rest), {"x": x}, weights, **fast)
    assert count_gemm_steps(engine) == 1
    assert relative_error(engine.run(x=x)["y"], unit(functional.silu, x, *weights)) < 2e-3


def test_a_formula_after_a_convolution_is_its_epilogue(fast):
    x, weight, gain = (
        torch.randn(2, 16, 9, 9),
        torch.randn(32, 16, 3, 3) / 12,
        torch.randn(32, 1, 1),
    )
    engine = engine_of(
        lambda x, w, g: ops.silu(ops.conv2d(x, w, padding=1)) * g, {"x": x}, [weight, gain], **fast
    )
    assert "opweld::fused" not in engine.steps()
    expected = functional.silu(functional.conv2d(x, weight, padding=1)) * gain
    assert relative_error(engine.run(x=x)["y"], expected) < 2e-3


@pytest.mark.parametrize("is_gated", [False, True])
def test_a_packs_own_kernel_takes_an_epilogue(device, is_gated):
    inputs = {"a": torch.randn(5), "b": torch.randn(140)}
    product = torch.outer(*inputs.values())
    torch.testing.assert_close(
        fusing.outer(*(x.to(device) for x in inputs.values())).cpu(), product
    )

    def finish(y, a):
        return y[:, :70] * y[:, 70:] if is_gated else abs(y) + a[:, None]

    engine = engine_of(lambda a, b: finish(fusing.outer(a, b), a), inputs, device=device)
    assert count_steps(engine) == 1
    torch.testing.assert_close(engine.run(**inputs)["y"], finish(product, inputs["a"]))


@needs_gpu
@needs_hopper
def test_a_packs_own_kernel_takes_a_tensor_map_on_cuda():
    x = torch.randn(21, 32, device="cuda")
    assert torch.equal(fusing.copy_rows(x), x)


def test_a_matmul_by_a_constant_gets_what_a_linear_does(fast):
    x, weight, bias = torch.randn(2, 7, 64), torch.randn(64, 32) / 8, torch.randn(32)
    engine = engine_of(lambda x, w, b: ops.gelu(x @ w + b), {"x": x}, [weight, bias], **fast)
    assert count_gemm_steps(engine) == 1
    assert relative_error(engine.run(x=x)["y"], functional.gelu(x @ weight + bias)) < 2e-3
    options = {"device": fast["device"], "precision": "int8", "ranges": {"*": 4}}
    assert "quantized_linear" in engine_of(ops.matmul, {"x": x}, [weight], **options).steps()


def test_equal_nodes_and_tied_weights_exist_once(device, tmp_path):
    table, ids = torch.randn(1000, 64), torch.tensor([3, 999])

    def define(graph):
        ids = graph.input("ids", "i64", [2])
        first, second = (ops.gather(graph.constant(table), ids) for _ in range(2))
        graph.output("y", first @ graph.constant(table).transpose([1, 0]))
        graph.output("z", second @ graph.constant(table.T.contiguous()))

    engine = opweld.open_engine(define, device=device)
    engine.save(tmp_path / "tied.engine")
    assert command("inspect", tmp_path / "tied.engine")["constant_bytes"] == table.nbytes
    assert engine.steps().count("opweld::gather") == engine.steps().count("opweld::linear") == 1
    for found in engine.run(ids=ids).values():
        assert relative_error(found, table[ids] @ table.T) < 1e-6


def test_a_long_chain_of_formulas_and_views_is_right():
    def chain(x, tanh, transpose):
        for step in range(120):
            x = tanh(x) * 1.5
            x = transpose(x, [0, 2, 1]) if step % 2 else x.reshape([-1, 8, 6])
        return x

    def define(graph):
        x = graph.input("x", "f32", [("rows", 1, 4, 16), 6, 8])
        graph.output("y", chain(x, ops.tanh, opweld.Value.transpose))

    x = torch.randn(3, 6, 8)
    found = opweld.open_engine(define, device="cpu").run(x=x)["y"]
    torch.testing.assert_close(found, chain(x, torch.tanh, torch.permute))


def test_shapes_that_are_computed_leave_no_steps(device):
    def define(graph):
        x = graph.input("x", "f32", [("n", 1, 4, 9), ("m", 2, 4, 6), 4])
        shape = ops.shape_of(x)
        flat = ops.reshape(x, ops.concat(shape[:1] * shape[1:2], shape[2:], axis=0))
        half = ops.slice(flat, ops.concat(shape[:1] * 0, shape[1:2] // 2, axis=0), axis=0)
        graph.output("y", ops.broadcast(half[:, :1], ops.maximum(ops.shape_of(half), 1)) + 1)

    engine = opweld.open_engine(define, device=device)
    assert count_steps(engine) == 1
    for shape in [(1, 2, 4), (9, 5, 4)]:
        x = torch.randn(shape)
        expected = x.reshape(-1, 4)[: shape[1] // 2, :1].expand(-1, 4) + 1
        assert torch.equal(engine.run(x=x)["y"], expected)


def test_a_dynamic_extent_of_1_broadcasts(device):
    def define(graph):
        a, b = (graph.input(name, "f32", [(f"{name}_rows", 1, 4, 9), 8]) for name in "ab")
        graph.output("y", ops.softmax(a * b + a, axis=0))

    engine = opweld.open_engine(define, device=device)
    for rows in [(1, 5), (5, 1), (5, 5), (1, 1)]:
        a, b = (torch.randn(count, 8) for count in rows)
        torch.testing.assert_close(engine.run(a=a, b=b)["y"], (a * b + a).softmax(0))
    with refused("do not broadcast"):
        engine.run(a=torch.ones(2, 8), b=torch.ones(3, 8))


def test_a_formula_of_constants_with_two_results_is_folded(device):
    both = opweld.rowwise(lambda w: (w * 2, opweld.row_sum(w)))
    x, weight = torch.randn(4, 6), torch.randn(4, 6)

    def function(x, w):
        doubled, total = both(w)
        return x * doubled + total

    engine = engine_of(function, {"x": x}, [weight], device=device)
    assert count_steps(engine) == 1
    torch.testing.assert_close(engine.run(x=x)["y"], x * weight * 2 + weight.sum(1, True))


@pytest.fixture
def traced(tmp_path):
    def define(graph):
        x = graph.input("x", "f32", [("rows", 1, 8, 64), 64])
        with graph.scope("up"):
            hidden = squared_relu(x @ graph.constant(torch.randn(64, 256)))
        with graph.scope("down"):
            y = hidden @ graph.constant(torch.randn(256, 64)) + x
        graph.output("y", y)
        graph.output("z", ops.tanh(y))

    opweld.open_engine(define, device="cpu").save(tmp_path / "block.engine")
    return tmp_path / "block.engine"


def test_inspect_tells_which_rules_fired_and_why_others_did_not(traced):
    passes = command("inspect", traced, "--passes")["passes"]
    events = {(each["rule"], each["fired"]): each for step in passes for each in step["rules"]}
    assert events["matmul by a constant", True]["node"] == "down/matmul"
    assert events["residual into GEMM", True]["node"] == "down/add"
    assert events["formula into epilogue", True]["node"].startswith("up/")
    assert "is read elsewhere too" in events["formula into epilogue", False]["reason"]


def test_inspect_shows_the_graph_after_any_pass(traced):
    graphs = [
        command("inspect", traced, "--after", name)["graph"] for name in ("source", "linears")
    ]
    assert [graph.count("opweld::linear") for graph in graphs] == [0, 2]
    assert "epilogues" in command("inspect", traced, "--after", "nothing", status=1)["error"]


def test_a_step_names_the_operators_in_its_epilogue(fast, tmp_path):
    @opweld.pointwise
    def cubed(x):
        return x * x * x

    def model(x, first, second):
        return opweld.tanh(cubed(x @ first)) @ second

    weights = [torch.randn(64, 128) / 8, torch.randn(128, 32) / 8]
    engine_of(model, {"x": torch.randn(16, 64)}, weights, **fast).save(tmp_path / "model.engine")
    steps = opweld.open_engine(tmp_path / "model.engine", **fast).steps()
    [fused] = [line for line in steps.splitlines() if "cubed" in line]
    assert "(opweld::linear)" in fused
    assert fused.endswith("[16,128], with the epilogue python::cubed+opweld::tanh")
    assert fast["device"] == "cuda" or steps.count("epilogue") == 1
