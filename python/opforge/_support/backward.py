"""Runs the steps that the generator derived for one call's gradients. The arithmetic is all in derived ops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .labels import Labelled, contract, part_of, shape_of_part, total
from .model import Call, Contraction, Geometry, Match, Read, Refusal


def reads_of(match: Match, name: str) -> list[str]:
    return [key for key in match.variant.gradients if match.definition.reads[key].name == name]


def find_refusal(match: Match, name: str) -> str | None:
    if not match.variant.gradients and any(read.name == name for read in match.definition.reads.values()):
        return "its library's name marks it as part of a backward pass"
    sources = (match.variant.gradients[key] for key in reads_of(match, name))
    return next((source.reason for source in sources if isinstance(source, Refusal)), None)


def keys_behind(match: Match, names: Iterable[str]) -> set[str]:
    """All that the gradients of these arguments are computed from: steps, reads and others."""

    def walk(key: str) -> Iterator[str]:
        yield key
        step = match.variant.steps.get(key)
        for each in () if step is None else step.keys:
            yield from walk(each)

    sources = (match.variant.gradients[key] for name in names for key in reads_of(match, name))
    keys = {key for source in sources if isinstance(source, str) for key in walk(source)}
    return keys | {"gather", "offsets"} if keys else keys


class Backward:
    """One problem's backward pass. Each value is computed when it is first needed, and once."""

    def __init__(
        self, match: Match, saved: Mapping[str, Tensor], grads: Sequence[Tensor], ops: Mapping[str, Any]
    ) -> None:
        self.match, self.saved, self.grads, self.ops = match, saved, grads, ops
        self.reads = match.definition.reads
        self.numbers = {**match.numbers, **(_convolution_numbers(match.geometry) if match.geometry else {})}
        self.values: dict[str, Labelled | None] = {}
        self.results: dict[str, Any] = {}

    def gradient(self, name: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        pieces = [
            (self.reads[key], self._piece(key, source, shape))
            for key in reads_of(self.match, name)
            if isinstance(source := self.match.variant.gradients[key], str)
        ]
        if not pieces:
            return self.grads[0].new_zeros(shape, dtype=dtype)
        pieces.sort(key=lambda piece: piece[0].parts)
        if len(pieces[0][0].parts) == 1:
            axis, _, count = pieces[0][0].parts[0]
            if [read.parts for read, _ in pieces] == [((axis, number, count),) for number in range(count)]:
                return torch.cat([piece for _, piece in pieces], axis - len(pieces[0][0].axes))
        first, *others = (_within(piece, read, shape) for read, piece in pieces)
        return sum(others, first)  # as autograd itself adds up the uses of one tensor

    def _piece(self, key: str, source: str, shape: Sequence[int]) -> Tensor:
        read, value = self.reads[key], self._tensor(source)
        sizes = shape_of_part(shape, read)
        piece = value.arranged([*range(len(sizes) - len(read.axes)), *read.axes])
        geometry = self.match.geometry
        if geometry is not None and key == "operand0":  # it was computed with its padding
            for axis, (before, _) in enumerate(_widths(geometry)):
                own = read.axes.index("CDE"[axis])
                piece = piece.narrow(own, before, sizes[own])
        return piece.expand(sizes)

    def _tensor(self, key: str) -> Labelled:
        value = self._value(key)
        assert value is not None
        return value

    def _value(self, key: str) -> Labelled | None:
        if key not in self.values:
            step = self.match.variant.steps.get(key)
            if step is None:
                self.values[key] = self._given(key)
            else:
                self.values[key] = self._call(step) if isinstance(step, Call) else self._contract(step)
        return self.values[key]

    def _call(self, step: Call) -> Labelled:
        def passed(argument: str | tuple[str, str]) -> Any:
            if isinstance(argument, str):
                conversion, _, key = argument.rpartition(":")
                return int(self.numbers[key]) if conversion == "int" else self.numbers[key]
            if argument[0] == "ones":
                terms = self._tensor(step.keys[1])
                return terms.tensor.new_ones((1, terms.sizes["m"]))
            value = self._value(argument[0])
            return None if value is None else value.arranged([*value.leading, *argument[1]])

        identity = repr(step[:2])
        if identity not in self.results:
            self.results[identity] = self.ops[step.op](*map(passed, step.arguments))
        results = self.results[identity]
        return Labelled.of(results if isinstance(results, Tensor) else results[step.result], step.letters)

    def _contract(self, step: Contraction) -> Labelled:
        first, *others = (self._tensor(key) for key in step.keys if key != "ones")
        kept = [*(first.leading if step.keeps_leading else ()), *step.letters]
        if not others:
            return total(self.ops[step.op], first, first.labels[-1:] if step.letters == "$" else kept)
        return contract(self.ops[step.op], first, others[0], kept, others[1] if len(others) > 1 else None)

    def _given(self, key: str) -> Labelled | None:
        definition = self.match.definition
        if key.startswith("grad"):
            number = int(key.removeprefix("grad"))
            grad, axes = self.grads[number], definition.result_axes[number]
            # Broadcasting against a 1 can give a result a leading axis that no argument has.
            return Labelled.of(grad[(0,) * (grad.dim() - len(axes) - self.numbers["_leading"])], axes)
        if key == "used":
            return Labelled(self._groups().tensor < self._tensor("offsets").tensor.numel(), ["m"])

        read = self.reads[key]
        if read.name not in self.saved:
            return None
        value = Labelled.of(part_of(self.saved[read.name], read), read.axes)
        if "@" in read.axes:
            value = _picked(value, "@", self._tensor("gather"))
        if key.startswith("input") and "#" in read.axes and definition.has_ragged_rows():
            value = _picked(value, "#", self._groups())
        geometry = self.match.geometry
        if key == "operand0" and geometry is not None and geometry.kind == "Transposed":
            value = _with_unreached_positions(value, geometry)
        return value

    def _groups(self) -> Labelled:
        """Each row's group; past the last offset, their number."""
        ends = self._tensor("offsets").tensor.reshape(-1).cummax(0).values
        rows = torch.arange(self._tensor("grad0").sizes.get("m", 1), dtype=ends.dtype, device=ends.device)
        return Labelled(torch.searchsorted(ends, rows, right=True), ["m"])


def _picked(table: Labelled, label: str, index: Labelled) -> Labelled:
    """An index that is out of range picks zeros."""
    others = [each for each in table.labels if each != label]
    rows = table.arranged([label, *others])
    count = rows.shape[0]
    extended = torch.cat([rows, rows.new_zeros((1, *rows.shape[1:]))])
    picked = extended[torch.where((index.tensor >= 0) & (index.tensor < count), index.tensor, count).reshape(-1)]
    return Labelled(picked.view((*index.tensor.shape, *rows.shape[1:])), index.labels + others)


def _within(piece: Tensor, read: Read, shape: Sequence[int]) -> Tensor:
    if not read.parts:
        return piece
    whole = piece.new_zeros(shape)
    part_of(whole, read).copy_(piece)
    return whole


def _widths(geometry: Geometry) -> list[tuple[int, int]]:
    """What pad adds before and after each axis. So does padding="same" after one, where it cannot be even."""
    given = geometry.given.get("pad", (0, 0) * (len(geometry.filter) - 2))
    odd = [0 if "padding" in geometry.given else reach % 2 for reach in _reaches(geometry)]
    return [(before, after + extra) for before, after, extra in zip(given[::2], given[1::2], odd, strict=True)]


def _reaches(geometry: Geometry) -> list[int]:
    return [
        dilation * (taps - 1) for dilation, taps in zip(geometry.given["dilation"], geometry.filter[2:], strict=True)
    ]


def _convolution_numbers(geometry: Geometry) -> dict[str, Any]:
    given = geometry.given
    widths = _widths(geometry)
    padded = [size + before + after for size, (before, after) in zip(geometry.image[2:], widths, strict=True)]
    numbers = {
        "_stride": given["stride"],
        "_padding": given.get("padding", [reach // 2 for reach in _reaches(geometry)]),
        "_dilation": given["dilation"],
        "_groups": geometry.groups,
        "_widths": [width for pair in reversed(widths) for width in pair],
    }
    sizes = {"image": (*geometry.image[:2], *padded), "filter": geometry.filter}
    return numbers | {f"_{role}{axis}": size for role, shape in sizes.items() for axis, size in enumerate(shape)}


def _with_unreached_positions(output: Labelled, geometry: Geometry) -> Labelled:
    """An output_padding of a whole stride makes room for positions that the input does not have."""
    extra = [
        more // stride for more, stride in zip(geometry.given["output_padding"], geometry.given["stride"], strict=True)
    ]
    letters = "ABCDE"[: len(geometry.output)]
    widths = [width for more in reversed(extra) for width in (0, more)]
    return Labelled.of(functional.pad(output.arranged(letters), widths), letters) if any(extra) else output
