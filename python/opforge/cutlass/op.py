"""The plans."""

from typing import Any

from ._convolution import Conv2d, Conv2dDgrad, Conv2dFprop, Conv2dWgrad
from ._gemm import Gemm, GroupedGemm
from ._operation import refuse_name

__all__ = ["Conv2d", "Conv2dDgrad", "Conv2dFprop", "Conv2dWgrad", "Gemm", "GroupedGemm"]


def __getattr__(name: str) -> Any:
    refuse_name(f"cutlass.op.{name}")
