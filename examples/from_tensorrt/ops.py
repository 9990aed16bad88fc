"""A plugin as it is written for `tensorrt.plugin`, and what opweld adds to it."""

import torch
import triton
import triton.language as tl

import opweld.plugin as trtp


@triton.jit
def shift_kernel(x, amount, count, y, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, i < count) + amount, i < count)


@trtp.register("moved::shift")
def shift(x: trtp.TensorDesc, amount: int) -> trtp.TensorDesc:
    return x.like()


@trtp.impl("moved::shift")
def shift_in_python(x: trtp.Tensor, amount: int, outputs: tuple[trtp.Tensor], stream: int) -> None:
    with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
        source, result = (torch.as_tensor(each, device="cuda") for each in (x, outputs[0]))
        shift_kernel[(triton.cdiv(x.numel(), 256),)](source, amount, x.numel(), result, BLOCK=256)


# The rest is opweld's own.


@trtp.cpu_impl("moved::shift")
def shift_on_cpu(x: trtp.Tensor, amount: int, outputs: tuple[trtp.Tensor]) -> None:
    torch.from_dlpack(outputs[0]).copy_(torch.from_dlpack(x) + amount)


trtp.example("moved::shift", x="f16|f32[0:3000]", amount=3)


@trtp.reference("moved::shift")
def expected_shift(x, amount):
    return x + amount


@trtp.aot_impl("moved::shift")
def shift_ahead_of_time(x, amount, outputs):
    count = x.shape_expr.numel()
    grid = (trtp.cdiv(count, 256),)
    return trtp.launch_triton(shift_kernel, grid, x, amount, count, outputs[0], BLOCK=256)


trtp.freeze_for("moved::shift", x="f16|f32[?]")

if __name__ == "__main__":
    print(trtp.op.moved.shift(torch.arange(3.0), amount=10))
