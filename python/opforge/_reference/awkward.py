"""Calls of an op with the sizes, layouts, indices and offsets that break kernels."""

import contextlib
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .conv_sizes import MisfitError, choose_sizes
from .description import Choices, Definition, Parameter, dtype_of, evaluate_size, join_lists, names_in
from .grouped import find_raggedness
from .inputs import LAYOUTS, awkward_offsets, quietened, random_index, random_tensor, with_layout

_Shapes = dict[str, tuple[int, ...]]

_CASES = 24
_MOST_DRAWS = 200  # of sizes that must fit a convolution, for each case
_ODD_SIZES = (1, 2, 3, 7, 17, 33, 65, 107, 129, 257)
_ROUND_SIZES = (16, 48, 128, 272, 528)
_GROUP_COUNTS = (1, 2, 3, 5, 37)
_LEADING = ((), (5,), (3, 1, 2), (2, 67), (144,))
_MOST_WORK = 2**26  # the product of all sizes
_MOST_ELEMENTS = 2**20


def awkward_calls(definition: Definition, choices: Choices, device: str) -> Iterator[dict[str, Any]]:
    rng = random.Random(0)
    torch.manual_seed(0)
    for case in range(_CASES):
        lists: dict[str, list[int]] = {}
        if definition.convolves:
            sizes, lists, shapes = _convolution_sizes(definition, choices, rng)
        else:
            sizes, leading = _random_sizes(definition, case, rng), rng.choice(_LEADING)
            shapes = _fitting_shapes(definition, leading, sizes)
        if shapes is None:
            continue

        draw = _Draw(definition, choices, device, case, rng)
        items = [draw.arguments(sizes, shapes, lists)]
        if definition.lists():
            further = (_item_sizes(definition, leading, sizes, shapes, rng) for _ in range(case % 4))
            items += [draw.arguments(own_sizes, own, lists) for own_sizes, own in further if own is not None]
        yield join_lists(definition, items)


@dataclass(frozen=True)
class _Draw:
    definition: Definition
    choices: Choices
    device: str
    case: int
    rng: random.Random

    def arguments(self, sizes: dict[str, int], shapes: _Shapes, lists: dict[str, list[int]]) -> dict[str, Any]:
        definition = self.definition
        needed = ("int", "dtype", "list") if definition.convolves else ("int", "dtype")
        layouts = (*LAYOUTS, *["channels_last"] * 5) if definition.convolves else LAYOUTS
        arguments: dict[str, Any] = {}
        for parameter in definition.parameters:
            if not parameter.required and parameter.kind not in needed and self.case % 3 == 2:
                continue
            if parameter.kind == "tensor":
                values = self._values(parameter, sizes, shapes)
                arguments[parameter.name] = with_layout(
                    values, self.rng.choice(layouts) if self.case >= 4 else "contiguous"
                )
            else:
                arguments[parameter.name] = lists.get(parameter.name) or _scalar(
                    parameter, self.choices, sizes, self.rng, definition.padded is not None
                )
        return arguments

    def _values(self, parameter: Parameter, sizes: dict[str, int], shapes: _Shapes) -> torch.Tensor:
        shape, dtype = shapes[parameter.name], dtype_of(parameter.dtype_name, self.choices)
        if parameter.name in self.definition.indices:
            return random_index(shape, dtype, self.device, shapes[self.definition.indices[parameter.name]][0])
        if parameter.name == self.definition.offsets:
            length = find_raggedness(self.definition, sizes, self.choices).length
            return awkward_offsets(shape[0], length, dtype, self.device, in_order=self.case % 5 != 4)
        values = random_tensor(shape, dtype, self.device)
        return quietened(values) if self.case % 4 >= 2 else values


def _item_sizes(
    definition: Definition, leading: tuple[int, ...], sizes: dict[str, int], shapes: _Shapes, rng: random.Random
) -> tuple[dict[str, int], _Shapes | None]:
    """For a further item of the lists, which differs wherever the shared tensors allow."""
    shared = [p for p in definition.tensors() if not p.is_listed]
    fixed = {name for p in shared for size in p.sizes for name in names_in(size)}
    pool = rng.choice((_ODD_SIZES, _ROUND_SIZES, (0, *_ROUND_SIZES)))
    own = sizes | {name: rng.choice(pool) for name in definition.size_names if name not in fixed}
    own_shapes = _fitting_shapes(
        definition, leading if any(p.has_leading for p in shared) else rng.choice(_LEADING), own
    )
    return own, own_shapes if own_shapes and all(own_shapes[p.name] == shapes[p.name] for p in shared) else None


def _convolution_sizes(
    definition: Definition, choices: Choices, rng: random.Random
) -> tuple[dict[str, int], dict[str, list[int]], _Shapes | None]:
    for _ in range(_MOST_DRAWS):
        with contextlib.suppress(MisfitError, ZeroDivisionError):
            sizes, lists = choose_sizes(definition, choices, rng)
            shapes = {p.name: p.shape((), sizes) for p in definition.tensors()}
            if all(size >= 0 for shape in shapes.values() for size in shape):
                return sizes, lists, shapes
    return {}, {}, None


def _random_sizes(definition: Definition, case: int, rng: random.Random) -> dict[str, int]:
    pool = _ROUND_SIZES if case % 2 else _ODD_SIZES
    sizes = {name: rng.choice(pool) for name in definition.size_names}
    for offsets in (p for p in definition.tensors() if p.name == definition.offsets):
        sizes |= {name: rng.choice(_GROUP_COUNTS) for name in names_in(offsets.sizes[0])}
    if case >= _CASES - len(sizes) and case >= _CASES // 2:
        sizes[definition.size_names[_CASES - 1 - case]] = 0
    return sizes | {p.name: rng.choice((1, 2, 3)) for p in definition.parameters if p.kind == "int"}


def _fitting_shapes(definition: Definition, leading: tuple[int, ...], sizes: dict[str, int]) -> _Shapes | None:
    """Shrinks `sizes` until the oracle can afford them."""
    try:
        while True:
            shapes = {p.name: p.shape(leading, sizes) for p in definition.tensors()}
            work = math.prod(leading) * math.prod(max(sizes[name], 1) for name in definition.size_names)
            is_slow = work > (_MOST_WORK if definition.product_operand else _MOST_ELEMENTS)
            oversized = [p for p in definition.tensors() if math.prod(shapes[p.name]) > _most_elements(p)]
            blamed = {name for p in oversized for size in p.sizes for name in names_in(size)}
            shrinkable = [name for name in definition.size_names if sizes[name] > 1 and (is_slow or name in blamed)]
            if not shrinkable:
                return shapes if all(size >= 0 for shape in shapes.values() for size in shape) else None
            sizes[max(shrinkable, key=lambda name: sizes[name])] //= 2
    except ZeroDivisionError:
        return None


def _most_elements(tensor: Parameter) -> int:
    """A stack of large weights of fixed size still gets a few."""
    fixed = math.prod(evaluate_size(size, {}) for size in tensor.sizes if not names_in(size))
    return max(_MOST_ELEMENTS, 3 * fixed)


def _scalar(parameter: Parameter, choices: Choices, sizes: dict[str, int], rng: random.Random, pads: bool) -> Any:
    if parameter.kind == "list":
        return [rng.randint(1, 3) for _ in range(parameter.shape((), {})[0])]
    if parameter.kind == "dtype":
        return choices[parameter.dtype_name]
    if parameter.kind == "int":
        return sizes[parameter.name]
    if pads:
        return rng.choice((1, 3)) if parameter.kind != "bool" else True  # values that any dtype can be padded with
    return rng.choice({"bool": (False, True), "float": (0.1, 1.75, -0.6), "Scalar": (2, -3, 5)}[parameter.kind])
