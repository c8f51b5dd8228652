"""CUTLASS's names for dtypes, layouts and instructions."""

import enum
from typing import Any

import torch


class DataType(enum.Enum):
    """A member's value is the description's name for it; those that start with ? have none."""

    void = "?void"
    b1 = "?b1"
    u4 = "?u4"
    s4 = "?s4"
    u8 = "uint8"
    s8 = "int8"
    u16 = "?u16"
    s16 = "int16"
    u32 = "?u32"
    s32 = "int32"
    u64 = "?u64"
    s64 = "int64"
    e4m3 = "float8_e4m3fn"
    e5m2 = "float8_e5m2"
    f16 = "float16"
    bf16 = "bfloat16"
    f32 = "float32"
    tf32 = "tf32"
    f64 = "float64"
    cf16 = "?cf16"
    cf32 = "?cf32"
    cf64 = "?cf64"


LayoutType = enum.Enum("LayoutType", "RowMajor ColumnMajor TensorNHWC")
OpcodeClass = enum.Enum("OpcodeClass", "Simt TensorOp WmmaTensorOp SparseTensorOp")
MathOperation = enum.Enum("MathOperation", "multiply_add multiply_add_saturate multiply_add_fast_f32 xor_popc and_popc")


def element_name(element: Any) -> str:
    """Of a DataType, or of a dtype of PyTorch, NumPy or CuPy. It starts with ? if no description can say it."""
    if isinstance(element, DataType):
        return str(element.value)
    name = (
        str(element).removeprefix("torch.")
        if isinstance(element, torch.dtype)
        else getattr(element, "__name__", str(element))
    )
    return name if any(name == member.value for member in DataType) else f"?{name}"
