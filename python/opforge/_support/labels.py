"""Tensors whose axes have names, so that views can bring any two into line. Nothing here computes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from .model import Read

Label = str | int  # a letter, or the position of a leading axis


class Labelled(NamedTuple):
    tensor: Tensor
    labels: list[Label]

    @staticmethod
    def of(tensor: Tensor, letters: str) -> Labelled:
        """The letter 1 is an axis that has no name, and is dropped."""
        labels: list[Label] = [*range(tensor.dim() - len(letters)), *letters]
        for axis in reversed(range(len(labels))):
            if labels[axis] == "1":
                tensor = tensor.squeeze(axis)
        return Labelled(tensor, [label for label in labels if label != "1"])

    @property
    def leading(self) -> list[Label]:
        return sorted(label for label in self.labels if isinstance(label, int))

    @property
    def sizes(self) -> dict[Label, int]:
        return dict(zip(self.labels, self.tensor.shape, strict=True))

    def arranged(self, order: Sequence[Label]) -> Tensor:
        """An axis that it lacks gets size 1, and one that `order` lacks must have that size."""
        tensor, labels = self.tensor, list(self.labels)
        for label in (label for label in self.labels if label not in order):
            tensor = tensor.squeeze(labels.index(label))
            labels.remove(label)
        permutation = [labels.index(label) for label in order if label in labels]
        tensor = tensor if permutation == sorted(permutation) else tensor.permute(permutation)
        for axis in (axis for axis, label in enumerate(order) if label not in labels):
            tensor = tensor.unsqueeze(axis)
        return tensor


def part_of(tensor: Tensor, read: Read) -> Tensor:
    for axis, number, count in read.parts:
        size = tensor.shape[axis - len(read.axes)] // count
        tensor = tensor.narrow(axis - len(read.axes), number * size, size)
    return tensor


def shape_of_part(shape: Sequence[int], read: Read) -> list[int]:
    sizes = list(shape)
    for axis, _, count in read.parts:
        sizes[axis - len(read.axes)] //= count
    return sizes


def contract(
    product: Callable[..., Any], left: Labelled, right: Labelled, kept: list[Label], addend: Labelled | None
) -> Labelled:
    """As einsum, through one batched `product`. The result is dense in the order of `kept`, where it can be."""
    if kept and kept[-1] not in right.labels:
        left, right = right, left
    sizes = left.sizes | right.sizes
    batches = [label for label in kept if label in left.labels and label in right.labels]
    rows = [label for label in kept if label in left.labels and label not in batches]
    columns = [label for label in kept if label in right.labels and label not in batches]
    summed = [label for label in sizes if label not in kept]

    def as_matrices(operand: Labelled, *groups: list[Label]) -> Tensor:
        order = [label for group in groups for label in group]
        whole = operand.arranged(order).expand([sizes[label] for label in order])
        return whole.reshape([math.prod(sizes[label] for label in group) for group in groups])

    result = product(
        as_matrices(left, batches, rows, summed),
        as_matrices(right, batches, summed, columns),
        None if addend is None else as_matrices(addend, batches, rows, columns),
    )
    labels = batches + rows + columns
    return Labelled(result.view([sizes[label] for label in labels]), labels)


def total(product: Callable[..., Any], terms: Labelled, kept: list[Label]) -> Labelled:
    summed = [label for label in terms.labels if label not in kept]
    ones = terms.tensor.new_ones([terms.sizes[label] for label in summed])
    return contract(product, Labelled(ones, summed), terms, kept, None)
