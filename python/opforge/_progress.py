"""A line on the terminal that each report overwrites."""

import contextlib
import os
import sys


def show_progress(text: str) -> None:
    if sys.stderr is None or not sys.stderr.isatty():
        return
    room = _count_columns() - 1
    if len(text) > room:  # a line that wraps cannot be overwritten, and the count is at its end
        text = f"{text[: room // 2]}~{text[len(text) - (room - 1) // 2 :]}"
    print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)


def _count_columns() -> int:
    with contextlib.suppress(OSError):  # a stream may only pose as a terminal
        if columns := os.get_terminal_size(sys.stderr.fileno()).columns:
            return columns
    return 80
