"""The interface of CUTLASS's Python package, for scripts that `import opforge.cutlass as cutlass`."""

from typing import Any

from . import emit, epilogue, op, shape, swizzle
from ._kinds import DataType, LayoutType, MathOperation, OpcodeClass
from ._operation import UnsupportedError, refuse_name
from .op import Conv2d, Conv2dDgrad, Conv2dFprop, Conv2dWgrad, Gemm, GroupedGemm

__all__ = [
    "Conv2d",
    "Conv2dDgrad",
    "Conv2dFprop",
    "Conv2dWgrad",
    "DataType",
    "Gemm",
    "GroupedGemm",
    "LayoutType",
    "MathOperation",
    "OpcodeClass",
    "UnsupportedError",
    "emit",
    "epilogue",
    "get_memory_pool",
    "op",
    "set_log_level",
    "shape",
    "swizzle",
]


def get_memory_pool(*_sizes: int, **_named_sizes: int) -> None:
    """Memory is PyTorch's, so there is nothing to set up."""


def set_log_level(_level: int) -> None:
    """There is no log."""


def __getattr__(name: str) -> Any:
    refuse_name(f"cutlass.{name}")
