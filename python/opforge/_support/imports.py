"""Runs code once a module is imported. Importing DTensor or the FLOP counter ourselves would slow every load."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable
from typing import Any


class _Watcher:
    """Finds no module itself. It asks the other finders, and adds a step to the loader that they give.

    A module has just one, because each further one would deepen the stack of its import.
    """

    def __init__(self, module: str) -> None:
        self.module, self.is_asking = module, False
        self.actions: list[Callable[[], None]] = []

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self.module or self.is_asking:
            return None
        self.is_asking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_asking = False
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_then_act(module: Any) -> None:
                execute(module)
                sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
                while self.actions:
                    self.actions.pop(0)()

            spec.loader.exec_module = execute_then_act
        return spec

    def cancel(self, action: Callable[[], None]) -> None:
        if action in self.actions:
            self.actions.remove(action)


def when_imported(module: str, action: Callable[[], None]) -> Callable[[], None]:
    """Returns a function that withdraws the wish."""
    if module in sys.modules:
        action()
        return lambda: None
    watcher = next((each for each in sys.meta_path if isinstance(each, _Watcher) and each.module == module), None)
    if watcher is None:
        watcher = _Watcher(module)
        sys.meta_path.insert(0, watcher)
    watcher.actions.append(action)
    return functools.partial(watcher.cancel, action)
