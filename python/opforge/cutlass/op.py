"""The plans."""

from ._convolution import Conv2d, Conv2dDgrad, Conv2dFprop, Conv2dWgrad
from ._gemm import Gemm, GroupedGemm

__all__ = ["Conv2d", "Conv2dDgrad", "Conv2dFprop", "Conv2dWgrad", "Gemm", "GroupedGemm"]
