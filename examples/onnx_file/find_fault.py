"""Makes the module differ from model.onnx in one layer, and lets opweld find that layer."""

from make_model import input_ids, model

import opweld

model.blocks[1].norm.eps = 0.1
report = opweld.compare_layers("model.onnx", {"input_ids": input_ids}, model)
print(report)
