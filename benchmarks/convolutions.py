"""The passes of a convolution that are timed, each beside cuDNN in float16."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from opforge._reference.inputs import random_tensor
from torch import Tensor, float16, float32, int8
from torch.nn import functional


@dataclass(frozen=True)
class Layer:
    batch: int
    height: int
    width: int
    channels: int
    filters: int
    size: int
    stride: int
    padding: int
    groups: int = 1

    @property
    def settings(self) -> dict[str, int]:
        return {"stride": self.stride, "padding": self.padding} | ({"groups": self.groups} if self.groups > 1 else {})

    def make_tensors(self) -> dict[str, Tensor]:
        def channels_last(dtype: torch.dtype, *shape: int) -> Tensor:
            return random_tensor(shape, dtype, "cuda").movedim(-1, 1)

        image = (self.batch, self.height, self.width, self.channels)
        weight = (self.filters, self.size, self.size, self.channels // self.groups)
        height, width = ((size + 2 * self.padding - self.size) // self.stride + 1 for size in image[1:3])
        return {
            "x": channels_last(float16, *image),
            "w": channels_last(float16, *weight),
            "grad": channels_last(float16, self.batch, height, width, self.filters) / 64,
            "x8": channels_last(int8, *image),
            "w8": channels_last(int8, *weight),
            "scale": random_tensor((self.filters,), float32, "cuda") / 4096,
        }


@dataclass(frozen=True)
class Pass:
    name: str
    op: str
    tensors: Callable[[Mapping[str, Tensor]], dict[str, Any]]
    peer: Callable[..., Any]
    workloads: tuple[str, ...] = ("resnet", "rgb", "unet", "narrow", "resnext", "depthwise")

    def arguments(self, layer: Layer, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
        return self.tensors(tensors) | layer.settings


def _forward(layer: Layer, x: Tensor, w: Tensor, **_: Tensor) -> Tensor:
    return functional.conv2d(x, w, stride=layer.stride, padding=layer.padding, groups=layer.groups)


def _backward(wanted: int) -> Callable[..., Any]:
    """Given the real input and weight, PyTorch keeps channels-last, which torch.nn.grad's stand-ins would not."""

    def peer(layer: Layer, x: Tensor, w: Tensor, grad: Tensor, **_: Tensor) -> Any:
        geometry = [layer.stride] * 2, [layer.padding] * 2, [1, 1], False, [0, 0], layer.groups
        return torch.ops.aten.convolution_backward(grad, x, w, None, *geometry, [i == wanted for i in range(3)])

    return peer


CONVOLUTIONS = (
    Pass("conv", "conv2d", lambda t: {"x": t["x"], "w": t["w"]}, _forward),
    Pass(
        "conv-int8",
        "conv2d_int8",
        lambda t: {"x": t["x8"], "w": t["w8"], "scale": t["scale"]},
        _forward,
        ("resnet", "rgb", "unet", "narrow"),
    ),
    Pass(
        "conv-input",
        "conv2d_input",
        lambda t: {"input_size": list(t["x"].shape), "w": t["w"], "grad": t["grad"]},
        _backward(0),
    ),
    Pass(
        "conv-weight",
        "conv2d_weight",
        lambda t: {"x": t["x"], "weight_size": list(t["w"].shape), "grad": t["grad"]},
        _backward(1),
    ),
)
