"""Declared gradients, in PyTorch and JAX."""

import gc
import inspect
import itertools
import os
import pickle
import weakref

import gradient_ops
import numpy as np
import pytest
import torch
from support import BUILD, DEMO_PACK, refused
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import opweld
import opweld.plugin as trtp
from opweld.plugin import TensorDesc

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
import jax
import jax.numpy as jnp
from jax.test_util import check_grads

SMOOTH_PACK = BUILD / "tests/libsmooth_ops.so"
numbers = itertools.count()


def declare(name, function, describe, **declared):
    """An operator of `curve` whose CPU body is a function of NumPy arrays."""
    trtp.register(f"curve::{name}", **declared)(describe)
    inputs = list(inspect.signature(describe).parameters)

    def body(outputs, **given):
        results = function(*(np.array(given[name]) for name in inputs))
        for output, result in zip(outputs, results, strict=True):
            np.asarray(output).reshape(-1)[: np.size(result)] = np.ravel(result)

    kind = inspect.Parameter.KEYWORD_ONLY
    body.__signature__ = inspect.Signature(
        [inspect.Parameter(x, kind) for x in (*inputs, "outputs")]
    )
    trtp.cpu_impl(f"curve::{name}")(body)


def like_x(x: TensorDesc) -> TensorDesc:
    return x.like()


def two_like_x(x: TensorDesc) -> tuple[TensorDesc, TensorDesc]:
    return x.like(), x.like()


def of_x_and_w(x: TensorDesc, w: TensorDesc) -> TensorDesc:
    return x.like()


def of_grad_y(grad_y: TensorDesc) -> TensorDesc:
    return grad_y.like()


def of_x_and_grad_y(x: TensorDesc, grad_y: TensorDesc) -> TensorDesc:
    return x.like()


def of_w_and_grad_y(w: TensorDesc, grad_y: TensorDesc) -> TensorDesc:
    return grad_y.like()


def second(x: TensorDesc, grad_y: TensorDesc, grad_grad_x: TensorDesc) -> tuple[TensorDesc, ...]:
    return x.like(), grad_y.like()


def folded(grad_y: TensorDesc) -> TensorDesc:
    return trtp.from_shape_expr([2, grad_y.shape_expr[0] // 2], grad_y.dtype)


def positives(x: TensorDesc) -> tuple[TensorDesc, TensorDesc]:
    size = trtp.size_tensor(1, x.shape_expr[0])
    return trtp.from_shape_expr([size.expr()], x.dtype), size


def of_positives(x: TensorDesc, grad_y: TensorDesc, count: TensorDesc) -> TensorDesc:
    return x.like()


def spread(x, grad_y, count=None):
    grad_x = np.zeros_like(x)
    grad_x[x > 0] = grad_y[:count]
    return [grad_x]


def with_gradient(name, forward, describe, backward, describe_backward, outputs="y", **more):
    declare(name, forward, describe, outputs=outputs, gradient=f"curve::{name}_grad")
    declare(f"{name}_grad", backward, describe_backward, outputs="grad_x", **more)


with_gradient(
    "cube",
    lambda x: [x**3],
    like_x,
    lambda x, g: [3 * x * x * g],
    of_x_and_grad_y,
    gradient="curve::cube_second",
)
declare(
    "cube_second",
    lambda x, g, h: [6 * x * g * h, 3 * x * x * h],
    second,
    outputs=["grad_x", "grad_grad_y"],
)
with_gradient("times", lambda x, w: [x * w], of_x_and_w, lambda w, g: [w * g], of_w_and_grad_y)
with_gradient(
    "both", lambda x: [2 * x, 5 * x], two_like_x, lambda g: [2 * g], of_grad_y, ["y", "z"]
)
with_gradient("misshapen", lambda x: [x], like_x, lambda g: [g], folded)
for name, describe in (("positives", of_positives), ("uncounted", of_x_and_grad_y)):
    with_gradient(
        name, lambda x: [x[x > 0], (x > 0).sum()], positives, spread, describe, ["y", "count"]
    )


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture(params=["direct", "torch.ops", "compiled"])
def find(request):
    """Gives an operator of a pack, as a user of PyTorch may call it."""

    def operator(pack, name):
        if request.param == "direct":
            return getattr(opweld.load_pack(pack) if isinstance(pack, os.PathLike) else pack, name)
        op = getattr(opweld.torch.register(pack), name)
        if request.param == "torch.ops":
            return op
        return torch.compile(lambda *a, **k: op(*a, **k), backend="aot_eager", fullgraph=True)

    operator.is_compiled = request.param == "compiled"
    return operator


def leaf(*shape, dtype=torch.float64, device="cpu"):
    return torch.randn(*shape, dtype=dtype, device=device, requires_grad=True)


def gradients(function, *inputs):
    result = function(*inputs)
    weights = torch.linspace(-1, 2, result.numel()).to(result).view(result.shape)
    return torch.autograd.grad(result, inputs, weights)


def scaled_rms_norm(x, weight):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], 1 + weight, 1e-6)


def test_the_demo_operator_has_pytorchs_gradients_and_sums_the_weights(find, device):
    op = find(DEMO_PACK, "scaled_rms_norm")
    for shape in ((3, 5, 24), (2, 7, 40)):
        x, weight = (
            leaf(*each, dtype=torch.float32, device=device) for each in (shape, shape[-1:])
        )
        assert_close(gradients(op, x, weight), gradients(scaled_rms_norm, x, weight))


def test_the_demo_operator_passes_opcheck(device):
    inputs = [leaf(*shape, dtype=torch.float32, device=device) for shape in ((3, 8), (8,))]
    torch.library.opcheck(opweld.torch.register(DEMO_PACK).scaled_rms_norm.default, inputs)


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("attributes", [{}, {"scale": -0.5, "tag": b"\xff"}])
def test_integer_and_optional_inputs_two_outputs_and_attributes(
    find, has_bias, attributes, request
):
    pick, index = find(SMOOTH_PACK, "pick"), torch.tensor([2, 0, 2])
    if attributes and "direct" not in request.node.name:
        attributes = attributes | {"tag": [255]}
    inputs = [leaf(4), leaf(3)][: 1 + has_bias]
    assert gradcheck(lambda x, *bias: pick(x, index, *bias, **attributes), inputs)


def test_shape_and_variadic_inputs_reach_the_gradient(find):
    repeat, factors = find(SMOOTH_PACK, "repeat"), [torch.tensor([2.0]), torch.tensor([3.0])]
    assert gradcheck(lambda x: repeat(x, [7], factors), [leaf(3)])
    y = repeat(leaf(3), [7], [factors[0], leaf(1)])
    with pytest.raises(RuntimeError, match="the input factors of smooth::repeat has no gradient"):
        y.sum().backward()


def test_an_operator_in_triton_has_a_gradient(find, device):
    x, gain = (leaf(300, dtype=torch.float32, device=device) for _ in range(2))
    expected = gradients(lambda *inputs: gradient_ops.expected_gate(*inputs, 0.5), x, gain)
    assert_close(gradients(find(trtp.op.learn, "gate"), x, gain), expected)


def test_a_gradient_may_have_a_gradient(find):
    cube = find(trtp.op.curve, "cube")
    assert gradcheck(cube, [leaf(5)])
    # PyTorch cannot differentiate a compiled backward pass.
    if find.is_compiled:
        return
    assert gradgradcheck(cube, [leaf(5)])
    x = leaf(())
    y = cube(x)
    for _ in range(2):
        [y] = torch.autograd.grad(y, x, create_graph=True)
    with pytest.raises(RuntimeError, match="curve::cube_second has no gradient"):
        y.backward()


def test_an_input_with_no_gradient_raises_only_if_it_is_wanted(find):
    times, x, w = find(trtp.op.curve, "times"), leaf(3), leaf(3)
    assert_close(torch.autograd.grad(times(x, w.detach()).sum(), x)[0], w)
    if not find.is_compiled:
        assert_close(torch.autograd.grad(times(x, w).sum(), x)[0], w)
    for given in (x, x.detach()):
        y = times(given, w) + w
        with pytest.raises(RuntimeError, match="the input w of curve::times has no gradient"):
            y.sum().backward()


def test_an_output_whose_gradient_is_not_taken_raises_only_if_it_is_used(find):
    both, x = find(trtp.op.curve, "both"), leaf(3)
    assert torch.autograd.grad(both(x)[0].sum(), x)[0].tolist() == [2, 2, 2]
    for loss in (sum(both(x)), both(x)[1]):
        with pytest.raises(RuntimeError, match="the output z of curve::both has no gradient"):
            loss.sum().backward()


@pytest.mark.parametrize("is_compiled", [False, True])
def test_an_in_place_operator_with_another_shape_has_a_gradient(is_compiled):
    exp_ = opweld.torch.register(SMOOTH_PACK).exp_

    def through_torch(x):
        y = x * 1
        exp_(y)
        return y

    x = leaf(2, 3)
    run = torch.compile(through_torch, backend="aot_eager", fullgraph=True, disable=not is_compiled)
    assert_close(gradients(run, x), gradients(torch.exp, x))
    assert_close(
        gradients(lambda x: opweld.load_pack(SMOOTH_PACK).exp_(x * 1), x), gradients(torch.exp, x)
    )


def test_an_extent_may_depend_on_the_data():
    for op in (trtp.op.curve.positives, opweld.torch.register(trtp.op.curve).positives):
        assert gradcheck(lambda x, op=op: op(x)[0], [leaf(9)])


def test_misuse_raises():
    cube, x = trtp.op.curve.cube, leaf(4)
    with refused("misshapen_grad gives the shape [2, 2] for the input x", "which is [4]"):
        trtp.op.curve.misshapen(x).sum().backward()
    with refused("an input requires a gradient, so the call takes no `out`"):
        cube(x, out=torch.empty_like(x))
    y = cube(changed := x * 1)
    changed.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_forward_mode_raises():
    x, forward_ad = torch.ones(4), torch.autograd.forward_ad
    plain = opweld.load_pack(DEMO_PACK).add_scalar
    for op in (opweld.torch.register(trtp.op.curve).cube, trtp.op.curve.cube, leaky, plain):
        op(x)
        with forward_ad.dual_level(), pytest.raises(RuntimeError, match=r"has no .*gradient"):
            op(forward_ad.make_dual(x, x))


@pytest.mark.parametrize("is_direct", [False, True])
def test_only_the_tensors_that_the_gradient_reads_are_kept(is_direct):
    times = (trtp.op.curve if is_direct else opweld.torch.register(trtp.op.curve)).times
    x, w = leaf(3) * 1, torch.ones(3).double()
    memory = [weakref.ref(each.untyped_storage()) for each in (x, w)]
    y = times(x, w)
    del x, w
    gc.collect()
    assert [each() is None for each in memory] == [True, False]
    y.sum().backward()
    assert memory[1]() is None


def test_an_operator_with_a_gradient_still_goes_into_engines():
    class Normed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.randn(8))

        def forward(self, x):
            return torch.ops.demo.scaled_rms_norm(x, self.weight)

    opweld.torch.register(DEMO_PACK)
    module, x = Normed(), torch.randn(3, 8)
    engine = opweld.open_engine(torch.export.export(module, (x,)), device="cpu")
    with torch.no_grad():
        for run in (engine, torch.compile(module, backend="opweld")):
            assert_close(run(x), scaled_rms_norm(x, module.weight))


def test_an_exported_direct_call_keeps_its_gradient():
    class Cube(torch.nn.Module):
        def forward(self, x):
            return trtp.op.curve.cube(x)

    assert gradcheck(torch.export.export(Cube(), (leaf(3),)).module(), [leaf(3)])


@opweld.pointwise(outputs=["grad_x", "grad_slope"])
def leaky_grad(x, slope, grad_out):
    return opweld.where(x > 0, grad_out, slope * grad_out), opweld.where(x > 0, 0, x * grad_out)


@opweld.pointwise(gradient=leaky_grad)
def leaky(x, slope=0.25):
    return opweld.where(x > 0, x, slope * x)


@opweld.rowwise(outputs="grad_x")
def softmax_grad(y, grad_y):
    return y * (grad_y - opweld.row_sum(y * grad_y))


@opweld.rowwise(outputs="y", gradient=softmax_grad)
def softmax(x):
    powers = opweld.exp(x - opweld.row_max(x))
    return powers / opweld.row_sum(powers)


def test_formulas_have_gradients_for_tensors_that_broadcast_and_take_numbers(device):
    x = leaf(2, 3, 4, device=device)
    assert gradcheck(leaky, [x])
    assert gradcheck(lambda x: pickle.loads(pickle.dumps(leaky))(x, 3), [x])
    assert gradcheck(leaky, [x, leaf(3, 1, device=device)])
    assert gradcheck(softmax, [x])
    narrow = x.detach().half().requires_grad_()
    leaky(narrow, torch.full([4], 0.5, device=device)).sum().backward()
    assert_close(narrow.grad, torch.where(narrow > 0, 1, 0.5).half())


def test_a_formulas_gradient_is_checked_when_it_is_declared():
    with refused(
        "softmax_grad cannot be the gradient of", "its input y must be called one of x, out"
    ):
        opweld.pointwise(lambda x: x, gradient=softmax_grad)
    with refused("must be a formula that names its outputs"):
        opweld.pointwise(lambda x: x, gradient=opweld.pointwise(lambda grad_out: grad_out))
    with refused("it has 2 results; name each in `outputs`"):
        opweld.pointwise(lambda x, slope: (x, x), gradient=leaky_grad)(np.ones(1), 1)


def with_attribute(grad_y: TensorDesc, eps: float = 1) -> TensorDesc:
    return grad_y.like()


@pytest.mark.parametrize(
    ("describe", "output", "message"),
    [
        (of_w_and_grad_y, "grad_x", "its input w must be called one of x, y, grad_y"),
        (like_x, "grad_x", "it takes no output's gradient; give it the input grad_y"),
        (of_grad_y, (), "its output output0 must be called one of grad_x"),
        (with_attribute, "grad_x", "it has the attribute eps, which"),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_a_gradient_that_does_not_fit_is_refused_when_both_are_registered(
    describe, output, message, step
):
    space = f"unfit{next(numbers)}"
    first, second = [
        lambda: trtp.register(f"{space}::f", outputs="y", gradient=f"{space}::g")(like_x),
        lambda: trtp.register(f"{space}::g", outputs=output)(describe),
    ][::step]
    first()
    with refused(f"{space}::g cannot be the gradient of {space}::f", message):
        second()


def test_a_gradient_that_is_missing_is_named():
    trtp.register("lonely::f", gradient="lonely::g")(like_x)
    for use in (lambda op: op.f(leaf(2)), opweld.torch.register, opweld.jax.register, trtp.check):
        with refused("lonely::f: its gradient, lonely::g, is not registered"):
            use(trtp.op.lonely)
    with refused("must be in its own namespace"):
        trtp.register("lonely::h", gradient="curve::cube_grad")


def in_jax(tensor):
    return jnp.asarray(tensor.detach().numpy())


def test_jax_differentiates_the_demo_operator_under_jit_and_vmap(device):
    op = opweld.jax.register(DEMO_PACK).scaled_rms_norm
    x, weight = leaf(3, 5, 24, dtype=torch.float32), leaf(24, dtype=torch.float32)
    expected = torch.autograd.grad(scaled_rms_norm(x, weight).sin().sum(), (x, weight))

    def gradient_of(function):
        return jax.grad(lambda *inputs: jnp.sin(function(*inputs)).sum(), (0, 1))

    def for_each_row(*inputs):
        grad_x, grad_weight = jax.vmap(gradient_of(op), (0, None))(*inputs)
        return grad_x, grad_weight.sum(0)

    ways = gradient_of(op), gradient_of(jax.jit(jax.vmap(op, (0, None)))), jax.jit(for_each_row)
    with jax.default_device(jax.devices(device)[0]):
        for way in ways:
            found = way(in_jax(x), in_jax(weight))
            assert_close([torch.tensor(np.array(each)) for each in found], list(expected))


@pytest.fixture
def on_cpu():
    with jax.default_device(jax.devices("cpu")[0]), jax.enable_x64(True):
        yield


@pytest.mark.usefixtures("on_cpu")
def test_jax_takes_every_kind_of_input_and_output():
    smooth, curve = opweld.jax.register(SMOOTH_PACK), opweld.jax.register(trtp.op.curve)
    x, index = jnp.array([1.0, -2, 3, 0.5]), jnp.array([2, 0, 2])
    cases = [
        (lambda x: smooth.pick(x, index), 1),
        (lambda x: smooth.pick(x, index, x[1:], scale=2, tag=b"a")[0], 1),
        (lambda x: smooth.pick(x, index)[1], 1),
        (lambda x: smooth.repeat(x, [7], [jnp.array([2.0]), jnp.array([3.0])]), 1),
        (lambda x: curve.times(x, jnp.arange(4.0)), 1),
        (lambda x: curve.both(x)[0], 1),
        (lambda x: smooth.exp_(x.reshape(2, 2)), 1),
        (lambda x: curve.positives(x)[0], 1),
        (curve.cube, 2),
    ]
    for function, order in cases:
        check_grads(jax.jit(function), [x], order, ["rev"])


@pytest.mark.usefixtures("on_cpu")
def test_jax_raises_for_a_gradient_that_is_not_given():
    curve, demo = opweld.jax.register(trtp.op.curve), opweld.jax.register(DEMO_PACK)
    cases = [
        (lambda x: curve.times(x, x), "the input w of curve::times has no gradient"),
        (lambda x: curve.both(x)[1], "the output z of curve::both has no gradient"),
        (lambda x: demo.add_scalar(x) + x, "demo::add_scalar has no gradient"),
        (lambda x: curve.uncounted(x)[0], "must also take their size, the output count"),
    ]
    for function, message in cases:
        with refused(message):
            jax.grad(lambda x, function=function: jax.jit(function)(x).sum())(jnp.ones(2, "f4"))
