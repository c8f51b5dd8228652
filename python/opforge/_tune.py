"""opforge tune: times the kernels that could run each product, and records the fastest."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from . import _generator, _tuning
from ._errors import OpforgeError, first_line
from ._loader import load_description
from ._progress import show_progress
from ._referee import Referee
from ._reference.description import Choices, Definition
from ._shapes import Sizes, Workload, choose_definitions, plan_workloads
from ._timing import Inputs, rotating_inputs, time_rivals
from ._tuning import Entry, Kernel, Problem
from ._verify import describe_variant, make_check

Times = dict[Kernel, float]

_HEAT = 6  # candidates timed together, beside the default
_LEAST_GAIN = 1.02  # less is noise


def tune(
    description: _generator.Description,
    path: Path,
    shapes: Sequence[Sizes],
    op: str | None,
    most: int,
    *,
    transposed: Sequence[str] = (),
) -> None:
    definitions, chosen = choose_definitions(description, op)
    tunable = [each for each in chosen if _has_choices(each)]
    if not tunable:
        raise OpforgeError("there is nothing to tune: that takes a product or a convolution, and no lists")
    workloads = plan_workloads(definitions, tunable, shapes, transposed)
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
                dtypes = definition.dtype_names(choices)
                for problem, kernel, is_default in contest.winners(most):
                    entry = Entry(definition.name, dtypes, gpu.name, gpu.multi_processor_count, problem, kernel)
                    # An entry for the default would gain nothing, and would outlast a better cost model.
                    (_tuning.forget if is_default else _tuning.add)(path, entry)
            except (RuntimeError, MemoryError) as error:
                raise OpforgeError(f"cannot tune {definition.name}: {first_line(error)}") from None
            finally:
                show_progress("")
    if path.exists():
        print(f"Builds of {description.label} now use {path}")


def _has_choices(definition: Definition) -> bool:
    return definition.product_operand is not None and not definition.lists()


def find_winner(kernels: list[Kernel], time: Callable[[list[Kernel]], Times]) -> tuple[Kernel, Times]:
    """With the times of the final heat. The first kernel is the default."""
    default = kernels[0]
    gains = {default: 1.0}
    for first in range(1, len(kernels), _HEAT):
        times = time([default, *kernels[first : first + _HEAT]])
        gains |= {kernel: times[default] / each for kernel, each in times.items()}

    # The luckiest of many would flatter, so the best run again.
    times = time([default, *sorted(gains, key=gains.__getitem__, reverse=True)[:3]])
    best = min(times, key=times.__getitem__)
    return (best if times[default] >= _LEAST_GAIN * times[best] else default), times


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

    def winners(self, most: int) -> Iterator[tuple[Problem, Kernel, bool]]:
        """Each with whether it is the default."""
        candidates = self._referee.candidates(lambda: self._op(**self._sets[0]))
        if not candidates:
            print(f"{self._title}: a kernel of its own runs this shape, so there is nothing to choose", flush=True)
        for problem, kernels in candidates.items():
            winner = self._decide(problem, kernels[:most])
            yield problem, winner, winner == kernels[0]

    def _decide(self, problem: Problem, kernels: list[Kernel]) -> Kernel:
        default = kernels[0]
        self._check(problem, kernels)
        timed: set[Kernel] = set()

        def time(heat: list[Kernel]) -> Times:
            show_progress(f"opforge: timing {self._title} at {problem}: {len(timed)}/{len(kernels)} kernels")
            timed.update(heat)
            return time_rivals({each: self._referee.forcing(problem, each, self._op) for each in heat}, self._sets)

        winner, times = find_winner(kernels, time)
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
