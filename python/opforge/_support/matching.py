"""What a generated match function is made of. It applies the binding's rules, to tensors that need hold no data."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from .model import Definition, Variant


def find_variant(definition: Definition, *arguments: Any) -> Variant | None:
    given = [argument.dtype if isinstance(argument, Tensor) else argument for argument in arguments]
    for variant in definition.variants:
        if all(dtype is None or dtype == wanted for dtype, wanted in zip(given, variant.dtypes, strict=True)):
            return variant
    return None


rank = len  # an argument may be called len


def stand_in(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def has_shape(tensor: Tensor | None, shape: tuple[int, ...]) -> bool:
    return tensor is None or (
        tensor.dim() == len(shape) and all(a == b for a, b in zip(tensor.shape, shape, strict=True))
    )


def divide(size: int, divisor: int) -> int:
    if divisor <= 0:
        raise RuntimeError(f"a size's divisor must be positive, got {divisor}")
    return size // divisor


def padded(leading: Sequence[int], rank: int) -> tuple[int, ...]:
    return (1,) * (rank - len(leading)) + tuple(leading)


def keeps_channels_last(tensor: Tensor, shape: tuple[int, ...]) -> bool:
    """The rule of is_channels_last in opforge_runtime/core/view.h."""
    if tensor.dim() not in (4, 5) or tensor.dim() != len(shape) or tensor.size(1) <= 1:
        return False
    axes = [axis for axis in reversed(range(tensor.dim())) if axis != 1 and tensor.size(axis) > 1]
    strides = [0, tensor.stride(1), *(tensor.stride(axis) for axis in axes)]
    return any(axis > 1 for axis in axes) and all(a < b for a, b in pairwise(strides))


def check_tensors(op: str, tensors: dict[str, Any], required: Sequence[str]) -> None:
    """That they are there, and on one device."""
    for name in required:
        if tensors[name] is None:
            raise RuntimeError(f"{op}: {name} must be a tensor, got None")
    (first, device), *others = [(name, tensor.device) for name, tensor in tensors.items() if tensor is not None]
    for name, other in others:
        if other != device:
            raise RuntimeError(f"{op}: {name} must be on {device} (as {first} is), got {other}")


def check_length(op: str, name: str, values: Any, length: int) -> None:
    if len(values) != length:
        raise RuntimeError(f"{op}: {name} must have {length} values, got {len(values)}")


def mismatch(op: str, tensors: dict[str, Any], definitions: Sequence[Definition]) -> RuntimeError:
    given = ", ".join(
        f"{name}: {str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
        for name, tensor in tensors.items()
        if tensor is not None
    )
    return RuntimeError(
        "\n  ".join([f"{op}: the arguments ({given}) fit none of", *(each.signature for each in definitions)])
    )
