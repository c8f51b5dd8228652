"""What the generator says of each op. Axes are letters, as in opforge_runtime/core/definition.h."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

Arguments = dict[str, Any]


class Read(NamedTuple):
    name: str  # of the argument
    axes: str  # those after any ...
    parts: tuple[tuple[int, int, int], ...] = ()  # of chunk: the axis, the part's number, how many there are


class Call(NamedTuple):
    """One result of a derived op. A number is passed by its key, and a tensor by its key and an order of axes.

    `int:` before a number's key converts it.
    """

    op: str
    arguments: tuple[str | tuple[str, str], ...]
    letters: str
    result: int = 0

    @property
    def keys(self) -> tuple[str, ...]:
        """Of its tensors."""
        return tuple(argument[0] for argument in self.arguments if isinstance(argument, tuple))


class Contraction(NamedTuple):
    """The product of two tensors, summed over all but `letters`, plus any third. The letter $ is the last axis."""

    op: str
    keys: tuple[str, ...]
    letters: str
    keeps_leading: bool


class Refusal(NamedTuple):
    reason: str


class Variant(NamedTuple):
    dtypes: tuple[torch.dtype, ...]  # of the definition's `typed`
    results: tuple[torch.dtype, ...]
    steps: Mapping[str, Call | Contraction] = {}
    gradients: Mapping[str, str | Refusal | None] = {}  # for each read, the key of its value, or None for zeros


class Partition(NamedTuple):
    """Cutting these arguments along these axes, counted from the end, cuts each result along its own."""

    axes: Mapping[str, int]
    result_axes: tuple[int, ...]


class SumPartition(NamedTuple):
    """Cutting the operands along these axes gives results that add up to the whole, if `absent` are left out."""

    axes: Mapping[str, int]
    absent: tuple[str, ...]


class Definition(NamedTuple):
    signature: str
    body_hash: str  # so that the key of PyTorch's caches, a hash of this table, changes with the body
    typed: tuple[str, ...]  # the tensors and dtype arguments
    reads: Mapping[str, Read]  # operand0, input0, gather, offsets
    result_axes: tuple[str, ...]
    variants: tuple[Variant, ...]
    leading: tuple[str, ...] = ()  # the arguments with ..., if the results come apart along it too
    partitions: tuple[Partition, ...] = ()
    sum_partition: SumPartition | None = None

    def operands(self) -> list[Read]:
        return [read for key, read in self.reads.items() if key.startswith("operand")]

    def has_ragged_rows(self) -> bool:
        return "offsets" in self.reads and "#" not in self.result_axes[0]


class Geometry(NamedTuple):
    """A convolution's sizes. Whatever its kind, a filter slides over the image to give the output."""

    kind: str
    groups: int
    image: Sequence[int]
    filter: Sequence[int]
    output: Sequence[int]
    given: Mapping[str, Sequence[int]]

    @property
    def result(self) -> Sequence[int]:
        return {"Forward": self.output, "WeightGradient": self.filter}.get(self.kind, self.image)


class Match(NamedTuple):
    definition: Definition
    variant: Variant
    shapes: tuple[Sequence[int], ...]  # of the results
    channels_last: bool
    numbers: Mapping[str, Any]  # the scalars and sizes that the body reads
    geometry: Geometry | None = None


class Op(NamedTuple):
    name: str  # with its library's
    parameters: tuple[str, ...]
    definitions: tuple[Definition, ...]
    match: Callable[..., Match]  # takes one problem's arguments, and raises if they fit no definition
    lists: Mapping[str, bool] = {}  # whether each is required
    written: str | None = None

    @property
    def overload(self) -> Any:
        library, name = self.name.split("::")
        return getattr(getattr(torch.ops, library), name).default

    @property
    def result_count(self) -> int:
        return 0 if self.written else len(self.definitions[0].result_axes)

    def bind(self, positional: Sequence[Any], named: Mapping[str, Any]) -> Arguments:
        return {**dict(zip(self.parameters, positional, strict=False)), **named}

    def problems(self, arguments: Arguments) -> list[Arguments]:
        """One for each item of the lists, or just the one."""
        lists = {name: arguments[name] for name in self.lists if arguments.get(name) is not None}
        if not lists:
            return [arguments]
        first, length = next((name, len(items)) for name, items in lists.items())
        for name, items in lists.items():
            if len(items) != length:
                raise RuntimeError(f"{self.name}: {name} must have {length} tensors (as {first} has), got {len(items)}")
        return [{**arguments, **{name: items[i] for name, items in lists.items()}} for i in range(length)]

    def pack(self, problems: Sequence[Sequence[Any]]) -> Any:
        """What the op returns, from each problem's results."""
        results = [[each[i] for each in problems] if self.lists else problems[0][i] for i in range(self.result_count)]
        return tuple(results) if len(results) > 1 else next(iter(results), None)

    def unpack(self, returned: Any) -> list[tuple[Any, ...]]:
        results = returned if self.result_count > 1 else (returned,) * self.result_count
        return list(zip(*results, strict=True)) if self.lists else [tuple(results)]
