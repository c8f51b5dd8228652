"""opforge verify: every op against the oracle, on awkward shapes and layouts."""

import contextlib
import math
import random
from collections.abc import Iterator
from typing import Any

import torch

from ._generator import Description
from ._loader import load_description
from ._reference import oracle
from ._reference.conv_sizes import MisfitError, choose_sizes
from ._reference.description import (
    Choices,
    Definition,
    Parameter,
    as_list,
    dtype_of,
    dtype_text,
    match,
    read_definitions,
)
from ._reference.inputs import LAYOUTS, quietened, random_index, random_tensor, with_layout

_Shapes = dict[str, tuple[int, ...]]

_CASES = 24
_MOST_DRAWS = 200  # of sizes that must fit a convolution, for each case
_ODD_SIZES = (1, 2, 3, 7, 17, 33, 65, 107, 129, 257)
_ROUND_SIZES = (16, 48, 128, 272, 528)
_LEADING = ((), (5,), (3, 1, 2), (2, 67), (144,))
_MOST_WORK = 2**26  # the product of all sizes
_MOST_ELEMENTS = 2**20


def verify(description: Description) -> bool:
    library = load_description(description)
    definitions = read_definitions(description.text, description.label)
    passed = True
    for definition in definitions:
        for choices in definition.variants():
            for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
                fault = check_variant(library, definitions, definition, choices, device)
                print(
                    f"{'FAILED' if fault else 'ok':6}  {describe_variant(definition, choices)} on {device}", flush=True
                )
                if fault:
                    print(f"        {fault}")
                    passed = False
    return passed


def describe_variant(definition: Definition, choices: Choices) -> str:
    dtypes = (dtype_text(dtype_of(p.dtype_name, choices)) for p in definition.parameters if p.dtype_name)
    return f"{definition.name}({', '.join(dtypes)})"


def check_variant(
    library: Any, definitions: list[Definition], definition: Definition, choices: Choices, device: str
) -> str | None:
    """The first fault, with the call that shows it."""
    checked = 0
    for arguments in awkward_calls(definition, choices, device):
        if match(definitions, definition.name, **arguments).definition is not definition:
            continue
        fault = check_call(library, definitions, definition.name, **arguments)
        if fault:
            return f"{fault}; called with {', '.join(f'{k}={_describe(v)}' for k, v in arguments.items())}"
        checked += 1
    return None if checked else "no call reached it: an earlier definition took each, or no sizes fit its shapes"


def check_call(library: Any, definitions: list[Definition], name: str, /, *positional: Any, **named: Any) -> str | None:
    call = match(definitions, name, *positional, **named)
    wanted = list(zip(oracle.expected(call), call.result_dtypes, strict=True))
    # Freed memory is filled, so that an element that is never written does not pass by luck.
    used = [
        torch.full((each.low.numel() * dtype.itemsize,), 0xFF, dtype=torch.uint8, device=each.low.device)
        for each, dtype in wanted
    ]
    del used
    returned = getattr(library, name)(*positional, **named)
    written = call.definition.written
    results = as_list(returned if written is None else call.arguments[written])
    for number, (result, (interval, dtype)) in enumerate(zip(results, wanted, strict=True)):
        if fault := oracle.find_fault(result, interval, dtype):
            return fault if len(results) == 1 else f"in result {number}, {fault}"
    return None


def _describe(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{dtype_text(value.dtype)}{list(value.shape)} with strides {list(value.stride())}"
    return repr(value)


def awkward_calls(definition: Definition, choices: Choices, device: str) -> Iterator[dict[str, Any]]:
    rng = random.Random(0)
    needed = ("int", "dtype", "list") if definition.convolves else ("int", "dtype")
    layouts = (*LAYOUTS, *["channels_last"] * 5) if definition.convolves else LAYOUTS
    torch.manual_seed(0)
    for case in range(_CASES):
        lists: dict[str, list[int]] = {}
        if definition.convolves:
            sizes, lists, shapes = _convolution_sizes(definition, choices, rng)
        else:
            sizes = _random_sizes(definition, case, rng)
            shapes = _fitting_shapes(definition, rng.choice(_LEADING), sizes)
        if shapes is None:
            continue

        arguments: dict[str, Any] = {}
        for parameter in definition.parameters:
            if not parameter.required and parameter.kind not in needed and case % 3 == 2:
                continue
            if parameter.kind == "tensor":
                shape, dtype = shapes[parameter.name], dtype_of(parameter.dtype_name, choices)
                if parameter.name in definition.indices:
                    values = random_index(shape, dtype, device, shapes[definition.indices[parameter.name]][0])
                else:
                    values = random_tensor(shape, dtype, device)
                    values = quietened(values) if case % 4 >= 2 else values
                arguments[parameter.name] = with_layout(values, rng.choice(layouts) if case >= 4 else "contiguous")
            else:
                arguments[parameter.name] = lists.get(parameter.name) or _scalar(
                    parameter, choices, sizes, rng, definition.padded is not None
                )
        yield arguments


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
    if case >= _CASES - len(sizes) and case >= _CASES // 2:
        sizes[definition.size_names[_CASES - 1 - case]] = 0
    return sizes | {p.name: rng.choice((1, 2, 3)) for p in definition.parameters if p.kind == "int"}


def _fitting_shapes(definition: Definition, leading: tuple[int, ...], sizes: dict[str, int]) -> _Shapes | None:
    """Shrinks `sizes` until the oracle can afford them."""
    try:
        while True:
            shapes = {p.name: p.shape(leading, sizes) for p in definition.tensors()}
            work = math.prod(leading) * math.prod(max(sizes[name], 1) for name in definition.size_names)
            affordable = work <= (_MOST_WORK if definition.product_operand else _MOST_ELEMENTS)
            affordable &= all(math.prod(shape) <= _MOST_ELEMENTS for shape in shapes.values())
            largest = max(definition.size_names, key=lambda name: sizes[name], default=None)
            if affordable or largest is None or sizes[largest] <= 1:
                return shapes if all(size >= 0 for shape in shapes.values() for size in shape) else None
            sizes[largest] //= 2
    except ZeroDivisionError:
        return None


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
