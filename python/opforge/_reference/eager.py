"""A description's body as one would write it in plain PyTorch, in the arguments' own dtypes: the baseline to time."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from . import convolution, grouped
from .description import Call, as_list, split_lists


def _with_keywords(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda input, other: function(input, other)


_PYTHON_OPERATORS = {
    **{name: _with_keywords(getattr(operator, name)) for name in ("sub", "lt", "le", "gt", "ge", "eq", "ne")},
    "neg": lambda input: -input,
    "pow": lambda input, exponent: input**exponent,
    "div": _with_keywords(operator.truediv),
    "floor_divide": operator.floordiv,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
}


def eager_function(*calls: Call) -> Callable[..., Any]:
    """Takes the tensors by name; the scalars are fixed. An op that takes lists has a call for each item."""
    functions = [_function_of(call) for call in calls]
    definition = calls[0].definition

    def over_lists(**tensors: Any) -> list[Any]:
        return [each(**item) for each, item in zip(functions, split_lists(definition, tensors), strict=True)]

    return over_lists if definition.lists() else functions[0]


def _function_of(call: Call) -> Callable[..., Any]:
    definition = call.definition
    fixed = {**call.sizes, **call.choices, **call.arguments}
    fixed |= {p.name: p.default or 0 for p in definition.tensors() if call.arguments[p.name] is None}
    dtypes = {p.name: call.argument_dtype(p.name) for p in definition.tensors()}
    result_dtypes = call.result_dtypes
    rows = grouped.find_raggedness(definition, call.sizes, call.choices).length if definition.offsets else 0

    def library(name: str, /, *positional: Any, **named: Any) -> Any:
        if name == "group_index":
            return grouped.group_index(named.get("offs", *positional), rows)
        return dtypes[positional[0]] if name == "dtype" else _apply(name, *positional, **named)

    def run(**tensors: torch.Tensor) -> Any:
        values = as_list(definition.body(library, **{**fixed, **tensors}))
        results = tuple(_to(value, dtype) for value, dtype in zip(values, result_dtypes, strict=True))
        result = results if len(results) > 1 else results[0]
        return result if definition.written is None else tensors[definition.written].copy_(results[0])

    return run


def _apply(name: str, /, *positional: Any, **named: Any) -> Any:
    own: Any = _OWN.get(name) or _PYTHON_OPERATORS.get(name)
    if own is not None:
        return own(*positional, **named)
    # PyTorch's functions want tensors where the language also takes numbers.
    needed = ("input", "other") if name in ("minimum", "maximum") else ("condition" if name == "where" else "input",)
    operands = [torch.as_tensor(value) if i < len(needed) else value for i, value in enumerate(positional)]
    named = {key: torch.as_tensor(value) if key in needed else value for key, value in named.items()}
    return (getattr(functional, name, None) or getattr(torch, name))(*operands, **named)


def _is_number(value: Any, number: int) -> bool:
    return not isinstance(value, torch.Tensor) and value == number


# Nobody would launch a kernel to multiply by 1 or add 0.
def _add(input: Any, other: Any) -> Any:
    return other if _is_number(input, 0) else input if _is_number(other, 0) else input + other


def _mul(input: Any, other: Any) -> Any:
    return other if _is_number(input, 1) else input if _is_number(other, 1) else input * other


def _to(input: Any, dtype: torch.dtype) -> torch.Tensor:
    value = torch.as_tensor(input)
    if value.is_floating_point() and not dtype.is_floating_point and dtype != torch.bool:
        value = value.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return value.to(dtype)


def _matmul(input: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    if input.dtype.itemsize > 1:
        return input @ other
    rows = input.reshape(-1, input.shape[-1])
    if input.is_floating_point():
        one = torch.ones((), device=input.device)
        product = torch._scaled_mm(rows, other, one, one, out_dtype=torch.bfloat16)
    else:
        product = torch._int_mm(rows, other)
    return product.reshape(*input.shape[:-1], -1)


def _linear(input: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> Any:
    if isinstance(bias, torch.Tensor) and bias.dtype == input.dtype and input.dtype.itemsize > 1:
        return functional.linear(input, weight, bias)
    return _add(_matmul(input, weight.t()), 0 if bias is None else bias)


def _convolve(name: str, /, *positional: Any, **named: Any) -> torch.Tensor:
    call = convolution.Convolution.bind(name, *positional, **named)
    bias = {"bias": call.bias} if isinstance(call.bias, torch.Tensor) else {}
    return call.function(**call.operands, **bias, **call.settings)


def _scatter(table: torch.Tensor, index: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return table.index_put_((index,), _to(values, table.dtype))


_OWN: dict[str, Callable[..., Any]] = {
    "add": _add,
    "mul": _mul,
    "to": _to,
    "matmul": _matmul,
    "mm": lambda input, mat2: _matmul(input, mat2),
    "linear": _linear,
    "convolve": _convolve,
    "grouped_mm": lambda a, b, offsets: torch._grouped_mm(a, b, offsets.int()),
    "by_group": grouped.by_group,
    "gather": operator.getitem,
    "scatter": _scatter,
    "shape": operator.attrgetter("shape"),
    "permute": lambda input, *positional, **named: input.permute(*positional, **named),
    "contiguous": lambda input: input.contiguous(),
    "view": lambda input, view: view(input) if isinstance(input, torch.Tensor | list | tuple) else input,
}
