"""The line that counts a build's files, or a tuning's kernels."""

import fcntl
import os
import pty
import struct
import sys
import termios

from opforge._progress import show_progress


def test_a_long_line_fits_the_terminal_and_keeps_its_count(monkeypatch):
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as reader, os.fdopen(terminal, "w") as writer:
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 40, 0, 0))
        monkeypatch.setattr(sys, "stderr", writer)
        show_progress(f"opforge: timing {'x' * 100}: 7/25 kernels")
        shown = reader.read(200).decode().removeprefix("\r").removesuffix("\x1b[K")
    assert len(shown) == 39
    assert shown.startswith("opforge: timing")
    assert shown.endswith("7/25 kernels")
