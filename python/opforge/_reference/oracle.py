"""Says, element by element, whether an op's result is one that its description allows."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.nn import functional

from . import convolution, grouped, reductions
from .description import Call, as_list, dtype_text, evaluate_size
from .functions import FUNCTIONS, apply, whole_power
from .intervals import Interval, Number

_MAX_WHOLE_EXPONENT = 64
_FOLDED = ("add", "sub", "mul", "neg", "pow")


def expected(call: Call) -> list[Interval]:
    """Each result's range, in that result's dtype. Compute them before an op that writes runs."""
    evaluator = _Evaluator(call)
    values = {parameter.name: evaluator.argument(parameter.name) for parameter in call.definition.parameters}
    sizes = {name: evaluator.lift(call.sizes[name]) for name in call.definition.size_names}
    results = [
        evaluator.lift(each) for each in as_list(call.definition.body(evaluator, **values, **sizes, **call.choices))
    ]
    if call.definition.written is not None:
        shape = call.arguments[call.definition.written].shape
        results = [results[0].viewed(lambda x: x.reshape(x.shape[max(x.dim() - len(shape), 0) :]).expand(shape))]
    if evaluator.raggedness is not None:
        unused = evaluator.raggedness.unused(call.arguments[str(call.definition.offsets)])
        results = [result.viewed(lambda x: x.masked_fill(unused, 0)) for result in results]
    return [result.converted(dtype) for result, dtype in zip(results, call.result_dtypes, strict=True)]


def find_fault(actual: torch.Tensor, wanted: Interval, dtype: torch.dtype) -> str | None:
    if actual.dtype != dtype or actual.shape != wanted.low.shape:
        got, want = f"{dtype_text(actual.dtype)}{list(actual.shape)}", f"{dtype_text(dtype)}{list(wanted.low.shape)}"
        return f"the result is {got}, not {want}"
    wrong = wanted.excludes(actual)
    if not wrong.any():
        return None
    index = tuple(wrong.nonzero()[0].tolist())
    low, high = wanted.low[index].item(), wanted.high[index].item()
    return (
        f"{int(wrong.sum())} of {wrong.numel()} elements are wrong; {list(index)} is {actual[index].item()}, "
        f"not {low if low == high else f'within [{low}, {high}]'}"
    )


def summation_error(dtype: torch.dtype, terms: int, precision: str | None) -> float:
    """The most that a product may be off, as a share of the sum of its terms' magnitudes."""
    # Rounded additions drift as the root of their number; tensor cores truncate, which drifts linearly.
    error = (8 + 2 * math.sqrt(terms) + terms / 4) * (2.0**-52 if dtype == torch.float64 else 2.0**-24)
    if dtype == torch.float32 and precision == "tf32":
        return error + 2.0**-10  # both operands keep 11 bits
    if dtype.itemsize == 1:
        return error + (terms if precision == "fast" else min(terms, 128)) * 2.0**-14  # fp8 sums keep 14 bits
    return error


def _fold(name: str, *integers: int) -> int | float:
    """Arithmetic on written integers is Python's, and becomes a float where int64 ends."""
    if name == "pow" and not 0 <= integers[1] <= _MAX_WHOLE_EXPONENT:
        return torch.tensor(integers[0], dtype=torch.float64).pow(integers[1]).item()
    exact: int = getattr(operator, name)(*integers)
    return exact if -(2**63) <= exact < 2**63 else float(min(max(exact, -(2**1023)), 2**1023))


def _plain(value: Any) -> Any:
    """A convolution's setting, as PyTorch takes it."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.low.tolist() if isinstance(value, Interval) else value


def _kept(totals: Interval, keepdim: bool) -> Interval:
    return totals if keepdim else totals.viewed(lambda x: x.squeeze(-1))


class _Evaluator:
    """The library of functions that a compiled body calls."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.parameters = {parameter.name: parameter for parameter in call.definition.parameters}
        self.device = next(call.arguments[p.name].device for p in call.definition.tensors() if p.required)
        definition = call.definition
        self.raggedness = grouped.find_raggedness(definition, call.sizes, call.choices) if definition.offsets else None

    def __call__(self, name: str, /, *positional: Any, **named: Any) -> Any:
        if name in _FOLDED and not named and all(type(value) is int for value in positional):
            return _fold(name, *positional)
        special = getattr(self, f"_{name}", None)
        return special(*positional, **named) if special else self.elementwise(name, *positional, **named)

    def lift(self, value: Any) -> Interval:
        if isinstance(value, Interval):
            return value
        dtype = torch.float64 if isinstance(value, float) else None
        return Interval.exactly(torch.tensor(value, dtype=dtype, device=self.device), is_tensor=False)

    def argument(self, name: str) -> Any:
        parameter, value = self.parameters[name], self.call.arguments[name]
        if parameter.kind == "tensor":
            return Interval.exactly(value) if value is not None else self.absent(name)
        if parameter.kind == "dtype":
            return value
        if parameter.kind == "list":
            return self.lift([value] * evaluate_size(parameter.sizes[0], {}) if isinstance(value, int) else value)
        if parameter.kind != "Scalar":
            return self.lift(float(value) if parameter.kind == "float" else value)

        operand = self.call.definition.product_operand
        deciding = [operand] if operand else [tensor.name for tensor in self.call.definition.tensors()]
        number = max(Number.of(self._dtype(tensor)) for tensor in deciding)
        return self.lift(float(value) if number >= Number.FLOAT32 else int(value)).promoted(number)

    def absent(self, name: str) -> Interval:
        parameter = self.parameters[name]
        number = Number.of(self._dtype(name))
        filled = torch.tensor(parameter.default or 0, dtype=number.held_as, device=self.device)
        return replace(Interval.exactly(filled.expand(self.call.shape_of(parameter))).promoted(number), number=number)

    def elementwise(self, name: str, /, *positional: Any, **named: Any) -> Interval:
        function = FUNCTIONS[name]
        given = {**function.operands, **dict(zip(function.operands, positional, strict=False)), **named}
        return apply(function, [self.lift(value) for value in given.values()])

    def _dtype(self, name: str) -> torch.dtype:
        return self.call.argument_dtype(name)

    def _view(self, input: Interval | list[Interval], view: Any) -> Any:
        return view(input) if isinstance(input, list) else input.viewed(view)

    def _chunk(self, input: Interval, chunks: int, dim: int = 0) -> list[Interval]:
        size = input.low.shape[dim] // chunks
        return [input.viewed(operator.methodcaller("narrow", dim, i * size, size)) for i in range(chunks)]

    def _t(self, input: Interval) -> Interval:
        return input.viewed(torch.t)

    def _transpose(self, input: Interval, dim0: int, dim1: int) -> Interval:
        return input.viewed(lambda x: x.transpose(dim0, dim1))

    def _contiguous(self, input: Interval) -> Interval:
        return input

    def _to(self, input: Interval, dtype: torch.dtype) -> Interval:
        return input.converted(dtype)

    def _gelu(self, input: Any, approximate: str = "none") -> Interval:
        return self.elementwise("gelu_tanh" if approximate == "tanh" else "gelu", input)

    def _clamp(self, input: Any, min: Any = None, max: Any = None) -> Interval:
        bounded = self.lift(input)
        if min is not None:
            bounded = self.elementwise("maximum", bounded, min)
        return bounded if max is None else self.elementwise("minimum", bounded, max)

    def _pow(self, input: Any, exponent: Any) -> Interval:
        if type(exponent) is int and 0 <= exponent <= _MAX_WHOLE_EXPONENT:
            return apply(whole_power(exponent), [self.lift(input)])
        return self.elementwise("pow", input, exponent)

    def _sum(self, input: Interval, dim: int, keepdim: bool = False) -> Interval:
        return _kept(reductions.total(input), keepdim)

    def _mean(self, input: Interval, dim: int, keepdim: bool = False) -> Interval:
        number = max(input.number, Number.FLOAT32)
        return self.elementwise("div", self._sum(input.promoted(number), dim, keepdim), input.low.shape[-1])

    def _amax(self, input: Interval, dim: int, keepdim: bool = False) -> Interval:
        return _kept(reductions.extreme(input, largest=True), keepdim)

    def _amin(self, input: Interval, dim: int, keepdim: bool = False) -> Interval:
        return _kept(reductions.extreme(input, largest=False), keepdim)

    def _softmax(self, input: Interval, dim: int) -> Interval:
        weights = self.elementwise("exp", self.elementwise("sub", input, self._amax(input, dim, True)))
        return self.elementwise("mul", weights, self.elementwise("div", 1.0, self._sum(weights, dim, True)))

    def _rms_norm(self, input: Interval, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Interval:
        square = self._mean(self._pow(input, 2), -1, True)
        shifted = self.elementwise("add", square, square.number.finfo.eps if eps is None else eps)
        result = self.elementwise("mul", input, self.elementwise("rsqrt", shifted))
        return result if weight is None else self.elementwise("mul", result, weight)

    def _layer_norm(
        self, input: Interval, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = None
    ) -> Interval:
        # A rough mean is subtracted first. Which one it was changes only how the later steps round.
        rough = self._mean(input, -1, True)
        near = self.elementwise("sub", input, replace(rough, high=rough.low))
        share = reductions.summation_share(input.low.shape[-1], near.number) + 2 * near.number.finfo.eps
        centred = self.elementwise("sub", near, self._mean(near, -1, True)).widened(share * (rough.high - rough.low))
        result = self._rms_norm(centred, normalized_shape, weight, 1e-5 if eps is None else eps)
        return result if bias is None else self.elementwise("add", result, bias)

    def _linear(self, input: Interval, weight: Interval, bias: Any = None) -> Interval:
        product = self._matmul(input, self._t(weight))
        return product if bias is None else self.elementwise("add", product, bias)

    def _mm(self, input: Interval, mat2: Interval) -> Interval:
        return self._matmul(input, mat2)

    _bmm = _mm

    def _matmul(self, input: Interval, other: Interval) -> Interval:
        return self.contract(torch.matmul, input, other, input.low.shape[-1])

    def _grouped_mm(self, a: Interval, b: Interval, offsets: Interval) -> Interval:
        groups = grouped.bounds(offsets.low, grouped.ragged_length(a.low, b.low))
        longest = max((end - first for first, end in groups), default=0)
        terms = longest if a.low.dim() == b.low.dim() else a.low.shape[-1]
        return self.contract(lambda x, y: grouped.product(x, y, groups), a, b, terms)

    def _group_index(self, offs: Interval) -> torch.Tensor:
        assert self.raggedness is not None
        return grouped.group_index(offs.low, self.raggedness.length)

    def _by_group(self, table: Interval, index: torch.Tensor) -> Interval:
        return table.viewed(lambda x: grouped.by_group(x, index))

    def contract(self, function: Callable[..., torch.Tensor], left: Interval, right: Interval, terms: int) -> Interval:
        a, b = left.low.double(), right.low.double()  # sums of 8-bit products are exact in float64
        if left.number == Number.INTEGER:
            return Interval.exactly((function(a, b).round().long() + 2**31) % 2**32 - 2**31)
        definition = self.call.definition
        share = summation_error(self._dtype(str(definition.product_operand)), terms, definition.precision)
        return replace(Interval.exactly(function(a, b)), number=left.number).widened(share * function(a.abs(), b.abs()))

    def _convolve(self, name: str, /, *positional: Any, **named: Any) -> Interval:
        call = convolution.Convolution.bind(name, *positional, **named)
        settings = {key: _plain(value) for key, value in call.settings.items()}

        def function(*operands: torch.Tensor) -> torch.Tensor:
            # cuDNN may choose a transform, whose error in float64 would spoil an exact zero.
            with torch.backends.cudnn.flags(enabled=False):
                return call.function(**dict(zip(call.operands, operands, strict=True)), **settings)

        left, right = call.operands.values()
        summed = (left if call.kind == "input" else right).low.shape
        channels = (
            summed[1]
            if call.kind == "forward"
            else summed[0] // (1 if call.kind == "weight" else settings.get("groups", 1))
        )
        result = self.contract(function, left, right, channels * math.prod(summed[2:]))
        if call.bias is None:
            return result
        return self.elementwise("add", result, call.bias.viewed(lambda x: x.reshape(-1, *[1] * call.rank)))

    def _pad(self, input: Interval, pad: Any, mode: str = "constant", value: Any = None) -> Interval:
        fill = self.lift(value or 0).converted(self._dtype(str(self.call.definition.padded))).low.item()
        padded = functional.pad(input.low, _plain(pad), value=fill)
        return replace(Interval.exactly(padded), number=input.number)

    def _shape(self, input: Interval) -> list[int]:
        return list(input.low.shape)

    def _movedim(self, input: Interval, source: int, destination: int) -> Interval:
        return input.viewed(lambda x: x.movedim(source, destination))

    def _permute(self, input: Interval, *positional: Any, **named: Any) -> Interval:
        return input.viewed(lambda x: x.permute(*positional, **named))

    def _gather(self, table: Interval, index: Interval) -> Interval:
        return table.viewed(lambda x: convolution.gather(x, index.low))

    def _scatter(self, table: Interval, index: Interval, values: Interval) -> Interval:
        values = values.converted(self.call.result_dtypes[0])
        pairs = ((table.low, values.low), (table.high, values.high), (table.undecided, values.undecided))
        low, high, undecided = (convolution.scatter(old, index.low, new) for old, new in pairs)
        return Interval(low, high, undecided, table.number)
