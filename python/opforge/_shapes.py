"""Turns a command's --shape and --transposed into the arguments of a call."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from . import _generator
from ._errors import OpforgeError
from ._reference.description import Choices, Definition, dtype_of, join_lists, read_definitions
from ._reference.grouped import find_raggedness
from ._reference.inputs import random_tensor, uneven_offsets, with_layout
from ._timing import Inputs

Sizes = Mapping[str, tuple[int, ...]]
_Problem = tuple[dict[str, int], dict[str, tuple[int, ...]]]  # its sizes, and each tensor's shape

_LIST_LENGTH = 8


def choose_definitions(
    description: _generator.Description, op: str | None
) -> tuple[list[Definition], list[Definition]]:
    """All of them, and those that --op asks for."""
    _generator.check(description)
    definitions = read_definitions(description.text, description.label)
    chosen = [definition for definition in definitions if op in (None, definition.name)]
    if not chosen:
        names = ", ".join(dict.fromkeys(definition.name for definition in definitions))
        raise OpforgeError(f"{description.label} has no op named '{op}'; it has {names}")
    return definitions, chosen


def plan_workloads(
    definitions: Sequence[Definition], timed: Sequence[Definition], shapes: Sequence[Sizes], transposed: Collection[str]
) -> list["Workload"]:
    """Each timed definition at each shape."""
    for given in shapes:
        _refuse_unknown_names(definitions, given)
    _refuse_unknown_matrices(timed, transposed)
    return [Workload(definition, given, transposed) for given in shapes for definition in timed]


def _refuse_unknown_names(definitions: Sequence[Definition], given: Sizes) -> None:
    """Any op of the description may have a name, so that one --shape serves whichever --op."""
    known = dict.fromkeys(name for definition in definitions for name in _shape_names(definition, given))
    for name in given:
        if name not in known:
            raise OpforgeError(f"--shape gives {name}, which no op here has; they have {', '.join(known)}")


def _refuse_unknown_matrices(definitions: Sequence[Definition], transposed: Collection[str]) -> None:
    known = dict.fromkeys(name for definition in definitions for name in _matrix_names(definition))
    for name in transposed:
        if name not in known:
            others = f"; they take {', '.join(known)}" if known else ""
            raise OpforgeError(
                f"--transposed names {name}, but the ops to be timed take no matrix of that name{others}"
            )


def _matrix_names(definition: Definition) -> list[str]:
    return [] if definition.convolves else [p.name for p in definition.tensors() if len(p.sizes) + p.has_leading > 1]


def _shape_names(definition: Definition, given: Sizes) -> list[str]:
    integers = [p.name for p in definition.parameters if p.kind in ("int", "list")]
    return [*_size_names(definition, given), *integers, *(["..."] if _has_leading(definition) else [])]


def _size_names(definition: Definition, given: Sizes) -> list[str]:
    return list(
        dict.fromkeys([*definition.size_names, *(["M"] if _has_leading(definition) and "..." not in given else [])])
    )


def _has_leading(definition: Definition) -> bool:
    return any(parameter.has_leading for parameter in definition.tensors())


class Workload:
    """One definition at one --shape."""

    def __init__(self, definition: Definition, given: Sizes, transposed: Collection[str] = ()) -> None:
        self.definition = definition
        self._given = given
        self._transposed = set(transposed).intersection(_matrix_names(definition))
        self._problems = _problems(definition, given)

    def inputs(self, choices: Choices, device: str) -> Inputs:
        items = [_make_tensors(self.definition, choices, problem, device) for problem in self._problems]
        for item in items:
            item.update({name: with_layout(item[name], "transposed") for name in self._transposed})
        return join_lists(self.definition, items)

    def scalars(self, choices: Choices) -> dict[str, Any]:
        return _scalars(self.definition, choices, self._given)


def _problems(definition: Definition, given: Sizes) -> list[_Problem]:
    """For an op that takes lists, a size with several values has one for each item."""
    if not definition.lists():
        return [_problem(definition, given)]
    own = _size_names(definition, given)
    varying = {name: values for name, values in given.items() if name in own and len(values) > 1}
    lengths = {len(values) for values in varying.values()} or {_LIST_LENGTH}
    if len(lengths) > 1:
        raise OpforgeError(f"in --shape, {' and '.join(varying)} must have equally many values ({definition.name})")
    items = ({name: values[i : i + 1] for name, values in varying.items()} for i in range(lengths.pop()))
    return [_problem(definition, {**given, **item}) for item in items]


def _problem(definition: Definition, given: Sizes) -> _Problem:
    integers = [p for p in definition.parameters if p.kind == "int"]
    sizes = {p.name: p.default for p in integers if not p.required} | {name: each[0] for name, each in given.items()}
    single = (*definition.size_names, *(p.name for p in integers))
    for name in single:
        if len(given.get(name, ())) > 1:
            raise OpforgeError(f"in --shape, {name} takes one value, got {len(given[name])} ({definition.name})")
    missing = [name for name in single if name not in sizes]
    # A spare M stands for the leading dimensions, so that one --shape serves `[M, K]` and `[..., K]`.
    leading = given.get("...") or (given.get("M") if "M" not in definition.size_names else None)
    if leading is None and _has_leading(definition):
        missing.append("...")
    if missing:
        raise OpforgeError(
            f"--shape needs a value for {', '.join(missing)}, as in {missing[0]}=4096 ({definition.name})"
        )
    for parameter in definition.parameters:
        if parameter.kind == "list" and parameter.required and parameter.name not in given:
            example = f"{parameter.name}={'x'.join('1' * parameter.shape((), {})[0])}"
            raise OpforgeError(f"--shape needs a value for {parameter.name}, as in {example} ({definition.name})")
    if 0 in (*(leading or ()), *(sizes[name] for name in definition.size_names)):
        raise OpforgeError("with a size of 0 there is nothing to time")
    try:
        return sizes, {p.name: p.shape(leading or (), sizes) for p in definition.tensors()}
    except ZeroDivisionError:
        raise OpforgeError(f"with this --shape, a size of {definition.name} divides by 0") from None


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
        elif parameter.kind == "list" and parameter.name in given:
            values = list(given[parameter.name])
            scalars[parameter.name] = values * parameter.shape((), {})[0] if len(values) == 1 else values
        elif parameter.kind == "int" and parameter.name in given:
            scalars[parameter.name] = given[parameter.name][0]
        elif parameter.kind != "tensor" and parameter.required:
            scalars[parameter.name] = True if parameter.kind == "bool" else 2
    return scalars
