"""Runs compilers side by side, and explains one that fails."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import _cache
from ._capacity import GIB, job_limit
from ._errors import BuildError
from ._progress import show_progress


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    memory: int = GIB
    on_success: Callable[[str], object] = lambda output: None


def run_jobs(jobs: Sequence[Job], directory: Path, library: str, activity: str) -> None:
    """Stops them all at the first that fails, or on an interrupt."""
    limit = job_limit(max((job.memory for job in jobs), default=GIB))
    waiting = list(enumerate(jobs))
    running: dict[int, subprocess.Popen[bytes]] = {}
    start = time.monotonic()
    try:
        while waiting or running:
            while waiting and len(running) < limit:
                number, job = waiting.pop(0)
                running[number] = _start(job, directory, directory / f"{number}.output")
            time.sleep(0.02)
            for number in [number for number, process in running.items() if process.poll() is not None]:
                status = running.pop(number).returncode
                output = (directory / f"{number}.output").read_text(errors="replace")
                if status != 0:
                    raise _failure(library, jobs[number], status, output)
                jobs[number].on_success(output)
            done = len(jobs) - len(waiting) - len(running)
            show_progress(f"opforge: {activity}: {done}/{len(jobs)} files, {time.monotonic() - start:.0f} s")
    finally:
        for process in running.values():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        show_progress("")


def _start(job: Job, directory: Path, output: Path) -> subprocess.Popen[bytes]:
    # A session of its own, so that the compiler's children can be stopped with it.
    environment = os.environ | {"TMPDIR": str(directory), "PWD": str(directory), "LC_ALL": "C"}
    with output.open("wb") as file:
        return subprocess.Popen(
            job.command,
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )


def _failure(library: str, job: Job, status: int, output: str) -> BuildError:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    marks = re.compile(r"\berror\b.*:|\bfatal\b|cannot find|undefined reference|No space left|Killed")
    cause = next((line for line in lines if marks.search(line)), lines[0] if lines else "")[:500]
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL) or "Killed" in cause:
        cause = "a compiler was killed, probably for want of memory; set MAX_JOBS lower"
    cause = cause or f"{job.command[0]} ended with status {status}"
    log = _cache.write_log(library, f"{shlex.join(job.command)}\n\n{output}")
    return BuildError(f"building {library} failed: {cause}" + (f"\nThe whole log is {log}" if log else ""))
