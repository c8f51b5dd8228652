"""The elementwise functions on ranges: PyTorch evaluates each at the ends, and its allowed error is added."""

import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch.nn import functional

from .intervals import Interval, Number


@dataclass(frozen=True)
class Function:
    evaluate: Callable[..., torch.Tensor]
    operands: Mapping[str, float | None] = field(default_factory=lambda: {"input": None})  # with their defaults
    at_least: Number = Number.INTEGER
    ulps: float = 0  # of the result
    input_ulps: float = 0  # the first operand is scaled or shifted inside the function, and rounded there
    absolute_ulps: float = 0  # of the first operand, added to the result
    turning_point: float | None = None
    compares: bool = False


_BINARY: Mapping[str, float | None] = {"input": None, "other": None}
_curve = functools.partial(Function, at_least=Number.FLOAT32, ulps=4)
_activation = functools.partial(_curve, ulps=8, input_ulps=2)


def _softplus(x: torch.Tensor, beta: torch.Tensor, threshold: torch.Tensor) -> torch.Tensor:
    return torch.where(x * beta > threshold, x, torch.log1p(torch.exp(x * beta)) / beta)


FUNCTIONS: dict[str, Function] = {
    **{name: Function(getattr(torch, name), _BINARY, ulps=0.5) for name in ("add", "sub", "mul")},
    **{name: Function(getattr(torch, name), _BINARY) for name in ("minimum", "maximum", "floor_divide")},
    **{name: Function(getattr(torch, name), _BINARY, compares=True) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{name: Function(getattr(torch, name)) for name in ("neg", "round", "floor", "ceil", "relu")},
    **{name: _curve(getattr(torch, name)) for name in ("exp", "log", "sqrt", "rsqrt", "erf", "tanh")},
    "logical_and": Function(torch.logical_and, _BINARY, compares=True),
    "logical_or": Function(torch.logical_or, _BINARY, compares=True),
    "logical_not": Function(torch.logical_not, compares=True),
    "div": _curve(torch.div, _BINARY, ulps=0.5),
    "pow": _curve(torch.pow, {"input": None, "exponent": None}, turning_point=0),
    "abs": Function(torch.abs, turning_point=0),
    "relu6": Function(lambda x: x.clamp(0, 6)),
    "where": Function(
        lambda condition, x, y: torch.where(condition != 0, x, y), {"condition": None, **_BINARY}, Number.BOOL
    ),
    "leaky_relu": _curve(
        lambda x, slope: torch.where(x > 0, x, x * slope), {"input": None, "negative_slope": 0.01}, ulps=0.5
    ),
    "elu": _curve(lambda x, alpha: torch.where(x > 0, x, alpha * x.expm1()), {"input": None, "alpha": 1.0}),
    "sigmoid": _activation(torch.sigmoid),
    "silu": _activation(functional.silu, turning_point=-1.2784645427610738),
    "mish": _activation(functional.mish, turning_point=-1.1924312145154952),
    "gelu": _activation(functional.gelu, absolute_ulps=2, turning_point=-0.7517915246935645),
    "gelu_tanh": _activation(
        functools.partial(functional.gelu, approximate="tanh"), absolute_ulps=2, turning_point=-0.7524614220710163
    ),
    "softplus": _activation(_softplus, {"input": None, "beta": 1.0, "threshold": 20.0}),
    "hardsigmoid": _activation(lambda x: (x + 3).clamp(0, 6) / 6),
    "hardswish": _activation(lambda x: x * (x + 3).clamp(0, 6) / 6, turning_point=-1.5),
}


def whole_power(exponent: int) -> Function:
    return Function(lambda x: x**exponent, ulps=exponent / 2, turning_point=0)


def apply(function: Function, operands: list[Interval]) -> Interval:
    is_tensor = any(operand.is_tensor for operand in operands)
    numbers = [each.number if each.is_tensor else min(each.number, Number.FLOAT32) for each in operands]
    number = max(function.at_least, *numbers)
    if number == Number.FLOAT32 and not is_tensor:
        number = Number.FLOAT64
    operands = [operand.promoted(number) for operand in operands]
    first = operands[0]
    ulp = number.finfo.eps * (2 if number == Number.FLOAT64 else 1)  # in float64 the oracle errs as much again
    if function.input_ulps:
        first = first.widened(first.magnitude() * function.input_ulps * ulp)

    points = [[each.low] if each.low is each.high else [each.low, each.high] for each in (first, *operands[1:])]
    if function.turning_point is not None:
        points[0].append(torch.full_like(first.low, function.turning_point).clamp(first.low, first.high))
    values = torch.stack([function.evaluate(*corner).to(number.held_as) for corner in itertools.product(*points)])
    low, high = values.amin(0), values.amax(0)
    undecided = values.isnan().any(0) & ~values.isnan().all(0)
    for operand in operands:
        undecided = undecided | operand.undecided
    result = _refine(function, operands, Interval(low, high, undecided, number, is_tensor))

    if function.compares:
        return replace(result, low=result.low.long(), high=result.high.long(), number=Number.BOOL)
    if number < Number.FLOAT32 or not function.ulps:
        return result
    error = (result.magnitude() * function.ulps + first.magnitude() * function.absolute_ulps) * ulp
    # A result too small to be normal loses bits; an activation's sigmoid may flush it to 0.
    tiny = number.finfo.smallest_normal
    return result.widened(
        error + (tiny * (1 + first.magnitude()) if function.input_ulps else tiny * function.ulps * ulp)
    )


def _refine(function: Function, operands: list[Interval], result: Interval) -> Interval:
    """The cases in which the ends of the ranges do not tell the whole story."""
    if function is FUNCTIONS["div"]:
        divisor = operands[1]
        return replace(result, undecided=result.undecided | ((divisor.low < 0) & (divisor.high > 0)))
    if function is FUNCTIONS["eq"] or function is FUNCTIONS["ne"]:
        x, y = operands
        either = (x.low <= y.high) & (y.low <= x.high) & ((x.low < x.high) | (y.low < y.high))
        return replace(result, low=result.low.masked_fill(either, 0), high=result.high.masked_fill(either, 1))
    if function is FUNCTIONS["where"]:
        condition, x, y = operands
        chosen = ((condition.high != 0) & x.undecided) | ((condition.low == 0) & y.undecided)
        torn = (condition.low != condition.high) & (x.low.isnan() != y.low.isnan())
        return replace(result, undecided=chosen | torn | condition.undecided)
    return result
