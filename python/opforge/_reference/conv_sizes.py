"""Chooses sizes and parameters that a convolution can take, by following the names in its operands' shapes."""

import ast
import operator
import random
from collections.abc import Callable
from typing import Any

import torch

from .convolution import Convolution
from .description import Choices, Definition, as_list, evaluate_size

_CHANNELS = (1, 2, 3, 8, 16, 20, 45, 64, 72, 128)
_ON_INTEGERS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "floor_divide": operator.floordiv}


def choose_sizes(
    definition: Definition, choices: Choices, rng: random.Random
) -> tuple[dict[str, int], dict[str, list[int]]]:
    """Every size and int argument, and every list. Raises MisfitError where this draw contradicts itself."""
    chooser = _Chooser(definition, rng)
    lists = {
        p.name: [_Setting(f"{p.name}[{i}]") for i in range(p.shape((), {})[0])]
        for p in definition.parameters
        if p.kind == "list"
    }
    arguments = {
        p.name: chooser.tensor(p.sizes) if p.kind == "tensor" else _Setting(p.name) for p in definition.parameters
    }
    result = definition.body(
        chooser, **arguments | lists, **{name: _Setting(name) for name in definition.size_names}, **choices
    )
    result = as_list(result)[0]
    if definition.written not in (None, *definition.indices.values()):
        chooser("add", result, arguments[str(definition.written)])
    for declared, size in zip(definition.result_sizes, chooser("shape", result), strict=False):
        chooser.require(chooser.read(declared), chooser.value(size))
    names = [*definition.size_names, *(p.name for p in definition.parameters if p.kind == "int")]
    return {name: chooser.value(_Setting(name)) for name in names}, {
        name: [chooser.value(item) for item in items] for name, items in lists.items()
    }


class MisfitError(Exception):
    pass


class _Setting(str):
    """The name of a size, of an int argument or of a list's item."""


class _Chooser:
    """A library in which a tensor is an empty one whose sizes are positions in `self.sizes`, so that views work."""

    def __init__(self, definition: Definition, rng: random.Random) -> None:
        self.rng = rng
        self.chosen: dict[str, int] = {}
        self.sizes: list[Any] = [0, 1]  # a _Setting, a number, or a function that gives one
        self.defaults = {name: rng.randint(1, 3) for name in definition.size_names}
        self.defaults |= {p.name: rng.randint(1, 3) for p in definition.parameters}

    def __call__(self, name: str, /, *positional: Any, **named: Any) -> Any:
        special: Callable[..., Any] | None = getattr(self, f"_{name}", None)
        if special is not None:
            return special(*positional, **named)
        if name in ("t", "transpose", "movedim", "permute"):
            tensor = positional[0] if positional else named.pop("input")
            return getattr(tensor, name)(*positional[1:], **named)
        tensors = [value for value in (*positional, *named.values()) if isinstance(value, torch.Tensor)]
        if tensors:
            return self._broadcast(*tensors)
        return (lambda: _ON_INTEGERS[name](*map(self.value, positional))) if name in _ON_INTEGERS else 0

    def tensor(self, sizes: Any) -> torch.Tensor:
        positions = []
        for size in sizes:
            if isinstance(size, ast.expr):
                size = self.read(size)
            self.sizes.append(size)
            positions.append(1 if size == 1 else len(self.sizes) - 1)
        return torch.empty((), device="meta").expand(positions)

    def value(self, size: Any, wish: int | None = None) -> int:
        """A name that has no value yet takes the wish."""
        if isinstance(size, _Setting):
            return self.chosen.setdefault(size, self.defaults.get(size, 1) if wish is None else wish)
        return int(size() if callable(size) else size)

    def require(self, size: Any, value: int) -> None:
        if value < 1 or self.value(size, value) != value:
            raise MisfitError

    def read(self, size: ast.expr) -> Any:
        if isinstance(size, ast.Name):
            return _Setting(size.id)
        names = [node.id for node in ast.walk(size) if isinstance(node, ast.Name)]
        if not names:
            return evaluate_size(size, {})
        return lambda: evaluate_size(size, {name: self.value(_Setting(name)) for name in names})

    def _shape(self, tensor: torch.Tensor) -> list[Any]:
        return [self.sizes[position] for position in tensor.shape]

    def _view(self, input: Any, view: Callable[[Any], Any]) -> Any:
        return view(input)

    def _gather(self, table: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        rows, channels = self._shape(table)
        self.value(rows, self.rng.randint(1, 300))
        return self.tensor([*self._shape(index), channels])

    def _scatter(self, table: torch.Tensor, index: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return self._broadcast(values, self._gather(table, index))

    def _pad(self, input: torch.Tensor, pad: list[Any], *_: Any, **__: Any) -> tuple[torch.Tensor, list[Any]]:
        return input, pad

    def _broadcast(self, *tensors: torch.Tensor) -> torch.Tensor:
        sizes: list[Any] = []
        for axis in range(-max(tensor.dim() for tensor in tensors), 0):
            own = [self.sizes[t.shape[axis]] for t in tensors if t.dim() >= -axis and t.shape[axis] != 1] or [1]
            known = next((size for size in own if not isinstance(size, _Setting) or size in self.chosen), None)
            for size in own if known is not None else ():
                self.require(size, self.value(known))
            sizes.append(own[0] if known is None else known)
        return self.tensor(sizes)

    def _convolve(self, name: str, /, *positional: Any, **named: Any) -> torch.Tensor:
        call = Convolution.bind(name, *positional, **named)
        operands, widths = dict(call.operands), []
        if isinstance(operands.get("input"), tuple):
            operands["input"], widths = operands["input"]
        shapes = {key: self._shape(tensor) for key, tensor in operands.items()} | call.settings
        unknown = [_Setting(f"<{axis}>") for axis in range(2 * call.rank + 4)]
        image = shapes.get("input_size") or (unknown[: call.rank + 2] if call.kind == "transposed" else shapes["input"])
        output = shapes["input"] if call.kind == "transposed" else shapes.get("grad_output", unknown[call.rank + 2 :])
        weight = shapes.get("weight_size") or shapes["weight"]

        rng, value = self.rng, self.value
        groups = value(call.settings.get("groups", 1), rng.choice((1, 1, 1, 2, 5, 48)))
        pool = _CHANNELS[: 3 if groups > 5 else None]
        value(output[0], value(image[0], rng.choice((1, 2, 3))) if call.kind != "transposed" else rng.choice((1, 2)))
        self.require(image[0], value(output[0]))
        channels = rng.choice(pool)
        value(image[1], groups * (channels if callable(weight[1]) else value(weight[1], channels)))
        self.require(image[1], groups * value(weight[1]))
        self.require(output[1], value(weight[0], groups * rng.choice(pool)) // groups * groups)
        self.require(weight[0], value(output[1]))
        for axis in range(call.rank):
            pads = widths[2 * (call.rank - 1 - axis) :][:2]
            self._choose_axis(call, axis, (image[2 + axis], weight[2 + axis], output[2 + axis]), pads)

        sizes = {"forward": output, "weight": weight}.get(call.kind, image)
        result = self.tensor([lambda size=size: value(size) for size in sizes])
        if isinstance(call.bias, torch.Tensor):
            self.require(self._shape(call.bias)[0], value(sizes[1]))
        return result

    def _choose_axis(self, call: Convolution, axis: int, sizes: tuple[Any, Any, Any], pads: list[Any]) -> None:
        def setting(name: str, default: int, wishes: tuple[int, ...]) -> int:
            given = call.settings.get(name, default)
            return self.value(given[axis % len(given)] if isinstance(given, list) else given, self.rng.choice(wishes))

        image, weight, output = sizes
        stride, dilation = setting("stride", 1, (1, 1, 2, 3)), setting("dilation", 1, (1, 1, 1, 2, 3))
        reach = dilation * (self.value(weight, self.rng.choice((1, 2, 3, 3, 5)[: 7 - call.rank])) - 1) + 1
        word = call.settings.get("padding")
        padding = (
            {"same": reach - 1, "valid": 0}[word] if type(word) is str else 2 * setting("padding", 0, (0, 1, 1, 2))
        )
        spare = self.rng.randint(0, (0, 200, 14, 6)[call.rank])
        if call.kind == "transposed":
            extra = setting("output_padding", 0, tuple(range(max(stride, dilation))))
            self.require(image, (self.value(output, 1 + padding + spare // 2) - 1) * stride - padding + reach + extra)
        else:
            padded = self.value(image, reach + spare) + padding + sum(self.value(width, 1) for width in pads)
            self.require(output, (padded - reach) // stride + 1)
