"""DTensor: the placements on which each rank can run the op alone. It moves any others to the nearest of these."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .matching import stand_in
from .model import Match, Op


def register_sharding(op: Op) -> None:
    from torch.distributed import tensor as dtensor
    from torch.distributed.tensor import experimental

    def strategies(*positional: Any, **named: Any) -> list[tuple[list[Any], list[Any]]]:
        given = op.bind(positional, named)
        tensors = {
            name: stand_in(spec.shape, spec.tensor_meta.dtype)
            for name, spec in given.items()
            if hasattr(spec, "tensor_meta")
        }
        match = op.match(**given | tensors)

        def strategy(axes: Mapping[str, int], results: list[Any]) -> tuple[list[Any], list[Any]]:
            placements = {
                name: dtensor.Shard(axes[name] % tensor.dim()) if name in axes else dtensor.Replicate()
                for name, tensor in tensors.items()
            }
            return results, [placements.get(name) for name in op.parameters[: len(positional)]]

        found = [strategy({}, [dtensor.Replicate()] * op.result_count)]
        found += [strategy(axes, [dtensor.Shard(axis) for axis in results]) for axes, results in _partitions(match)]
        summed = match.definition.sum_partition
        adds_well = all(dtype.is_floating_point and dtype.itemsize > 1 for dtype in match.variant.results)
        if summed is not None and adds_well and tensors.keys().isdisjoint(summed.absent):
            found.append(strategy(summed.axes, [dtensor.Partial()] * op.result_count))
        return found

    if not op.lists and not op.written and hasattr(experimental, "register_sharding"):
        experimental.register_sharding(op.overload)(strategies)


def forget_sharding() -> None:
    from torch.distributed.tensor import DTensor

    DTensor._op_dispatcher.sharding_propagator.propagate_op_sharding.cache_clear()  # type: ignore[no-untyped-call]
    getattr(torch._C, "_clear_DTensor_sharding_propagator_cache", bool)()


def _partitions(match: Match) -> Iterator[tuple[Mapping[str, int], list[int]]]:
    definition = match.definition
    for axis in range(match.numbers["_leading"] if definition.leading else 0):
        yield dict.fromkeys(definition.leading, axis), [axis] * len(match.shapes)
    for partition in definition.partitions:
        yield (
            partition.axes,
            [len(shape) + axis for shape, axis in zip(match.shapes, partition.result_axes, strict=True)],
        )
