"""A convolution's sizes."""

from collections.abc import Sequence
from typing import Any

from ._operation import Operation, UnsupportedError, explain, refuse_name


def output_length(size: int, taps: int, padding: int, stride: int, dilation: int) -> int:
    if stride < 1 or dilation < 1:
        raise ValueError(f"stride and dilation must be at least 1, got {stride} and {dilation}")
    return (size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1


class Conv2DProblemSize:
    def __init__(
        self,
        n: int,
        h: int,
        w: int,
        c: int,
        k: int,
        r: int,
        s: int,
        c_: int,
        pad_h: int,
        pad_w: int,
        stride_h: int,
        stride_w: int,
        dilation_h: int,
        dilation_w: int,
        mode: Any = None,
        split_k_slices: int = 1,
        groups: int = 1,
    ) -> None:
        if groups != 1 or (mode is not None and "CrossCorrelation" not in str(mode)):
            example = Operation.example("fprop")
            raise UnsupportedError(explain("a plan has one group, and does not flip its filter", example))
        if c != c_:
            raise ValueError(f"the input has {c} channels, but the filter has {c_}")
        self.N, self.H, self.W, self.C, self.K, self.R, self.S = n, h, w, c, k, r, s
        self.pad_h, self.pad_w, self.stride_h, self.stride_w = pad_h, pad_w, stride_h, stride_w
        self.dilation_h, self.dilation_w = dilation_h, dilation_w
        self.mode, self.split_k_slices, self.groups = mode, split_k_slices, groups
        self.P = output_length(h, r, pad_h, stride_h, dilation_h)
        self.Q = output_length(w, s, pad_w, stride_w, dilation_w)

    @staticmethod
    def from_sizes(input_size: Sequence[int], weight_size: Sequence[int]) -> "Conv2DProblemSize":
        """Both are channels-last. The padding is half the filter."""
        (n, h, w, c), (k, r, s, c_) = input_size, weight_size
        return Conv2DProblemSize(n, h, w, c, k, r, s, c_, r // 2, s // 2, 1, 1, 1, 1)


def __getattr__(name: str) -> Any:
    refuse_name(f"cutlass.shape.{name}")
