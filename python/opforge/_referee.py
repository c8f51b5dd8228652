"""Takes over a loaded library's choices of kernel, to list the candidates and to run any one of them."""

import ctypes
from collections.abc import Callable
from typing import Any

from ._loader import native_library
from ._tuning import Kernel, Problem

# As runtime/core/tuning.h declares it.
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(ctypes.c_int), ctypes.c_int)
_ROW_LENGTH = 6
_FAMILIES = ("sm90", "sm80", "simt")  # in the order of runtime/core/tiles.h


class Referee:
    """Within its `with` block, a problem with no kernel forced on it runs the cost model's choice."""

    def __init__(self, library: str) -> None:
        self._attach = native_library(library).opforge_attach_referee
        self._callback = _Callback(self._choose)
        self._forced: dict[Problem, Kernel] = {}
        self._seen: dict[Problem, list[Kernel]] = {}

    def __enter__(self) -> "Referee":
        self._attach(self._callback)
        return self

    def __exit__(self, *exception: object) -> None:
        self._attach(None)

    def candidates(self, call: Callable[[], object]) -> dict[Problem, list[Kernel]]:
        """Of each problem that the call solves, the likeliest first."""
        self._seen = {}
        call()
        return dict(self._seen)

    def forcing(self, problem: Problem, kernel: Kernel, function: Callable[..., Any]) -> Callable[..., Any]:
        def forced(*positional: Any, **named: Any) -> Any:
            self._forced = {problem: kernel}
            try:
                return function(*positional, **named)
            finally:
                self._forced = {}

        return forced

    def _choose(self, identity: Any, numbers: Any, count: int) -> int:
        m, n, k, batches, *inner_axes = identity[:6]
        problem = Problem(m, n, k, batches, bytes(inner_axes).decode())
        rows = (numbers[i * _ROW_LENGTH : (i + 1) * _ROW_LENGTH] for i in range(count))
        kernels = [Kernel(_FAMILIES[row[0]], (row[1], row[2]), (row[3], row[4]), row[5]) for row in rows]
        self._seen.setdefault(problem, kernels)
        return next((number for number, each in enumerate(kernels) if each == self._forced.get(problem)), 0)
