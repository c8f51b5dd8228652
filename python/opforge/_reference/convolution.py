"""PyTorch's convolutions, gathers and scatters, with their arguments in one form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional, grad

_PARAMETERS = {
    "forward": ("input", "weight", "bias", "stride", "padding", "dilation", "groups"),
    "transposed": ("input", "weight", "bias", "stride", "padding", "output_padding", "groups", "dilation"),
    "input": ("input_size", "weight", "grad_output", "stride", "padding", "dilation", "groups"),
    "weight": ("input", "weight_size", "grad_output", "stride", "padding", "dilation", "groups"),
}


@dataclass(frozen=True)
class Convolution:
    name: str
    kind: str  # a key of _PARAMETERS
    rank: int
    operands: dict[str, Any]  # the two tensors
    bias: Any
    settings: dict[str, Any]

    @staticmethod
    def bind(name: str, /, *positional: Any, **named: Any) -> "Convolution":
        kind = "transposed" if "transpose" in name else name.partition("_")[2] or "forward"
        given = dict(zip(_PARAMETERS[kind], positional, strict=False)) | named
        operands: dict[str, Any] = {key: given.pop(key) for key in ("input", "weight", "grad_output") if key in given}
        rank = next(int(character) for character in name if character.isdigit())
        return Convolution(name, kind, rank, operands, given.pop("bias", None), given)

    @property
    def function(self) -> Callable[..., torch.Tensor]:
        return getattr(grad if self.kind in ("input", "weight") else functional, self.name)  # type: ignore[no-any-return]


def _with_spare_row(table: torch.Tensor, index: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """A copy of the table with a row of zeros added, and an index in which all that are out of range name that row."""
    rows = torch.where((index >= 0) & (index < len(table)), index, len(table))
    return torch.cat([table, table.new_zeros(1, table.shape[1])]), rows


def gather(table: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """An index that is out of range reads 0."""
    extended, rows = _with_spare_row(table, index)
    return extended[rows]


def scatter(table: torch.Tensor, index: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """A copy of the table. An index that is out of range writes nothing."""
    extended, rows = _with_spare_row(table, index)
    # Of the writers of one row the last wins, as it does in the kernels.
    order = torch.arange(rows.numel(), device=rows.device)
    last = order.new_zeros(len(extended)).scatter_reduce(0, rows.flatten().long(), order, "amax")
    extended[rows.flatten()] = values.expand(*rows.shape, table.shape[1]).flatten(0, -2)[last[rows.flatten()]]
    return extended[:-1]
