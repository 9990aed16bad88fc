"""Plugins as they are written for `tensorrt.plugin`. Only the two imports differ."""

from enum import IntEnum
from typing import List, Tuple, Union  # noqa: UP035

import numpy as np
import numpy.typing as npt
import torch
import triton
import triton.language as tl

import opweld.plugin as trt
import opweld.plugin as trtp

# ruff: noqa: UP006, UP007


@triton.jit
def shift_kernel(x, amount, count, y, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, i < count) + amount, i < count)


class Blocks(IntEnum):
    SMALL = 1
    LARGE = 2


@trtp.register("style::shift")
def shift(x: trtp.TensorDesc, amount: int) -> trtp.TensorDesc:
    return x.like()


@trtp.autotune("style::shift")
def shift_tuning(
    x: trtp.TensorDesc, outputs: Tuple[trtp.TensorDesc]
) -> List[trtp.AutoTuneCombination]:
    combination = trtp.AutoTuneCombination()
    combination.pos([0, 1], "FP32|FP16")
    combination.tactics([int(Blocks.SMALL), int(Blocks.LARGE)])
    return [combination]


jit_calls = []


@trtp.impl("style::shift")
def shift_jit(
    x: trtp.Tensor, amount: int, outputs: Tuple[trtp.Tensor], stream: int, tactic: int
) -> None:
    jit_calls.append(tactic)
    with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
        source, result = (torch.as_tensor(each, device="cuda") for each in (x, outputs[0]))
        shift_kernel[(triton.cdiv(x.numel(), 256),)](source, amount, x.numel(), result, BLOCK=256)


@trtp.aot_impl("style::shift")
def shift_aot(
    x: trtp.TensorDesc, amount: int, outputs: Tuple[trtp.TensorDesc], tactic: int
) -> Tuple[Union[str, bytes], Union[str, bytes], trtp.KernelLaunchParams, trtp.SymExprs]:
    block = {Blocks.SMALL: 128, Blocks.LARGE: 1024}[tactic]
    pointer = "*fp32" if x.dtype == trt.float32 else "*fp16"
    signature = {"x": pointer, "amount": "i32", "count": "i32", "y": pointer}
    compiled = triton.compile(triton.compiler.ASTSource(shift_kernel, signature, {"BLOCK": block}))
    params = trtp.KernelLaunchParams()
    params.grid_x = trtp.cdiv(x.shape_expr.numel(), block)
    params.block_x = compiled.metadata.num_warps * 32
    params.shared_mem = compiled.metadata.shared
    scalars = trtp.SymIntExprs(2)
    scalars[0] = trtp.SymInt32(amount)
    scalars[1] = trtp.SymInt32(x.shape_expr.numel())
    return compiled.metadata.name.encode(), compiled.asm["ptx"].encode(), params, scalars


@trtp.register("style::double_")
def double_(x: trtp.TensorDesc) -> trtp.TensorDesc:
    return x.aliased()


@trtp.autotune("style::double_")
def double_tuning(x, outputs):
    return [
        trtp.AutoTuneCombination("FP32, FP32", "LINEAR*HWC"),
        trtp.AutoTuneCombination("FP32|FP16, FP32|FP16", "LINEAR"),
    ]


@trtp.register("style::wrap")
def wrap(x: trtp.TensorDesc, pads: npt.NDArray[np.int32]) -> trtp.TensorDesc:
    result = x.like()
    for i in range(np.size(pads) // 2):
        result.shape_expr[x.ndim - 1 - i] += int(pads[2 * i] + pads[2 * i + 1])
    return result


@trtp.register("style::non_zero")
def non_zero(x: trtp.TensorDesc) -> Tuple[trtp.TensorDesc, trtp.TensorDesc]:
    most = x.shape_expr[0] * x.shape_expr[1]
    count = trtp.size_tensor(most // 2, most)
    count.dtype = trt.int64
    return trtp.from_shape_expr((count.expr(), 2), dtype=trt.int32), count


def on(stream, tensor):
    """These bodies serve the CPU too, which TensorRT has no use for."""
    if not hasattr(tensor, "__cuda_array_interface__"):
        return torch.cuda.stream(None), torch.from_dlpack
    return torch.cuda.stream(torch.cuda.ExternalStream(stream)), lambda each: torch.as_tensor(
        each, device="cuda"
    )


@trtp.cpu_impl("style::double_")
@trtp.impl("style::double_")
def double_body(x, outputs, stream) -> None:
    context, view = on(stream, x)
    with context:
        view(x).mul_(2)


@trtp.cpu_impl("style::wrap")
@trtp.impl("style::wrap")
def wrap_body(x, pads: npt.NDArray[np.int32], outputs, stream) -> None:
    context, view = on(stream, x)
    with context:
        view(outputs[0]).copy_(torch.nn.functional.pad(view(x), pads.tolist(), mode="circular"))


@trtp.cpu_impl("style::non_zero")
@trtp.impl("style::non_zero")
def non_zero_body(x, outputs, stream) -> None:
    context, view = on(stream, x)
    with context:
        found = torch.nonzero(view(x))
        view(outputs[0].aliased(found.shape)).copy_(found)
        view(outputs[1]).fill_(found.shape[0])
