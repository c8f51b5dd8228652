"""Layers that compute in int8 or fp8, for inference, and a call that puts them into a model."""

from ._convert import convert
from ._layers import Conv2d, Linear

__all__ = ["Conv2d", "Linear", "convert"]
