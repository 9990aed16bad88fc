"""Runs model.engine at a shape that it was not tuned for."""

import numpy as np

import opweld

engine = opweld.open_engine("model.engine")
outputs = engine.run(input_ids=np.ones((2, 50), np.int64))
print(outputs["logits"].shape)
