"""Values as ranges: every answer that correct arithmetic in the language's types could give lies inside."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch


class Number(enum.IntEnum):
    BOOL = 0
    INTEGER = 1
    FLOAT32 = 2
    FLOAT64 = 3

    @staticmethod
    def of(dtype: torch.dtype) -> "Number":
        if dtype.is_floating_point:
            return Number.FLOAT64 if dtype == torch.float64 else Number.FLOAT32
        return Number.BOOL if dtype == torch.bool else Number.INTEGER

    @property
    def held_as(self) -> torch.dtype:
        return torch.float64 if self >= Number.FLOAT32 else torch.int64

    @property
    def finfo(self) -> torch.finfo:
        return torch.finfo(torch.float64 if self == Number.FLOAT64 else torch.float32)


@dataclass(frozen=True)
class Interval:
    low: torch.Tensor  # float64 or int64; NaN in both bounds where the value is NaN
    high: torch.Tensor
    undecided: torch.Tensor  # where rounding could make it anything, as at the edge of a function's domain
    number: Number
    is_tensor: bool = True

    @staticmethod
    def exactly(tensor: torch.Tensor, *, is_tensor: bool = True) -> "Interval":
        number = Number.of(tensor.dtype)
        wide = tensor.to(number.held_as)
        return Interval(wide, wide, torch.zeros_like(wide, dtype=torch.bool), number, is_tensor)

    def viewed(self, view: Callable[[torch.Tensor], torch.Tensor]) -> "Interval":
        return replace(self, low=view(self.low), high=view(self.high), undecided=view(self.undecided))

    def converted(self, dtype: torch.dtype) -> "Interval":
        number = Number.of(dtype)
        if dtype == torch.bool:
            may_be_zero = (self.low <= 0) & (self.high >= 0)
            return replace(
                self, low=(~may_be_zero).long(), high=((self.low != 0) | (self.high != 0)).long(), number=number
            )
        return replace(self, low=convert(self.low, dtype), high=convert(self.high, dtype), number=number)

    def promoted(self, number: Number) -> "Interval":
        if number < Number.FLOAT32:
            return self
        return self.converted(torch.float64 if number == Number.FLOAT64 else torch.float32)

    def widened(self, error: torch.Tensor) -> "Interval":
        error = error.nan_to_num(0, 0)
        low, high = self.low - error, self.high + error
        if self.number == Number.FLOAT32:  # past the largest float32 lies infinity
            largest = self.number.finfo.max
            low = torch.where(low.abs() > largest, convert(low, torch.float32), low)
            high = torch.where(high.abs() > largest, convert(high, torch.float32), high)
        return replace(self, low=low, high=high)

    def magnitude(self) -> torch.Tensor:
        return torch.maximum(self.low.abs(), self.high.abs())

    def excludes(self, actual: torch.Tensor) -> torch.Tensor:
        wide = actual.to(self.low.dtype)
        inside = (self.low <= wide) & (wide <= self.high)
        return ~(inside | (wide.isnan() & self.low.isnan()) | self.undecided)


def convert(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The language's conversion, with the result left in float64 or int64.

    PyTorch's own will not do: it truncates to integers, does not saturate, and rounds float64 to 16 bits twice.
    """
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        if not values.is_floating_point():
            return values.clamp(limits.min, limits.max)
        whole = values.nan_to_num(0, math.inf, -math.inf).round()
        return torch.where(whole >= limits.max, limits.max, whole.clamp(limits.min, 2.0**63 - 1024).long())
    if dtype.itemsize >= 4:
        return values.to(dtype).double()

    info = torch.finfo(dtype)
    values = values.double()
    # Clearing a float64's sign and mantissa leaves the power of two at or below it.
    scale = (values.contiguous().view(torch.int64) & (0x7FF << 52)).view(torch.float64)
    step = scale.clamp(info.smallest_normal, 2.0**200) * info.eps
    rounded = (values / step).round() * step
    if dtype.itemsize == 1:
        return rounded.clamp(-info.max, info.max)
    return torch.where(rounded.abs() > info.max, rounded * math.inf, rounded)
