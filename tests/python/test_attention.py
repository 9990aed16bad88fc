"""Attention at any size, under any mask, and with a user's formula on its scores."""

import math

import pytest
import torch
from support import needs_gpu, needs_hopper, refused, relative_error

import opweld
from opweld import ops

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
TOLERANCES = {"f32": 2e-6, "f16": 1e-3, "bf16": 8e-3}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def attended(q, k, v, modify=lambda scores: scores):
    """In f64. A query that sees no key gives zeros."""
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = modify(q.double() @ k.mT / math.sqrt(q.shape[-1]))
    return scores.softmax(-1).nan_to_num(0) @ v


def heads(dtype, batch, queries, keys, size, groups=(4, 2)):
    """q, k and v, as views of their projections."""
    shapes = [(queries, groups[0]), (keys, groups[1]), (keys, groups[1])]
    return [torch.randn(batch, *shape, size).to(TYPES[dtype]).transpose(1, 2) for shape in shapes]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("size", [8, 26, 32, 40, 64, 80, 128, 160, 256, 320, 512])
def test_any_head_size_is_right(device, dtype, size):
    q, k, v = heads(dtype, 2, 200, 333, size)
    found = ops.attention(*(x.to(device) for x in (q, k, v)))
    assert relative_error(found, attended(q, k, v)) < TOLERANCES[dtype]


@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize(("queries", "keys"), [(1, 700), (700, 1), (49, 49), (600, 600), (3, 0)])
@pytest.mark.parametrize("kinds", ["causal", "mask", "bias", "causal mask bias"])
def test_masks_combine(device, dtype, queries, keys, kinds):
    q, k, v = heads(dtype, 4, queries, keys, 64)
    # One text is whole, one padded on the right, one on the left, and one empty.
    mask = torch.arange(keys) < torch.tensor([[keys], [keys // 3], [keys], [0]])
    mask[2, : keys // 2] = False
    bias = torch.randn(4, queries, keys).to(q.dtype)
    bias[:, :, 5::7] = -math.inf
    given = {name: x.to(device) for name, x in [("mask", mask), ("bias", bias)] if name in kinds}

    def modify(scores):
        if "causal" in kinds:
            scores = scores.masked_fill(torch.ones(queries, keys).triu(1).bool(), -math.inf)
        if "mask" in kinds:
            scores = scores.masked_fill(~mask[:, None, None], -math.inf)
        return scores + bias if "bias" in kinds else scores

    found = ops.attention(*(x.to(device) for x in (q, k, v)), causal="causal" in kinds, **given)
    torch.testing.assert_close(
        found.cpu().double(), attended(q, k, v, modify), rtol=0, atol=5 * TOLERANCES[dtype]
    )


@pytest.mark.parametrize("scale", [-0.3, 1e7])
def test_a_scale_may_be_negative_or_huge(device, scale):
    q, k, v = heads("f16", 1, 150, 300, 64)
    found = ops.attention(*(x.to(device) for x in (q, k, v)), scale=scale)
    assert relative_error(found, attended(q, k, v, lambda scores: scores * 8 * scale)) < 2e-3


@pytest.mark.parametrize("dtype", TYPES)
def test_the_lowest_bias_on_every_key_leaves_them_all_alike(device, dtype):
    q, k, v = heads(dtype, 1, 130, 200, 64)
    bias = torch.full((130, 200), torch.finfo(q.dtype).min, dtype=q.dtype)
    found = ops.attention((q * 0).to(device), k.to(device), v.to(device), bias=bias.to(device))
    assert relative_error(found, attended(q * 0, k, v)) < TOLERANCES[dtype]


@opweld.pointwise
def soft_cap(score: opweld.Scalar) -> opweld.Scalar:
    return 2 * opweld.tanh(score / 2)


class InGraph:
    """What the formulas below need, for a graph's values."""

    where, clamp, cap = map(staticmethod, (ops.where, ops.clamp, soft_cap))
    abs = staticmethod(ops.abs)

    def __init__(self, graph, count):
        self.constant = graph.constant
        self.key = ops.arange(graph.shape([0, count]))
        self.query = self.key.reshape([count, 1])

    def look_up(self, table, index):
        return ops.gather(self.constant(table), index, axis=1)


class InTorch:
    where, clamp, abs = torch.where, torch.clamp, torch.abs

    def __init__(self, count):
        self.key = torch.arange(count)
        self.query = self.key[:, None]

    def constant(self, x):
        return x

    def cap(self, score):
        return 2 * torch.tanh(score / 2)

    def look_up(self, table, index):
        return table[:, index]


SLOPES = torch.tensor([0.5, 0.25, 0.125, 0.0625]).reshape(4, 1, 1)
TABLE = torch.linspace(-2, 2, 4 * 65).cos().reshape(4, 65) * 3
FORMULAS = {
    "soft cap": lambda f, s, real: f.cap(s),
    "ALiBi": lambda f, s, real: s - f.constant(SLOPES) * f.abs(f.query - f.key),
    "window": lambda f, s, real: f.where(f.abs(f.query - f.key) <= 100, s, -math.inf),
    "finite window": lambda f, s, real: s + f.where(f.abs(f.query - f.key) < 9, 0.0, -3e4),
    "chunks": lambda f, s, real: f.where(f.query // 150 == f.key // 150, s, -math.inf),
    "window and first keys": lambda f, s, real: f.where(
        (f.key <= f.query) & ((f.query - f.key < 64) | (f.key < 4)), s, -math.inf
    ),
    "relative bias": lambda f, s, real: (
        s + f.look_up(TABLE, f.clamp(f.key - f.query, -32, 32) + 32)
    ),
    "capped window with padding": lambda f, s, real: f.where(
        (f.query - f.key < 200) & real, f.cap(s), -math.inf
    ),
}


def scored_engine(formula, dtype, positions, device):
    def define(graph):
        q, k, v = (graph.input(name, dtype, [2, 4, positions, 64]) for name in "qkv")
        count = q.shape[2]
        real = graph.input("real", "bool", [2, positions]).reshape([2, 1, 1, count])
        scores = formula(InGraph(graph, count), q @ k.transpose([0, 1, 3, 2]) * 0.125, real)
        graph.output("y", ops.cast(ops.softmax(scores), to=dtype) @ v)

    return opweld.open_engine(define, device=device)


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize(
    ("dtype", "positions"), [("f16", 700), ("f16", ("positions", 1, 512, 1000)), ("f32", 700)]
)
def test_a_formula_on_the_scores_runs_inside_the_kernel(device, name, dtype, positions):
    engine = scored_engine(FORMULAS[name], dtype, positions, device)
    if device == "cuda":
        assert engine.steps().count("\n") == 1, engine.steps()
    for count in [positions] if isinstance(positions, int) else [1, 131, 1000]:
        q, k, v = (x.contiguous() for x in heads(dtype, 2, count, count, 64, (4, 4)))
        real = torch.arange(count) < torch.tensor([[count], [count // 3 + 1]])
        expected = attended(
            q, k, v, lambda s, n=count, r=real: FORMULAS[name](InTorch(n), s, r[:, None, None])
        )
        found = engine.run(q=q, k=k, v=v, real=real)["y"]
        assert relative_error(found, expected) < 3 * TOLERANCES[dtype]


@needs_gpu
def test_an_index_outside_a_table_of_biases_is_an_error():
    def formula(f, scores, real):
        return scores + f.look_up(TABLE, f.abs(f.key - f.query))

    engine = scored_engine(formula, "f16", ("positions", 1, 64, 300), "cuda")
    assert "fused_attention" in engine.steps()

    def run(count):
        q, k, v = (x.contiguous() for x in heads("f16", 2, count, count, 64, (4, 4)))
        return engine.run(q=q, k=k, v=v, real=torch.ones(2, count, dtype=torch.bool))["y"]

    assert run(65).isfinite().all()
    with refused("65"):
        run(66)


@needs_gpu
@pytest.mark.parametrize("order", [(2, 0, 1), (0, 2, 1), (2, 1, 0)])
def test_a_bias_may_be_a_transposed_view(order):
    """T5's has its heads last."""
    q, k, v = (x.contiguous() for x in heads("f16", 2, 200, 136, 64))
    bias = torch.randn(4, 200, 136).half()
    stored = bias.permute(*torch.tensor(order).argsort()).contiguous()

    def define(graph):
        inputs = [
            graph.input(name, "f16", x.shape) for name, x in zip("qkv", (q, k, v), strict=True)
        ]
        view = graph.input("stored", "f16", stored.shape).transpose(order)
        graph.output("y", ops.attention(*inputs, bias=view))

    found = opweld.open_engine(define, device="cuda").run(q=q, k=k, v=v, stored=stored)["y"]
    assert relative_error(found, attended(q, k, v, lambda s: s + bias)) < TOLERANCES["f16"]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("keys", "offset"), [(400, 0), (400, 2), (400, 1), (402, 0), (401, 0)])
def test_a_bias_may_have_any_alignment(device, dtype, keys, offset):
    q, k, v = heads(dtype, 2, 300, keys, 64)
    memory = torch.randn(offset + 4 * 300 * keys).to(device, q.dtype)
    bias = memory[offset:].view(4, 300, keys)
    found = ops.attention(*(x.to(device) for x in (q, k, v)), bias=bias)
    expected = attended(q, k, v, lambda scores: scores + bias.cpu())
    assert relative_error(found, expected) < TOLERANCES[dtype]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("causal", [False, True])
def test_a_nan_counts_among_keys_that_weigh_nothing(device, dtype, causal):
    q, k, v = heads(dtype, 1, 900, 900, 64)
    distances = torch.arange(900)[:, None] - torch.arange(900)
    bias = -distances.abs().to(q.dtype)
    bias[800, 5] = math.nan
    given = (x.to(device) for x in (q, k, v))
    found = ops.attention(*given, bias=bias.to(device), causal=causal).cpu()
    assert found[:, :, 800].isnan().all()
    found[:, :, 800] = 0
    hidden = (distances < 0) & causal
    expected = attended(q, k, v, lambda scores: (scores + bias).masked_fill(hidden, -math.inf))
    assert relative_error(found, expected) < TOLERANCES[dtype]


@needs_hopper
@pytest.mark.parametrize(("size", "typical"), [(26, 600), (32, 128), (64, 2048), (100, 512)])
def test_an_engine_for_one_length_takes_the_others(size, typical):
    def define(graph):
        shape = [8, 4, ("positions", 1, typical, 2048), size]
        graph.output(
            "y", ops.attention(*(graph.input(x, "f16", shape) for x in "qkv"), causal=True)
        )

    engine = opweld.open_engine(define, device="cuda")
    assert "hopper" in engine.steps()
    for count in (1, 77, 300, typical):
        q, k, v = (x.contiguous().cuda() for x in heads("f16", 8, count, count, size, (4, 4)))
        later = torch.ones(count, count).triu(1).bool().cuda()
        expected = attended(q, k, v, lambda s, hidden=later: s.masked_fill(hidden, -math.inf))
        assert relative_error(engine.run(q=q, k=k, v=v)["y"], expected) < TOLERANCES["f16"]


@needs_hopper
@pytest.mark.parametrize("size", [32, 64, 128])
@pytest.mark.parametrize("most_queries", [8, 200])
def test_short_sequences_have_kernels_of_their_own(size, most_queries):
    def define(graph):
        count, length = ("queries", 1, most_queries, most_queries), ("keys", 1, 200, 200)
        q = graph.input("q", "f16", [2, 4, count, size])
        k, v = (graph.input(name, "f16", [2, 2, length, size]) for name in "kv")
        graph.output("y", ops.attention(q, k, v, mask=graph.input("mask", "bool", [2, length])))

    engine = opweld.open_engine(define, device="cuda")
    assert "hopper_short_64" in engine.steps()
    assert "hopper_short_96" in engine.steps()
    for keys in (1, 63, 64, 65, 96, 97):
        for queries in {1, min(keys, most_queries), most_queries}:
            q, k, v = heads("f16", 2, queries, keys, size)
            mask = torch.arange(keys) <= torch.tensor([[keys], [keys // 2]])
            found = engine.run(q=q, k=k, v=v, mask=mask)["y"]
            hidden = torch.where(mask, 0, -math.inf)[:, None, None]
            assert relative_error(found, attended(q, k, v, hidden.add)) < TOLERANCES["f16"]
