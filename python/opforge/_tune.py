"""opforge tune: times the kernels that could run each product, and records the fastest."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from . import _generator, _tuning
from ._errors import OpforgeError, first_line
from ._jobs import show_progress
from ._loader import load_description
from ._referee import Referee
from ._reference.description import Choices, Definition, dtype_of, dtype_text
from ._shapes import Sizes, Workload, choose_definitions, refuse_unknown_names
from ._timing import Inputs, rotating_inputs, time_rivals
from ._tuning import Entry, Kernel, Problem
from ._verify import describe_variant, make_check

_HEAT = 6  # candidates timed together, beside the default
_LEAST_GAIN = 1.02  # less is noise


def tune(description: _generator.Description, path: Path, shapes: Sequence[Sizes], op: str | None, most: int) -> None:
    definitions, chosen = choose_definitions(description, op)
    workloads = [Workload(each, given) for given in shapes for each in chosen if _has_choices(each)]
    if not workloads:
        raise OpforgeError("there is nothing to tune: that takes a product or a convolution, and no lists")
    for given in shapes:
        refuse_unknown_names(definitions, given)
    if not torch.cuda.is_available():
        raise OpforgeError("opforge tune times GPU kernels, and no GPU is visible; try opforge doctor")
    library = load_description(description)
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    print(f"Microseconds a call on {gpu.name}", flush=True)

    with Referee(description.library) as referee:
        for workload, choices in ((each, choices) for each in workloads for choices in each.definition.variants()):
            definition = workload.definition
            try:
                contest = _Contest(referee, library, definitions, workload, choices)
                for problem, kernel in contest.winners(most):
                    dtypes = _dtypes(definition, choices)
                    _tuning.add(
                        path, Entry(definition.name, dtypes, gpu.name, gpu.multi_processor_count, problem, kernel)
                    )
            except (RuntimeError, MemoryError) as error:
                raise OpforgeError(f"cannot tune {definition.name}: {first_line(error)}") from None
            finally:
                show_progress("")
    if path.exists():
        print(f"Builds of {description.label} now use {path}")


def _has_choices(definition: Definition) -> bool:
    return definition.product_operand is not None and not definition.lists()


def _dtypes(definition: Definition, choices: Choices) -> dict[str, str]:
    return {p.name: dtype_text(dtype_of(p.dtype_name, choices)) for p in definition.parameters if p.dtype_name}


class _Contest:
    """One dtype combination of one op, at one shape."""

    def __init__(
        self, referee: Referee, library: Any, definitions: list[Definition], workload: Workload, choices: Choices
    ) -> None:
        name, scalars = workload.definition.name, workload.scalars(choices)
        self._referee = referee
        self._title = describe_variant(workload.definition, choices)
        self._sets: list[Inputs] = rotating_inputs(functools.partial(workload.inputs, choices, "cuda"))
        self._op = functools.partial(getattr(library, name), **scalars)
        self._make_check = functools.partial(make_check, library, definitions, name, **self._sets[0], **scalars)
        self._writes = workload.definition.written is not None

    def winners(self, most: int) -> Iterator[tuple[Problem, Kernel]]:
        candidates = self._referee.candidates(lambda: self._op(**self._sets[0]))
        if not candidates:
            print(f"{self._title}: a kernel of its own runs this shape, so there is nothing to choose", flush=True)
        for problem, kernels in candidates.items():
            yield problem, self._decide(problem, kernels[:most])

    def _decide(self, problem: Problem, kernels: list[Kernel]) -> Kernel:
        default = kernels[0]
        self._check(problem, kernels)
        gains = {default: 1.0}
        for first in range(1, len(kernels), _HEAT):
            show_progress(f"opforge: timing {self._title} at {problem}: {first}/{len(kernels)} kernels")
            times = self._time(problem, [default, *kernels[first : first + _HEAT]])
            gains |= {kernel: times[default] / time for kernel, time in times.items()}

        # The luckiest of many would flatter, so the best run again.
        times = self._time(problem, [default, *sorted(gains, key=gains.__getitem__, reverse=True)[:3]])
        best = min(times, key=times.__getitem__)
        winner = best if times[default] >= _LEAST_GAIN * times[best] else default
        verdict = "the default" if winner == default else f"the default takes {times[default]:.1f}"
        show_progress("")
        print(f"{self._title} at {problem}: {times[winner]:.1f} with {winner} ({verdict})", flush=True)
        return winner

    def _check(self, problem: Problem, kernels: list[Kernel]) -> None:
        check: Callable[[], str | None] | None = None
        for number, kernel in enumerate(kernels):
            show_progress(f"opforge: checking {self._title} at {problem}: {number}/{len(kernels)} kernels")
            if check is None or self._writes:  # a write may change what the next call reads
                check = self._make_check()
            if fault := self._referee.forcing(problem, kernel, check)():
                raise OpforgeError(f"{self._title} is wrong with {kernel}, please report it: {fault}")

    def _time(self, problem: Problem, kernels: list[Kernel]) -> dict[Kernel, float]:
        return time_rivals({each: self._referee.forcing(problem, each, self._op) for each in kernels}, self._sets)
