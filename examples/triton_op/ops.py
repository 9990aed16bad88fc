"""An operator in Python and Triton. As a pack: python -m opweld.build ops.py -o libmy_ops.so"""

import numpy as np
import triton
import triton.language as tl

import opweld.plugin as trtp


@triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 4)], key=["width"])
@triton.jit
def rms_norm_kernel(x, weight, y, width, eps, BLOCK: tl.constexpr):
    """A block takes one row."""
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0).to(tl.int64) * width + columns
    values = tl.load(x + offsets, columns < width, other=0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / width + eps)
    tl.store(
        y + offsets, values * scale * tl.load(weight + columns, columns < width), columns < width
    )


@trtp.register("my::rms_norm")
def rms_norm(x: trtp.TensorDesc, weight: trtp.TensorDesc, eps: float = 1e-6) -> trtp.TensorDesc:
    trtp.require(weight.shape_expr[0] == x.shape_expr[-1], "weight does not fit x")
    return x.like()


@trtp.autotune("my::rms_norm")
def types(x, weight, outputs):
    return [trtp.AutoTuneCombination("FP32|FP16")]


@trtp.cpu_impl("my::rms_norm")
def on_cpu(x, weight, eps, outputs):
    x = np.asarray(x, np.float32)
    scale = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
    np.asarray(outputs[0])[...] = x * scale * np.asarray(weight)


@trtp.aot_impl("my::rms_norm")
def on_gpu(x, weight, eps, outputs):
    width = x.shape_expr[-1]
    rows = x.shape_expr.numel() // width
    block = triton.next_power_of_2(x.shape.max[-1])
    return trtp.launch_triton(rms_norm_kernel, (rows,), x, weight, outputs[0], width, eps, block)


trtp.example("my::rms_norm", x="f16|f32[1:3, rows, width=1:1024]", weight="f16|f32[width]")
trtp.freeze_for("my::rms_norm", x="f16|f32[?, ?, 1:1024]", weight="f16|f32[1:1024]")
