"""Prints an engine's y for some ids, through the C API and nothing but the standard library.

python through_ctypes.py LIBRARY ENGINE DEVICE ID...
"""

import ctypes as c
import sys
from concurrent.futures import ThreadPoolExecutor


class DLTensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class DLManagedTensor(c.Structure):
    _fields_ = (
        ("tensor", DLTensor),
        ("context", c.c_void_p),
        ("deleter", c.CFUNCTYPE(None, c.c_void_p)),
    )


class NamedTensor(c.Structure):
    _fields_ = (("name", c.c_char_p), ("tensor", c.POINTER(DLTensor)))


library = c.CDLL(sys.argv[1])
library.opweld_last_error.restype = c.c_char_p
engine, batcher = c.c_void_p(), c.c_void_p()
option = (c.c_char_p * 2)(b"device", sys.argv[3].encode())
assert library.opweld_engine_open(sys.argv[2].encode(), option, 1, c.byref(engine)) == 0
assert library.opweld_batcher_create(c.byref(engine), 1, None, 0, c.byref(batcher)) == 0


def answer(text):
    index, future, y = c.c_int64(int(text)), c.c_void_p(), c.POINTER(DLManagedTensor)()
    tensor = DLTensor(c.addressof(index), (1, 0), 1, 0, 64, 1, (c.c_int64 * 1)(1))
    named = NamedTensor(b"ids", c.pointer(tensor))
    assert (
        library.opweld_batcher_submit(batcher, c.byref(named), 1, None, None, c.byref(future)) == 0
    )
    status = library.opweld_future_output(future, b"y", c.byref(y))
    library.opweld_future_free(future)
    if status != 0:
        return library.opweld_last_error().decode()
    values = c.cast(y.contents.tensor.data, c.POINTER(c.c_float))[: y.contents.tensor.shape[1]]
    y.contents.deleter(y)
    return values


with ThreadPoolExecutor(4) as threads:
    print(*threads.map(answer, sys.argv[4:]), sep="\n")
library.opweld_batcher_free(batcher)
library.opweld_engine_free(engine)
