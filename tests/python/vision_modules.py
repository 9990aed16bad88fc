"""Small vision networks that transformers does not have."""

import torch
from torch import nn
from torch.nn import functional


def conv_block(inputs, outputs, side, stride=1, groups=1, activation=nn.SiLU):
    conv = nn.Conv2d(inputs, outputs, side, stride, side // 2, groups=groups, bias=False)
    norm = nn.BatchNorm2d(outputs)
    nn.init.kaiming_normal_(conv.weight)
    norm.running_mean.normal_(std=0.1)
    norm.running_var.uniform_(0.5, 1.5)
    return nn.Sequential(conv, norm, activation())


class InvertedResidual(nn.Module):
    def __init__(self, width, side):
        super().__init__()
        wide = 3 * width
        self.expand = nn.Sequential(
            conv_block(width, wide, 1, activation=nn.Hardswish),
            conv_block(wide, wide, side, groups=wide, activation=nn.Hardswish),
        )
        self.excite = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(wide, width, 1),
            nn.ReLU(),
            nn.Conv2d(width, wide, 1),
            nn.Hardsigmoid(),
        )
        self.project = conv_block(wide, width, 1, activation=nn.Identity)

    def forward(self, x):
        wide = self.expand(x)
        return x + self.project(wide * self.excite(wide))


class MobileNetV3(nn.Sequential):
    def __init__(self):
        super().__init__(
            conv_block(3, 8, 3, 2, activation=nn.Hardswish),
            InvertedResidual(8, 3),
            conv_block(8, 8, 3, 2, groups=8, activation=nn.ReLU),
            InvertedResidual(8, 5),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(8, 10),
        )


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = conv_block(3, 8, 3)
        self.second = nn.Sequential(nn.MaxPool2d(2), conv_block(8, 16, 3))
        self.third = nn.Sequential(nn.Conv2d(16, 16, 3, 2, 1), nn.GroupNorm(4, 16), nn.SiLU())
        self.merge = conv_block(32, 16, 3)
        self.up = nn.ConvTranspose2d(16, 8, 2, 2)
        self.last = nn.Sequential(conv_block(16, 8, 3), nn.InstanceNorm2d(8), nn.Conv2d(8, 2, 1))

    def forward(self, x):
        first = self.first(x)
        second = self.second(first)
        third = functional.interpolate(self.third(second), second.shape[2:], mode="bilinear")
        y = self.up(self.merge(torch.cat([third, second], 1)))
        y = functional.pad(y, [0, x.shape[3] - y.shape[3], 0, x.shape[2] - y.shape[2]])
        return self.last(torch.cat([y, first], 1))


class Suppression(torch.autograd.Function):
    """ONNX's NonMaxSuppression for the tracing exporter. Its result only has the right type."""

    @staticmethod
    def forward(_, *inputs):
        return torch.zeros(2, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(graph, *inputs):
        return graph.op("NonMaxSuppression", *inputs, center_point_box_i=1)


def suppress(boxes, scores):
    inputs = boxes, scores, torch.tensor([20]), torch.tensor([0.4]), torch.tensor([0.5])
    if torch.jit.is_tracing():
        return Suppression.apply(*inputs)
    shape = (scores.nonzero().shape[0], 3)
    return torch.onnx.ops.symbolic(
        "NonMaxSuppression", inputs, {"center_point_box": 1}, dtype=torch.int64, shape=shape
    )


class Detector(nn.Module):
    """As YOLO: a feature pyramid, boxes as offsets from each cell, and suppression."""

    def __init__(self):
        super().__init__()
        self.fine = nn.Sequential(conv_block(3, 8, 3, 2), conv_block(8, 16, 3, 2))
        self.coarse = conv_block(16, 16, 3, 2)
        self.merge = conv_block(32, 16, 1)
        self.heads = nn.ModuleList(nn.Conv2d(16, 4 + 3, 1) for _ in range(2))

    def forward(self, images):
        fine = self.fine(images)
        left, right = self.coarse(fine).chunk(2, 1)
        coarse = torch.cat([left, functional.max_pool2d(right, 5, 1, 2)], 1)
        fine = self.merge(torch.cat([functional.interpolate(coarse, scale_factor=2), fine], 1))
        levels = []
        for head, level, stride in zip(self.heads, (fine, coarse), (4, 8), strict=True):
            cells = torch.meshgrid(*map(torch.arange, level.shape[2:]), indexing="ij")
            offsets, sizes, classes = head(level).sigmoid().split([2, 2, 3], 1)
            centres = (offsets + torch.stack(cells[::-1])) * stride
            levels.append(torch.cat([centres, (4 * sizes) ** 2 * stride, classes], 1).flatten(2))
        found = torch.cat(levels, 2)
        boxes, scores = found[:, :4].transpose(1, 2), found[:, 4:]
        image, kind, box = suppress(boxes, scores).unbind(1)
        return boxes[image, box], scores[image, kind, box], kind
