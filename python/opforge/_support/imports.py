"""Runs code once a module is imported. Importing DTensor or the FLOP counter ourselves would slow every load."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from typing import Any


class _Watcher:
    """Finds no module itself. It asks the other finders, and adds a step to the loader that they give."""

    def __init__(self, module: str, action: Callable[[], None]) -> None:
        self.module, self.action, self.is_asking = module, action, False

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
                self.cancel()
                self.action()

            spec.loader.exec_module = execute_then_act
        return spec

    def cancel(self) -> None:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]


def when_imported(module: str, action: Callable[[], None]) -> Callable[[], None]:
    """Returns a function that withdraws the wish."""
    watcher = _Watcher(module, action)
    if module in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, watcher)
    return watcher.cancel
