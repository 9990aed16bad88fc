import os

import numpy as np
import pytest
import torch
from support import refused

import opweld
from opweld import ops

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


@pytest.mark.parametrize(
    "key",
    [np.s_[::-1], np.s_[1, ..., -2::-2], np.s_[:, None, 1:99], np.s_[..., 3:1], np.s_[-1, 0, 2]],
    ids=str,
)
def test_indexing_is_numpys_and_copies_nothing(key):
    x = np.arange(24).reshape(2, 3, 4)
    view = np.asarray(opweld.as_tensor(x)[key])
    np.testing.assert_array_equal(view, x[key], strict=True)
    assert view.size == 0 or np.shares_memory(view, x)


def test_a_pointer_gives_any_view_inside_its_buffer():
    pointer = opweld.as_tensor(np.arange(6, dtype=np.float32)).pointer + 4
    assert (pointer.dtype, pointer.offset) == ("float32", 4)
    assert np.asarray(pointer.view([2, 3], [0, -2])).tolist() == [[4, 2, 0], [4, 2, 0]]
    assert np.asarray(pointer.reinterpret("int32").view([])) == np.float32(4).view(np.int32)
    with refused("reaches bytes 16..28, outside its buffer of 24 bytes"):
        pointer.view([3])


def test_clone_and_copy(device):
    x = torch.arange(6, device=device)
    view = opweld.as_tensor(x)
    clone = view[::-2].clone()
    view.copy_from(view.flip(0))
    view[:2].copy_from(torch.tensor(9.5, device=device))
    assert (torch.from_dlpack(clone).tolist(), x.tolist()) == ([5, 3, 1], [9, 9, 3, 2, 1, 0])


def test_a_receiver_is_told_what_it_cannot_take(device):
    x = torch.ones(2, 3, device=device)
    assert torch.from_dlpack(opweld.as_tensor(x).permute([1, 0])).data_ptr() == x.data_ptr()
    assert torch.from_dlpack(opweld.as_tensor(x)[:1][::-1]).shape == (1, 3)
    with refused("has the negative strides [3,-1], which PyTorch and JAX cannot take"):
        torch.from_dlpack(opweld.as_tensor(x).flip(1))
    with refused("NumPy and the array interfaces have no bfloat16"):
        np.asarray(opweld.as_tensor(x.bfloat16().cpu()))


def test_jax_arrays_come_and_go_without_a_copy(device):
    jax = pytest.importorskip("jax")
    x = jax.device_put(np.arange(64, dtype=np.float32), jax.devices(device)[0])
    view = opweld.as_tensor(x)
    assert view.data_ptr() == x.unsafe_buffer_pointer()
    clone = view.flip(0).clone()
    assert jax.dlpack.from_dlpack(clone).unsafe_buffer_pointer() == clone.data_ptr()
    y = ops.add(x, view.flip(0))
    assert isinstance(y, jax.Array)
    assert y.tolist() == [63] * 64
    with refused("it is read-only"):
        ops.add(x, x, out=x)


def test_cupy_takes_negative_strides_through_the_cuda_array_interface(device):
    if device != "cuda":
        pytest.skip("these arrays are CUDA's")
    cupy = pytest.importorskip("cupy")
    x = cupy.arange(6)
    view = opweld.as_tensor(x[::-1])[::2]
    interface = view.__cuda_array_interface__
    assert (interface["version"], interface["stream"], interface["strides"]) == (3, 1, (-16,))
    cupy.asarray(view)[:] *= 10
    assert x.tolist() == [0, 10, 2, 30, 4, 50]


def test_a_triton_kernel_takes_views_and_pointers(device):
    if device != "cuda":
        pytest.skip("Triton needs a GPU")
    import triton
    import triton.language as tl

    @triton.jit
    def copy(source, stride, target):
        tl.store(target + tl.program_id(0), tl.load(source + tl.program_id(0) * stride))

    x = torch.arange(8, dtype=torch.float16, device=device)
    view = opweld.as_tensor(x)[2::-1]
    copy[(3,)](view, view.strides[0], opweld.as_tensor(x).pointer + 5)
    assert x.tolist() == [0, 1, 2, 3, 4, 2, 1, 0]
