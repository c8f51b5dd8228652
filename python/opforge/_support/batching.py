"""torch.vmap: the batch joins an axis along which the op comes apart, so that it is still one call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from .matching import stand_in
from .model import Op


def batching_rule(op: Op) -> Callable[..., Any]:
    def rule(info: Any, in_dims: tuple[Any, ...], /, *positional: Any, **named: Any) -> tuple[Any, Any]:
        size = info.batch_size
        batched = {name: dim for name, dim in zip(op.parameters, in_dims, strict=False) if isinstance(dim, int)}
        if op.lists or op.written:
            return _one_by_one(op, size, in_dims, positional, named)

        def shape_of(name: str, tensor: Tensor) -> list[int]:
            return [length for axis, length in enumerate(tensor.shape) if axis != batched.get(name)]

        def batch_first(name: str, tensor: Tensor) -> Tensor:
            return tensor.movedim(batched[name], 0) if name in batched else tensor.expand(size, *tensor.shape)

        def call(changed: Any, change: Callable[[str, Tensor], Tensor]) -> tuple[Tensor, ...]:
            pairs = zip(op.parameters, positional, strict=False)
            values = (change(name, value) if name in changed and value is not None else value for name, value in pairs)
            return op.unpack(op.overload(*values, **named))[0]

        arguments = op.bind(positional, named)
        match = op.match(
            **{k: stand_in(shape_of(k, v), v.dtype) if isinstance(v, Tensor) else v for k, v in arguments.items()}
        )
        if batched.keys() <= set(match.definition.leading):
            return op.pack([call(match.definition.leading, batch_first)]), op.pack([[0] * op.result_count])
        partition = next((each for each in match.definition.partitions if batched.keys() <= each.axes.keys()), None)
        if partition is None:
            return _one_by_one(op, size, in_dims, positional, named)

        axes = partition.axes
        results = call(
            axes, lambda name, x: batch_first(name, x).movedim(0, axes[name] - 1).flatten(axes[name] - 1, axes[name])
        )
        placed = list(zip(results, partition.result_axes, match.shapes, strict=True))
        unfolded = [result.unflatten(axis, (size, shape[axis])) for result, axis, shape in placed]  # type: ignore[no-untyped-call]
        return op.pack([unfolded]), op.pack([[len(shape) + axis for _, axis, shape in placed]])

    return rule


def _one_by_one(
    op: Op, size: int, in_dims: tuple[Any, ...], positional: tuple[Any, ...], named: dict[str, Any]
) -> tuple[Any, Any]:
    if op.written and in_dims[op.parameters.index(op.written)] is None:
        raise RuntimeError(f"{op.name} writes into {op.written}, so vmap must map over that too")
    if size == 0 and not op.written:
        raise RuntimeError(f"{op.name} is called once for each item of this vmap, which must therefore have one")

    def item(value: Any, dim: Any, index: int) -> Any:
        if isinstance(dim, list | tuple):
            return [item(each, own, index) for each, own in zip(value, dim, strict=True)]
        return value if dim is None else value.select(dim, index)

    each = [op.overload(*item(positional, in_dims, index), **named) for index in range(size)]
    if op.written:
        return None, None
    stacked = tree_map(lambda *results: torch.stack(results), *each)
    return stacked, tree_map(lambda _: 0, stacked)
