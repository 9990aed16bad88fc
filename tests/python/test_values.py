"""Python's operators on a graph's values, against PyTorch's on tensors."""

import operator

import numpy as np
import pytest
import torch
from support import refused, run_graph

import opweld

X = np.array([[1.5, -2, 3, 4], [0, 2, -7, 0.5]], "float32")
M = np.array([1, 1, 0, 3], "int32")
ON_FLOATS = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
]
ON_INTEGERS = ["and_", "or_", "xor", "lshift", "rshift"]


def assert_same(found, expected):
    torch.testing.assert_close(torch.as_tensor(found), expected, equal_nan=True)


def outputs_of(make, device="cpu", **inputs):
    def define(graph):
        values = {name: graph.input(name, x.dtype.name, x.shape) for name, x in inputs.items()}
        for i, value in enumerate(make(**values)):
            graph.output(f"y{i}", value)

    return list(opweld.open_engine(define, device=device).run(**inputs).values())


def test_a_mask_from_a_comparison_masks(device):
    x, m = np.array([1, 2, 3, 4], "float32"), np.array([1, 1, 0, 0])
    assert run_graph(lambda x, m: x * (m != 0), device, x=x, m=m).tolist() == [1, 2, 0, 0]


@pytest.mark.parametrize("name", ON_FLOATS + ON_INTEGERS)
def test_an_operator_takes_a_value_a_number_or_an_array_on_either_side(name, device):
    apply = getattr(operator, name)
    a, b = (X, X[::-1].copy()) if name in ON_FLOATS else (M, M[::-1].copy())
    others = [2, b, torch.tensor(b), b.dtype.type(2), b.tolist()]

    def make(a, b):
        return [apply(a, b), *(apply(a, x) for x in others), *(apply(x, a) for x in others)]

    left, right = torch.tensor(a), [torch.as_tensor(x) for x in others]
    expected = [
        apply(left, right[1]),
        *(apply(left, x) for x in right),
        *(apply(x, left) for x in right),
    ]
    for found, wanted in zip(outputs_of(make, device, a=a, b=b), expected, strict=True):
        assert_same(found, wanted)


def test_unary_operators_and_functions(device):
    def make(library, x, m):
        names = [
            "abs",
            "floor",
            "ceil",
            "exp",
            "log",
            "tanh",
            "erf",
            "sigmoid",
            "sqrt",
            "rsqrt",
            "sin",
            "cos",
        ]
        return [
            *(-x, +x, abs(x), ~m, ~(x > 0), (x > 0) & True),
            *(getattr(library, name)(x) for name in names),
            *(library.pow(2, x), library.clamp(x, -1, 2), library.where(x > 0, x, 0.25)),
            *(library.minimum(x, -x), library.maximum(x, -x)),
        ]

    found = outputs_of(lambda x, m: make(opweld, x, m), device, x=X, m=M)
    for ours, theirs in zip(found, make(torch, torch.tensor(X), torch.tensor(M)), strict=True):
        assert_same(ours, theirs)
    with refused("for arrays, use opweld.ops.sigmoid"):
        opweld.sigmoid(X)


def test_matmul_takes_vectors_and_arrays():
    def make(x):
        return [x @ X.T, X.T @ x, x @ X[0], X[:, 0] @ x, x[0] @ x[1]]

    for found, expected in zip(outputs_of(make, x=X), make(X), strict=True):
        np.testing.assert_allclose(found, expected)


KEYS = np.s_[
    0, -1, 1:, :-1, :3, 2:100, -100:2, 3:1, ::2, ::-1, 4:0:-2, -2::-1, None, (..., 1),
    (None, ..., None), (slice(None), -2, None), [0, -1, 0], (..., np.array([[2], [-3]])),
    np.int64(1), (0, slice(1, 3)),
]  # fmt: skip


def test_indexing_is_numpys_at_every_size(device):
    def define(graph):
        x = graph.input("x", "f32", [("n", 2, 3, 7), 3])
        for i, key in enumerate(KEYS):
            graph.output(f"y{i}", x[key])
        graph.output("half", x[: x.shape[0] // 2] / x.shape[0])
        graph.output("chosen", x[graph.input("i", "i32", [2])])

    engine = opweld.open_engine(define, device=device)
    for rows in range(2, 8):
        x = np.arange(rows * 3, dtype="float32").reshape(rows, 3)
        found = engine.run(x=x, i=np.array([-1, 1], "int32"))
        for i, key in enumerate(KEYS):
            np.testing.assert_array_equal(found[f"y{i}"], x[key], str(key), strict=True)
        np.testing.assert_allclose(found["half"], x[: rows // 2] / rows)
        np.testing.assert_array_equal(found["chosen"], x[[-1, 1]])


def test_a_value_unpacks_along_a_fixed_axis_and_is_a_key_by_identity():
    def difference(x):
        first, second = x
        assert (len(x), {first: 1, second: 2}[second]) == (2, 2)
        assert (x == "text", x != None) == (False, True)  # noqa: E711
        return first - second

    np.testing.assert_array_equal(run_graph(difference, x=X), X[0] - X[1])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (bool, "neither true nor false"),
        (lambda x: max(x, 0), "neither true nor false"),
        (lambda x: 0 < x < 1, "neither true nor false"),
        (np.asarray, "it is no array"),
        (lambda x: x[2], "the index 2 of axis 0"),
        (lambda x: x[-3], "the index -3 of axis 0"),
        (lambda x: x[0, 0, 0], "too few axes"),
        (lambda x: x[x > 0], "for a mask, use opweld.where"),
        (lambda x: x[True], "for a mask, use opweld.where"),
        (lambda x: x[[0], [0]], "not a second list"),
        (lambda x: x[::0], "cannot be 0"),
        (lambda x: x & x, "takes integers and bools"),
    ],
)
def test_what_cannot_be_a_node_raises(misuse, message):
    with refused(message):
        run_graph(lambda x: misuse(x), x=X)
