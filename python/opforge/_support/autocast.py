"""Under autocast, casts an op's floats to a dtype combination that it has."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .matching import stand_in
from .model import Arguments, Definition, Op, Variant

_CASTABLE = (torch.float16, torch.bfloat16, torch.float32)  # as in PyTorch: never float64, nor fp8


class _Drawbacks(NamedTuple):
    """Of a dtype combination, the gravest first."""

    multiplies_in_another_dtype: bool
    casts: bool
    narrows: bool
    lacks_target: bool


def autocast_kernel(op: Op, device_type: str, key: str) -> Callable[..., Any]:
    overload = op.overload
    keyset = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))

    def kernel(*positional: Any, **named: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(keyset):
            dtypes = _choose_dtypes(op, op.bind(positional, named), torch.get_autocast_dtype(device_type))
            return overload(
                *(_cast(value, dtypes.get(name)) for name, value in zip(op.parameters, positional, strict=False)),
                **named,
            )

    return kernel


def _cast(value: Any, dtype: torch.dtype | None) -> Any:
    if isinstance(value, list):
        return [_cast(each, dtype) for each in value]
    return value.to(dtype) if isinstance(value, Tensor) and value.dtype in _CASTABLE and dtype in _CASTABLE else value


def _choose_dtypes(op: Op, arguments: Arguments, target: torch.dtype) -> dict[str, torch.dtype]:
    """Nothing if no cast would make the call fit, which leaves the error to the op."""
    problem = next(iter(op.problems(arguments)), {})
    candidates = sorted(_candidates(op, problem, target), key=lambda candidate: candidate[0])
    for _, dtypes in candidates:
        if len(op.definitions) == 1:
            return dtypes
        with contextlib.suppress(RuntimeError):
            op.match(
                **{
                    name: stand_in(value.shape, dtypes[name]) if isinstance(value, Tensor) else value
                    for name, value in problem.items()
                }
            )
            return dtypes
    return {}


def _candidates(op: Op, problem: Arguments, target: torch.dtype) -> Iterator[tuple[_Drawbacks, dict[str, torch.dtype]]]:
    for definition in op.definitions:
        given = {name: problem[name] for name in definition.typed if problem.get(name) is not None}
        for variant in definition.variants:
            dtypes = dict(zip(definition.typed, variant.dtypes, strict=True))
            changed = [name for name, value in given.items() if getattr(value, "dtype", value) != dtypes[name]]
            if all(
                name != op.written and getattr(given[name], "dtype", None) in _CASTABLE and dtypes[name] in _CASTABLE
                for name in changed
            ):
                drawbacks = _Drawbacks(
                    multiplies_in_another_dtype=not _multiplies_in(definition, variant, target),
                    casts=bool(changed),
                    narrows=any(dtypes[name] != torch.float32 for name in changed),
                    lacks_target=target not in variant.dtypes,
                )
                yield drawbacks, dtypes


def _multiplies_in(definition: Definition, variant: Variant, target: torch.dtype) -> bool:
    operands = definition.operands()
    return bool(operands) and variant.dtypes[definition.typed.index(operands[0].name)] == target
