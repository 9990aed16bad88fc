"""The same kernel file from Python. As a pack: python -m opweld.build ops.py -o libops.so"""

from ctypes import POINTER, Structure, c_float, c_int, c_int64
from pathlib import Path

import opweld.plugin as trtp

KERNELS = Path(__file__).with_name("normalize.cu")


class Matrix(Structure):
    _fields_ = (("data", POINTER(c_float)), ("dims", c_int * 2), ("stride", c_int64))


class Params(Structure):
    _fields_ = (("x", Matrix), ("eps", c_float), ("y", POINTER(c_float)))


@trtp.register("scripted::normalize")
def normalize(x: trtp.TensorDesc, eps: float = 1e-12) -> trtp.TensorDesc:
    return x.like()


@trtp.aot_impl("scripted::normalize")
def on_gpu(x, eps, outputs):
    rows, width = x.shape_expr
    matrix = {"data": x, "dims": [rows, width], "stride": width}
    params = trtp.struct(Params, x=matrix, eps=eps, y=outputs[0])
    blocks = trtp.KernelLaunchParams(grid_x=rows, block_x=128)
    return trtp.launch("normalize<128>", KERNELS, blocks, [params])


trtp.freeze_for("scripted::normalize", x="f32[?, ?]")
