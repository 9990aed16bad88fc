"""Writes a PyTorch model that has a kernel of its own as block.engine, and an input as x.npy."""

import numpy as np
import torch
from torch import nn

import opweld


@opweld.pointwise
def swiglu(a: opweld.Scalar, b: opweld.Scalar) -> opweld.Scalar:
    return a * opweld.sigmoid(a) * b


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(64, 256), nn.Linear(64, 256), nn.Linear(256, 4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.down(swiglu(self.gate(x), self.up(x)))


torch.manual_seed(0)
model = Block().eval().requires_grad_(False)
x = torch.randn(8, 64)

rows = torch.export.Dim("rows", min=1, max=1024)
program = torch.export.export(model, (x,), dynamic_shapes={"x": {0: rows}})
engine = opweld.open_engine(program)
torch.testing.assert_close(engine(x), model(x))
engine.save("block.engine")
np.save("x.npy", x.numpy())
print(f"{model(x)[0, 0]:.4f}")
