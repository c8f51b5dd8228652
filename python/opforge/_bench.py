"""opforge bench: each op beside its own body in eager PyTorch and under torch.compile."""

import functools
import json
import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch

from . import _generator
from ._errors import OpforgeError
from ._loader import load_description
from ._reference.description import Choices, Definition, dtype_of, join_lists, match_each, read_definitions
from ._reference.eager import eager_function
from ._reference.grouped import find_raggedness
from ._reference.inputs import random_tensor, uneven_offsets, with_layout
from ._timing import Inputs, rotating_inputs, time_rivals
from ._verify import check_call, describe_variant

Sizes = Mapping[str, tuple[int, ...]]
_Problem = tuple[dict[str, int], dict[str, tuple[int, ...]]]  # its sizes, and each tensor's shape

_LIST_LENGTH = 8


def bench(description: _generator.Description, given: Sizes, op: str | None, *, as_json: bool) -> None:
    _generator.check(description)
    definitions = read_definitions(description.text, description.label)
    chosen = [definition for definition in definitions if op in (None, definition.name)]
    if not chosen:
        names = ", ".join(dict.fromkeys(definition.name for definition in definitions))
        raise OpforgeError(f"{description.label} has no op named '{op}'; it has {names}")
    problems = [_problems(definition, given) for definition in chosen]
    library = load_description(description)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    device_name = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    if not as_json:
        print(f"Microseconds a call on {device_name}, and how many times as fast opforge is")
    rows = []
    for definition, own in zip(chosen, problems, strict=True):
        for choices in definition.variants():
            make = functools.partial(_make_inputs, definition, choices, own, device)
            try:
                times = _time_variant(library, definitions, definition, _scalars(definition, choices, given), make)
            except (RuntimeError, MemoryError) as error:
                raise OpforgeError(f"cannot time {definition.name}: {str(error).splitlines()[0]}") from None
            rows.append({"op": describe_variant(definition, choices), "microseconds": times})
            if not as_json:
                print(_format_row(describe_variant(definition, choices), times), flush=True)
    if as_json:
        print(
            json.dumps({"device": device_name, "torch": torch.__version__, "shape": given, "results": rows}, indent=2)
        )


def _problems(definition: Definition, given: Sizes) -> list[_Problem]:
    """For an op that takes lists, a size with several values has one for each item."""
    if not definition.lists():
        return [_problem(definition, given)]
    varying = {name: values for name, values in given.items() if name in definition.size_names and len(values) > 1}
    lengths = {len(values) for values in varying.values()} or {_LIST_LENGTH}
    if len(lengths) > 1:
        raise OpforgeError(f"in --shape, {' and '.join(varying)} must have equally many values ({definition.name})")
    items = ({name: values[i : i + 1] for name, values in varying.items()} for i in range(lengths.pop()))
    return [_problem(definition, {**given, **item}) for item in items]


def _problem(definition: Definition, given: Sizes) -> _Problem:
    integers = [p for p in definition.parameters if p.kind == "int"]
    sizes = {p.name: p.default for p in integers if not p.required} | {name: each[0] for name, each in given.items()}
    missing = [name for name in (*definition.size_names, *(p.name for p in integers)) if name not in sizes]
    # A spare M stands for the leading dimensions, so that one --shape serves `[M, K]` and `[..., K]`.
    leading = given.get("...") or (given.get("M") if "M" not in definition.size_names else None)
    if leading is None and any(parameter.has_leading for parameter in definition.tensors()):
        missing.append("...")
    if missing:
        raise OpforgeError(
            f"--shape needs a value for {', '.join(missing)}, as in {missing[0]}=4096 ({definition.name})"
        )
    if 0 in (*(leading or ()), *(sizes[name] for name in definition.size_names)):
        raise OpforgeError("with a size of 0 there is nothing to time")
    try:
        return sizes, {p.name: p.shape(leading or (), sizes) for p in definition.tensors()}
    except ZeroDivisionError:
        raise OpforgeError(f"with this --shape, a size of {definition.name} divides by 0") from None


def _make_inputs(definition: Definition, choices: Choices, problems: list[_Problem], device: str) -> Inputs:
    return join_lists(definition, [_make_tensors(definition, choices, problem, device) for problem in problems])


def _make_tensors(definition: Definition, choices: Choices, problem: _Problem, device: str) -> dict[str, Any]:
    sizes, shapes = problem
    tensors = {}
    for parameter in definition.tensors():
        shape, dtype = shapes[parameter.name], dtype_of(parameter.dtype_name, choices)
        if parameter.name in definition.indices:
            order = torch.randperm(math.prod(shape), device=device) % shapes[definition.indices[parameter.name]][0]
            tensors[parameter.name] = order.reshape(shape).to(dtype)
        elif parameter.name == definition.offsets:
            length = find_raggedness(definition, sizes, choices).length
            tensors[parameter.name] = uneven_offsets(shape[0], length, dtype, device)
        else:
            layout = "channels_last" if definition.convolves else "contiguous"
            tensors[parameter.name] = with_layout(random_tensor(shape, dtype, device), layout)
    return tensors


def _scalars(definition: Definition, choices: Choices, given: Sizes) -> dict[str, Any]:
    scalars: dict[str, Any] = {}
    for parameter in definition.parameters:
        if parameter.kind == "dtype":
            scalars[parameter.name] = choices[parameter.dtype_name]
        elif parameter.kind == "list" and (parameter.name in given or parameter.required):
            values = list(given.get(parameter.name, (1,)))
            scalars[parameter.name] = values * parameter.shape((), {})[0] if len(values) == 1 else values
        elif parameter.kind == "int" and parameter.name in given:
            scalars[parameter.name] = given[parameter.name][0]
        elif parameter.kind != "tensor" and parameter.required:
            scalars[parameter.name] = True if parameter.kind == "bool" else 2
    return scalars


def _time_variant(
    library: Any,
    definitions: list[Definition],
    definition: Definition,
    scalars: dict[str, Any],
    make: Callable[[], Inputs],
) -> dict[str, float | None]:
    sets = rotating_inputs(make)
    getattr(library, definition.name)(**sets[0], **scalars)  # its own error says most about sizes that do not fit
    fault = check_call(library, definitions, definition.name, **sets[0], **scalars)
    if fault:
        raise OpforgeError(f"{definition.name} is not timed, because it is wrong: {fault}")

    torch.backends.cuda.matmul.allow_tf32 = definition.precision == "tf32"
    torch.compiler.reset()
    eager = eager_function(*match_each(definitions, definition.name, **sets[0], **scalars))
    peers = {"eager": eager, "compiled": torch.compile(eager, dynamic=False)}
    rivals = {name: peer for name, peer in peers.items() if accepts(peer, sets[0])}
    times = time_rivals({"opforge": functools.partial(getattr(library, definition.name), **scalars), **rivals}, sets)
    return {name: times.get(name) for name in ("opforge", *peers)}


def accepts(peer: Callable[..., object], inputs: Inputs) -> bool:
    """PyTorch refuses many of the dtypes and shapes that an op takes."""
    logging.disable(logging.ERROR)  # the compiler logs each refusal with a traceback
    try:
        peer(**inputs)
    except (RuntimeError, TypeError, ValueError, AttributeError, ArithmeticError):
        return False
    finally:
        logging.disable(logging.NOTSET)
    return True


def _format_row(variant: str, times: Mapping[str, float | None]) -> str:
    ours = times["opforge"] or 0
    cells = [f"opforge {ours:.1f}"]
    for name in ("eager", "compiled"):
        peer = times[name]
        cells.append(f"{name} refused" if peer is None else f"{name} {peer:.1f} ({peer / ours:.2f}x)")
    return f"{variant}\n    {'   '.join(cells)}"
