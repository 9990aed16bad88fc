"""Packs under JAX."""

import os
import subprocess

import numpy as np
import pytest
import torch
from demo_cases import NAMES, as_list, demo_cases
from support import DEMO_PACK, HOSTED_PACK, ROOT, refused

import opweld
import opweld.plugin as trtp

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
import jax
import jax.numpy as jnp

ops = opweld.jax.register(DEMO_PACK)
hosted = opweld.jax.register(HOSTED_PACK)


@pytest.fixture(autouse=True)
def on_device(device):
    with jax.default_device(jax.devices(device)[0]):
        yield


@pytest.mark.parametrize("name", NAMES)
def test_one_pack_gives_the_same_answers_in_an_engine_pytorch_and_jax(name, demo, device):
    inputs, attributes, expected = demo_cases()[name]

    def define(graph):
        values = [
            graph.input(f"x{i}", str(x.dtype)[6:], list(x.shape)) for i, x in enumerate(inputs)
        ]
        for i, value in enumerate(as_list(demo[name](*values, **attributes))):
            graph.output(f"y{i}", value)

    engine = opweld.open_engine(define, device=device, precision="fp32")
    ours = list(engine.run(**{f"x{i}": x for i, x in enumerate(inputs)}).values())
    copies = [x.to(device, copy=True) for x in inputs]
    in_torch = getattr(opweld.torch.register(demo), name)(*copies, **attributes)
    in_jax = as_list(
        jax.jit(lambda *xs: getattr(ops, name)(*xs, **attributes))(*map(jnp.asarray, inputs))
    )
    assert in_jax[0].device == jax.devices(device)[0]
    in_jax = [torch.tensor(np.array(x)) for x in in_jax]
    in_jax[0] = in_jax[0][: len(ours[0])]

    torch.testing.assert_close(ours, expected)
    for theirs in (copies if in_torch is None else as_list(in_torch), in_jax):
        torch.testing.assert_close(theirs, ours, check_device=False, check_dtype=False)


@pytest.mark.parametrize("name", NAMES)
def test_vmap_gives_what_a_loop_does(name):
    inputs, attributes, _ = demo_cases()[name]
    first, *rest = map(jnp.asarray, inputs)
    batch = jnp.stack([first, -first, first * first])

    def function(x):
        return getattr(ops, name)(x, *rest, **attributes)

    looped = jax.tree.map(lambda *rows: jnp.stack(rows), *map(function, batch))
    jax.tree.map(np.testing.assert_array_equal, jax.jit(jax.vmap(function))(batch), looped)


def test_a_formula_takes_its_batch_in_one_call():
    a, b = jnp.arange(6.0).reshape(2, 3), jnp.ones(3)
    mapped = jax.jit(jax.vmap(ops.swiglu, (0, None)))
    assert "while" not in mapped.lower(a, b).as_text()
    np.testing.assert_allclose(mapped(a, b), jax.nn.silu(a), rtol=1e-6)


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_data_dependent_output_is_padded_and_comes_with_its_count(is_wide):
    with jax.enable_x64(is_wide):
        indices, count = jax.jit(ops.non_zero)(jnp.array([[0, 5], [7, 0]], "float32"))
        assert indices.dtype == count.dtype == ("int64" if is_wide else "int32")
        assert (indices.tolist(), count) == ([[0, 1], [1, 0], [0, 0], [0, 0]], 2)


def test_a_result_that_does_not_fit_32_bits_is_an_error(device):
    def define(graph):
        x = graph.input("x", "i32", [5])
        graph.output("sum", opweld.ops.reduce_sum(x))

    engine, builtins = opweld.open_engine(define, device=device), opweld.jax.register(opweld.ops)
    small, large = jnp.full(5, -2), jnp.full(5, 10**9)
    for total in (
        lambda x: engine.run(x=x)["sum"],
        opweld.ops.reduce_sum,
        jax.jit(builtins.reduce_sum),
    ):
        assert total(small) == -10
        with pytest.raises(Exception, match=r"does not fit.*jax_enable_x64"):
            total(large).block_until_ready()
        with jax.enable_x64():
            assert int(total(large)) == 5 * 10**9
    with refused("a float64 that does not fit float32; set jax_enable_x64"):
        opweld.ops.cast(large + 1, to="f64")
    with refused("does not fit int32; set jax_enable_x64"):
        builtins.copy(np.array([5 * 10**9]))


@trtp.register("in_jax::rows")
def rows(x: trtp.TensorDesc) -> tuple[trtp.TensorDesc, trtp.TensorDesc]:
    size = trtp.size_tensor(1, 3)
    return trtp.from_shape_expr([2, size.expr()], trtp.int32), size


@trtp.cpu_impl("in_jax::rows")
def rows_body(x, outputs):
    np.asarray(outputs[0].aliased([2, 2]))[...] = [[1, 2], [3, 4]]
    np.asarray(outputs[1])[...] = 2


def test_an_inner_axis_is_padded_too():
    with jax.default_device(jax.devices("cpu")[0]):
        found, count = jax.jit(opweld.jax.register(trtp.op.in_jax).rows)(jnp.ones(1))
        assert (found.tolist(), count) == ([[1, 2, 0], [3, 4, 0]], 2)


def test_an_in_place_operator_leaves_its_input_alone():
    x = jnp.array([1.0, 2])
    assert jax.jit(lambda x: ops.inplace_add(ops.inplace_add(x, value=2), value=4) + x)(
        x
    ).tolist() == [8, 10]
    assert (ops.inplace_add(x).tolist(), x.tolist()) == ([2, 3], [1, 2])


def test_optional_and_shape_inputs_and_versions():
    x = jnp.array([1.0, 2])
    assert hosted.Unique(x).tolist() == [102, 103]
    assert hosted.Unique_v1(
        x, more=x[1:], k=2**40 + 3, scale=2, table=[1, 2], tag=b"\0\xff"
    ).tolist() == [788, 790]
    assert hosted.tile(x, [1]).tolist() == [[1, 2]] * 3
    assert ops.add_scalar(jnp.ones((0, 4), "bfloat16")).shape == (0, 4)


def test_bad_input_is_refused_as_it_is_traced():
    with refused("demo::masked_mean_pool: mask does not fit x"):
        jax.jit(ops.masked_mean_pool)(jnp.ones((2, 3, 4)), jnp.ones(5, "int32"))
    with refused("demo::add_scalar: x needs a fixed shape, not (n,)"):
        jax.eval_shape(ops.add_scalar, jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "f4"))
    with refused("a shape input must be static"):
        jax.jit(hosted.tile)(jnp.ones(2), jnp.array([1]))


def test_the_handlers_structs_are_those_of_jaxlibs_header():
    source = ROOT / "tests/hosts/xla_layout.cc"
    subprocess.run(
        [
            "c++",
            "-std=c++20",
            "-fsyntax-only",
            f"-I{ROOT}/src",
            f"-I{jax.ffi.include_dir()}",
            source,
        ],
        check=True,
    )
