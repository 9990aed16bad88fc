"""The pack in PyTorch. Run it where `build/` is."""

import torch

import opweld.torch

mine = opweld.torch.register("build/libmine.so")
print(mine.scale(torch.tensor([1.0, 2.0, 3.0]), factor=10))
