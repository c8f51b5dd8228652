"""A convolution's sizes and layout, for match functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .model import Geometry


def convolve(op: str, kind: str, groups: int, **given: Sequence[int]) -> Geometry:
    """By the rules of opforge_runtime/core/geometry.h."""

    def require(holds: bool, rule: str) -> None:
        if not holds:
            raise RuntimeError(f"{op}: {rule}; the convolution has groups={groups} and {given}")

    image, output = given.get("image"), given.get("output")
    filters, group_channels, *taps = given["filter"]
    batch = (image or given["output"])[0]
    require(groups > 0 and filters % groups == 0, "the weight's first size must be a multiple of groups")
    require(image is None or image[1] == group_channels * groups, "channels must be the weight's second size * groups")
    require(output is None or (output[0] == batch and output[1] == filters), "the batch or the channels do not match")

    require(all(width >= 0 for width in given.get("pad", ())), "pad must be at least 0")

    sizes = []
    for axis, (tap, stride, dilation) in enumerate(zip(taps, given["stride"], given["dilation"], strict=True)):
        reach = dilation * (tap - 1) + 1
        padding = 2 * given["padding"][axis] if "padding" in given else reach - 1
        require(tap > 0 and stride > 0 and dilation > 0 and padding >= 0, "a parameter is too small")
        require("padding" in given or stride == 1, 'with padding="same", stride must be 1')
        if image is None:
            require(given["output"][2 + axis] > 0, "the input's size must be at least 1")
            extra = given["output_padding"][axis]
            require(0 <= extra < max(stride, dilation), "output_padding must be less than stride or dilation")
            sizes.append((given["output"][2 + axis] - 1) * stride - padding + reach + extra)
        else:
            padded = image[2 + axis] + padding + sum(given.get("pad", ())[2 * axis : 2 * axis + 2])
            sizes.append((padded - reach) // stride + 1)
            require(output is None or output[2 + axis] == sizes[-1], f"grad_output must have size {sizes[-1]}")
        require(sizes[-1] > 0 or (image is not None and reach == 1), "the result would be empty")

    image = (batch, group_channels * groups, *sizes) if image is None else image
    return Geometry(kind, groups, image, given["filter"], output or (batch, filters, *sizes), given)


def size_if_given(*places: tuple[Tensor | None, int]) -> Any:
    return next((t.shape[axis] for t, axis in places if t is not None and t.dim() >= -axis), None)


def check_derived(op: str, name: str, given: int | None, derived: int) -> int:
    if given is not None and given != derived:
        raise RuntimeError(f"{op}: {name} must be {derived}, which the convolution gives, got {given}")
    return derived


def suggests_channels_last(tensor: Tensor, axes: str) -> bool:
    """The rule of suggests_channels_last in opforge_runtime/core/conv_layout.h."""
    if "@" in axes:
        return True
    least = channel_stride = tensor.stride(axes.index("B")) if "B" in axes else 0
    for letter in (letter for letter in "BEDCA" if letter in axes):
        size, stride = tensor.size(axes.index(letter)), tensor.stride(axes.index(letter))
        if channel_stride == 0 or size == 0 or stride < least or (letter == "A" and least == channel_stride):
            return False
        least = stride * size
    return True
