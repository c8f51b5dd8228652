"""Grouped products, one group at a time, and where their ragged axis lies in a body."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .description import Choices, Definition, as_list


def bounds(offsets: torch.Tensor, length: int) -> list[tuple[int, int]]:
    """Each group's first index and its end. Offsets that fall, or overrun, leave groups empty or short."""
    ends = [0, *itertools.accumulate((min(max(offset, 0), length) for offset in offsets.tolist()), max)]
    return list(itertools.pairwise(ends))


def ragged_length(a: torch.Tensor, b: torch.Tensor) -> int:
    return b.shape[1] if a.dim() == 3 else a.shape[0] if b.dim() == 3 else a.shape[1]


def product(a: torch.Tensor, b: torch.Tensor, groups: list[tuple[int, int]]) -> torch.Tensor:
    if a.dim() == 3:
        return product(b.T, a.mT, groups).T
    result = a.new_zeros(*([] if b.dim() == 3 else [len(groups)]), a.shape[0], b.shape[-1])
    for group, (first, end) in enumerate(groups):
        if b.dim() == 3:
            result[first:end] = a[first:end] @ b[group]
        else:
            result[group] = a[:, first:end] @ b[first:end]
    return result


def group_index(offsets: torch.Tensor, length: int) -> torch.Tensor:
    """Rows past the last offset get the number of groups."""
    ends = torch.cummax(offsets, 0).values.long()
    return torch.searchsorted(ends, torch.arange(length, device=offsets.device), right=True)


def by_group(table: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    return torch.cat([table, table.new_zeros(1, *table.shape[1:])])[index]


@dataclass(frozen=True)
class Raggedness:
    length: int
    rows: torch.Tensor  # broadcasts to the results, with each element's index along a ragged axis, else -1

    def unused(self, offsets: torch.Tensor) -> torch.Tensor:
        """Where the results are 0, because their rows lie past the last offset."""
        return self.rows.to(offsets.device) >= max([0, *offsets.tolist()])


def find_raggedness(definition: Definition, sizes: Mapping[str, int], choices: Choices) -> Raggedness:
    follower = _Follower()
    arguments = {p.name: _unmarked(*p.shape((), sizes)) if p.kind == "tensor" else None for p in definition.parameters}
    results = definition.body(follower, **arguments, **dict.fromkeys(definition.size_names), **choices)
    return Raggedness(follower.length, follower("maximum", *as_list(results)))


def _unmarked(*shape: int) -> torch.Tensor:
    return torch.full([1] * len(shape), -1).expand(shape)


class _Follower:
    """A library in which tensors hold nothing but the marks that a grouped product puts on its rows."""

    length = 0

    def __call__(self, name: str, /, *positional: Any, **named: Any) -> Any:
        operands = [*positional, *named.values()]
        if name == "view":
            return None if operands[0] is None else operands[1](operands[0])
        if name in ("t", "transpose", "movedim", "permute", "chunk"):
            tensor = positional[0] if positional else named.pop("input")
            return getattr(tensor, name)(*positional[1:], **named)
        if name == "gather":
            return _unmarked(*operands[1].shape, operands[0].shape[1])
        if name == "by_group":
            return _unmarked(1, *operands[0].shape[1:])
        if name == "grouped_mm":
            return self._mark(operands[0], operands[1], len(operands[2]))
        tensors = [each for each in operands if torch.is_tensor(each)]
        return self._combine(tensors) if tensors else None

    def _mark(self, a: torch.Tensor, b: torch.Tensor, groups: int) -> torch.Tensor:
        self.length = ragged_length(a, b)
        if a.dim() == b.dim():
            return _unmarked(groups, len(a), b.shape[1])
        rows = torch.arange(self.length)
        return (rows if a.dim() == 3 else rows[:, None]).expand(a.shape[-2], b.shape[-1])

    @staticmethod
    def _combine(tensors: list[torch.Tensor]) -> torch.Tensor:
        """Without filling in what is only broadcast."""
        shape = torch.broadcast_shapes(*(each.shape for each in tensors))  # type: ignore[no-untyped-call]
        slim = (each[tuple(slice(None) if step else slice(1) for step in each.stride())] for each in tensors)
        return functools.reduce(torch.maximum, slim).expand(shape)
