import collections
import gc
import pickle
import sys
import types

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import refused

import opweld
from opweld import Dim, ops


@settings(derandomize=True, database=None)
@given(st.integers(-99, 99), st.integers(-9, 9).filter(bool))
def test_dims_compute_as_pythons_integers_do(value, k):
    n = Dim.symbol("n", -99, 99)
    dim = pickle.loads(pickle.dumps((3 * n - 1) // k + n % k - opweld.cdiv(7 - n, k)))
    assert dim.evaluate(n=value) == (3 * value - 1) // k + value % k + (value - 7) // k


def test_dims_print_hash_and_refuse_to_guess():
    n = Dim.symbol("n", 1, 8)
    assert repr(opweld.where(n < 4, opweld.minimum(2 * n, 5), n)) == "select(n < 4, min(2*n, 5), n)"
    assert {n + 1: "a", 3: "b"}[1 + n] == "a"
    assert {3: "b"}[Dim(3)] == "b"
    with refused("whether n == 4 is not known"):
        bool(n == 4)


def test_results_come_in_the_callers_array_type(demo, device):
    assert type(demo.add_scalar(np.ones(2, np.float32))) is np.ndarray
    x = torch.ones(2, dtype=torch.bfloat16, device=device, requires_grad=True)
    y = demo.add_scalar(x, value=np.float32(2))
    assert (y.dtype, y.device, y.tolist()) == (x.dtype, x.device, [3, 3])
    assert type(demo.add_scalar(opweld.as_tensor(x))) is opweld.Tensor


def test_arrays_are_shared_and_kept_alive(demo):
    x = np.arange(6, dtype=np.float32)
    backwards = x[::-2]
    assert demo.inplace_add(backwards, value=10) is backwards
    tensor = opweld.as_tensor(x)
    assert tensor.data_ptr() == x.ctypes.data
    del x, backwards
    gc.collect()
    assert np.from_dlpack(tensor).tolist() == [0, 11, 2, 13, 4, 15]


def test_what_cannot_be_taken_is_named(demo):
    with refused("demo::add_scalar: x: list is not an array"):
        demo.add_scalar([1.0])
    with refused("complex numbers are not supported"):
        ops.copy(np.ones(2, np.complex64))
    with refused("x is changed in place, but it is read-only"):
        demo.inplace_add(np.frombuffer(b"1234", np.float32))
    for copied in (np.float32(1), torch.tensor([2j]).conj().imag):
        with refused("x is changed in place, but it is read-only"):
            demo.inplace_add(copied)
    with refused("too many inputs for demo::add_scalar"):
        demo.add_scalar(np.ones(1, np.float32), 2.0)
    with refused("the attribute pads: {} is not"):
        demo.circ_pad(np.ones(1, np.float32), pads={})
    with refused("did you mean demo::circ_pad?"):
        _ = demo.circpad
    assert not hasattr(demo, "circpad")


def test_a_graph_function_reads_weights_by_name(tmp_path, device):
    weights = {"mlp.weight": torch.randn(4, 3), "mlp.bias": torch.randn(4)}
    opweld.write_safetensors(tmp_path / "w.safetensors", weights)

    def mlp(graph):
        x = graph.input("x", "f32", [("batch", 1, 2, 16), 3])
        with graph.scope("mlp"):
            y = ops.linear(x, graph.weight("weight", [4, 3]), bias=graph.weight("bias"))
        graph.output("y", (1 - ops.relu(y) / 2.0).reshape([x.shape[0] * 2, 2]))

    x = torch.randn(5, 3)
    expected = (1 - (x @ weights["mlp.weight"].T + weights["mlp.bias"]).relu() / 2).reshape(10, 2)
    for source in (weights, tmp_path / "w.safetensors"):
        engine = opweld.open_engine(mlp, weights=source, device=device, precision="fp32")
        np.testing.assert_allclose(engine.run(x=x.numpy())["y"], expected, atol=1e-6)
    assert not engine.was_built

    execution = engine.execution()
    y = torch.empty(10, 2, device=device)
    execution.enqueue({"x": x.to(device), "y": y})
    execution.synchronize()
    torch.testing.assert_close(y.cpu(), expected)


def test_an_execution_follows_each_change_of_a_shape_or_an_alignment(device):
    def double(graph):
        graph.output("y", graph.input("x", "f32", [("count", 1, 4096, 4096)]) * 2)

    execution = opweld.open_engine(double, device=device).execution()
    for count, start in [(4096, 0), (4096, 1), (4096, 64), (7, 64), (7, 3), (4096, 3), (4096, 0)]:
        x = torch.randn(5000, device=device)[start : start + count]
        memory = torch.zeros(5000, device=device)
        expected = memory.clone()
        expected[start : start + count] = 2 * x
        for _ in range(3):
            execution.enqueue({"x": x, "y": memory[start : start + count]})
        execution.synchronize()
        assert torch.equal(memory, expected)


def test_a_value_outlives_its_graph_function():
    kept = []

    def double(graph):
        kept.append(graph.input("x", "f32", [3]) * 2)
        graph.output("y", kept[0])

    engine = opweld.open_engine(double, device="cpu")
    assert engine.run(x=np.ones(3, "float32"))["y"].tolist() == [2, 2, 2]
    assert list(kept[0].shape) == [3]


@pytest.mark.parametrize(
    ("options", "dtype"),
    [({}, "float16"), ({"shape": [3]}, "float32"), ({"dtype": "float64"}, "float64")],
)
def test_a_weight_has_the_type_that_is_asked_for(options, dtype):
    engine = opweld.open_engine(
        lambda graph: graph.output(
            "y", graph.input("x", "f16", [3]) + graph.weight("w", **options)
        ),
        weights={"w": np.arange(3, dtype="float16")},
        device="cpu",
    )
    found = engine.run(x=np.ones(3, "float16"))["y"]
    assert (found.dtype, found.tolist()) == (dtype, [1, 2, 3])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_numbers_among_a_nodes_inputs_widen_nothing(dtype):
    def clamp(graph):
        x = graph.input("x", dtype, [3])
        graph.output("y", ops.maximum(0.1, ops.add(x, 2)))

    x = np.array([-3, 0, 1], dtype)
    y = opweld.open_engine(clamp, device="cpu", precision="fp32").run(x=x)["y"]
    np.testing.assert_array_equal(y, np.maximum(0.1, x + 2), strict=True)


def test_an_exception_in_a_graph_function_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        opweld.open_engine(lambda graph: 1 / 0)


def test_gpu_work_goes_to_the_callers_current_stream(demo, device):
    if device != "cuda":
        pytest.skip("a CPU has no streams")
    x = torch.zeros(3, device=device)
    demo.add_scalar(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x += 5
        assert demo.add_scalar(x).tolist() == [6, 6, 6]


def test_cupy_and_the_cuda_array_interface_are_taken(demo, device):
    if device != "cuda":
        pytest.skip("these arrays are CUDA's")
    cupy = pytest.importorskip("cupy")
    x = cupy.arange(6, dtype="float32")[::2]
    y = demo.add_scalar(x)
    assert (type(y), y.tolist()) == (cupy.ndarray, [1, 3, 5])
    bare = type("Bare", (), {"__cuda_array_interface__": x.__cuda_array_interface__})()
    assert cupy.from_dlpack(demo.add_scalar(bare)).tolist() == [1, 3, 5]


def test_safetensors_agree_with_the_reference_library(tmp_path):
    names = "bool int8 int16 int32 int64 uint8 float16 bfloat16 float32 float64"
    names += " float8_e4m3fn float8_e5m2"
    tensors = {
        name: torch.arange(6).reshape(2, 3).to(getattr(torch, name)) for name in names.split()
    }
    opweld.write_safetensors(tmp_path / "ours", {name: x.T for name, x in tensors.items()})
    safetensors.torch.save_file(tensors, tmp_path / "theirs", {"a": "b"})
    ours, theirs = (
        safetensors.torch.load_file(tmp_path / "ours"),
        opweld.read_weights(tmp_path / "theirs"),
    )
    assert theirs.metadata == {"a": "b"}
    for name, x in tensors.items():
        read = torch.from_dlpack(theirs.tensors[name].to("cpu"))
        assert (
            (ours[name].dtype, ours[name].T.tolist())
            == (read.dtype, read.tolist())
            == (x.dtype, x.tolist())
        )


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_small_floats_round_as_in_pytorch(name, device):
    dtype = getattr(torch, name)
    every = (
        torch.arange(256**dtype.itemsize)
        .to(torch.uint8 if dtype.itemsize == 1 else torch.int16)
        .view(dtype)
    )
    exactly = {"rtol": 0, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(ops.cast(every.to(device), to="f32").cpu(), every.float(), **exactly)
    finite = every.double()[every.float().isfinite()].sort().values
    ties = ((finite[1:] + finite[:-1]) / 2).float()
    x = torch.cat([finite.float(), ties, ties.nextafter(ties * 2), ties.nextafter(ties / 2)])
    torch.testing.assert_close(
        ops.cast(x.to(device), to=name).cpu().float(), x.to(dtype).float(), **exactly
    )


@pytest.mark.parametrize("mapping", [dict, collections.OrderedDict, types.MappingProxyType])
def test_enqueue_takes_any_mapping_of_many_tensors_and_keeps_none(mapping):
    def summed(graph):
        graph.output("y", sum(graph.input(f"x{i}", "f32", [3]) for i in range(40)))

    execution = opweld.open_engine(summed, device="cpu").execution()
    arrays = {f"x{i}": np.full(3, i, np.float32) for i in range(40)} | {"y": np.zeros(3, "f")}
    buffers = {name: opweld.as_tensor(array) for name, array in arrays.items()}
    references = sys.getrefcount(buffers["y"])
    execution.enqueue(mapping(buffers))
    assert arrays["y"].tolist() == [780] * 3
    references -= sys.getrefcount(buffers["y"])
    assert references == 0
    for change, message in [
        ({"x0": buffers["y"]}, "the output y shares memory with x0"),
        ({"y": None}, "the output y needs a buffer of f32[3], but has none"),
        ({7: buffers["y"]}, "the names of buffers must be text"),
    ]:
        with refused(message):
            execution.enqueue(mapping(buffers | change))
    with refused("enqueue takes a mapping of names to arrays, not NoneType"):
        execution.enqueue(None)


def test_an_operator_shows_a_float_default_as_it_was_written():
    assert "epsilon: float = 1e-05)" in repr(opweld.ops.layer_norm)
