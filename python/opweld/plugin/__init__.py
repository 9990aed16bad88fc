"""Operators written in Python, spelled as in `tensorrt.plugin`.

It also has TensorRT's names for types and formats, so it can stand in for `tensorrt` too.
"""

from opweld.plugin._autotune import AutoTuneCombination
from opweld.plugin._checking import CheckReport, check
from opweld.plugin._descs import (
    Shape,
    SizeTensorDesc,
    TensorDesc,
    from_shape_expr,
    require,
    size_tensor,
)
from opweld.plugin._enums import DataType, QuickPluginCreationRequest, TensorFormat, nptype
from opweld.plugin._exprs import (
    ShapeExpr,
    ShapeExprs,
    SizeTensorShapeExpr,
    SymExpr,
    SymExprs,
    SymInt8,
    SymInt16,
    SymInt32,
    SymInt64,
    SymIntExpr,
    SymIntExprs,
    cdiv,
    max,
    min,
)
from opweld.plugin._launches import KernelLaunchParams, launch, zero
from opweld.plugin._registry import (
    aot_impl,
    autotune,
    cpu_impl,
    example,
    freeze_for,
    impl,
    op,
    reference,
    register,
    workspace,
)
from opweld.plugin._structs import struct
from opweld.plugin._tensor import Tensor
from opweld.plugin._triton import launch_triton

bool = DataType.BOOL
int8 = DataType.INT8
int32 = DataType.INT32
int64 = DataType.INT64
uint8 = DataType.UINT8
fp8 = DataType.FP8
float16 = DataType.HALF
bfloat16 = DataType.BF16
float32 = DataType.FLOAT

__all__ = [
    "AutoTuneCombination",
    "CheckReport",
    "DataType",
    "KernelLaunchParams",
    "QuickPluginCreationRequest",
    "Shape",
    "ShapeExpr",
    "ShapeExprs",
    "SizeTensorDesc",
    "SizeTensorShapeExpr",
    "SymExpr",
    "SymExprs",
    "SymInt8",
    "SymInt16",
    "SymInt32",
    "SymInt64",
    "SymIntExpr",
    "SymIntExprs",
    "Tensor",
    "TensorDesc",
    "TensorFormat",
    "aot_impl",
    "autotune",
    "bfloat16",
    "bool",
    "cdiv",
    "check",
    "cpu_impl",
    "example",
    "float16",
    "float32",
    "fp8",
    "freeze_for",
    "from_shape_expr",
    "impl",
    "int8",
    "int32",
    "int64",
    "launch",
    "launch_triton",
    "max",
    "min",
    "nptype",
    "op",
    "reference",
    "register",
    "require",
    "size_tensor",
    "struct",
    "uint8",
    "workspace",
    "zero",
]
