"""The activations that a plan takes."""

import math
from dataclasses import dataclass
from typing import Any

from ._operation import refuse_name


@dataclass(frozen=True)
class _Activation:
    name: str

    @property
    def __name__(self) -> str:
        return self.name

    def around(self, *arguments: float) -> str:
        """A format for a description's text."""
        if len(arguments) > (self.name == "leaky_relu") or not all(map(math.isfinite, arguments)):
            allowed = "one finite slope" if self.name == "leaky_relu" else "no argument"
            raise ValueError(f"{self.name} takes {allowed}, got {arguments}")
        return (
            "{}"
            if self.name == "identity"
            else f"{self.name}({', '.join(['{}', *(repr(float(each)) for each in arguments)])})"
        )


identity, relu, leaky_relu, gelu, sigmoid, silu, tanh, hardswish = _ALL = [
    _Activation(name) for name in ("identity", "relu", "leaky_relu", "gelu", "sigmoid", "silu", "tanh", "hardswish")
]


def get_activations() -> list[_Activation]:
    return list(_ALL)


def __getattr__(name: str) -> Any:
    refuse_name(f"cutlass.epilogue.{name}")
