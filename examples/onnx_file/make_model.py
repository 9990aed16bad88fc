"""Writes a small text classifier as model.onnx, a batch for it, and PyTorch's results."""

import numpy as np
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.activation = nn.GELU()
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.down(self.activation(self.up(self.norm(x))))


class Classifier(nn.Module):
    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.embed = nn.Embedding(1000, width)
        self.blocks = nn.Sequential(Block(width), Block(width))
        self.head = nn.Linear(width, 3)

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.embed(input_ids)).mean(1))


torch.manual_seed(0)
model = Classifier().eval().requires_grad_(False)
input_ids = torch.randint(1000, (4, 16))

if __name__ == "__main__":
    torch.onnx.export(
        model,
        (input_ids,),
        "model.onnx",
        output_names=["logits"],
        dynamic_shapes=[{0: "batch", 1: "tokens"}],
        verbose=False,
    )
    np.savez("in.npz", input_ids=input_ids.numpy())
    np.savez("expected.npz", logits=model(input_ids).numpy())
