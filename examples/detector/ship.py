"""Writes the detector, with its kernel, as detector.engine."""

import torch
from model import Detector

import opweld

torch.manual_seed(0)
model = Detector().cuda().eval()
images = torch.randn(1, 3, 256, 256, device="cuda")
engine = opweld.open_engine(torch.export.export(model, (images,)))
engine.save("detector.engine")
