"""Runs compilers side by side, as many as the cores and the memory allow."""

import contextlib
import fcntl
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import _cache
from ._errors import BuildError

GIB = 2**30
_IN_USE = ".opforge-build"


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    memory: int = GIB
    on_success: Callable[[str], object] = lambda output: None


@contextlib.contextmanager
def workshop(files: Mapping[str, str]) -> Iterator[Path]:
    """A temporary directory that holds the files. Its path is plain, because nvcc puts it into shell commands."""
    try:
        usual = tempfile.gettempdir()
        parent = usual if re.fullmatch(r"[\w/.+-]+", os.path.realpath(usual), re.ASCII) else "/tmp"
        _sweep(Path(parent))
        with (
            tempfile.TemporaryDirectory(prefix="opforge-", dir=parent, ignore_cleanup_errors=True) as name,
            Path(name, _IN_USE).open("w") as mark,
        ):
            with contextlib.suppress(OSError):
                fcntl.flock(mark, fcntl.LOCK_EX)
            for path, text in files.items():
                Path(name, path).parent.mkdir(parents=True, exist_ok=True)
                Path(name, path).write_text(text, encoding="utf-8")
            yield Path(name)
    except OSError as error:
        place = error.filename or "the temporary directory"
        raise BuildError(f"cannot build in {place}: {error.strerror}; set TMPDIR to another place") from None


def _sweep(parent: Path) -> None:
    """Removes what killed builds left. A mark that is new may be about to be locked."""
    for path in parent.glob(f"opforge-*/{_IN_USE}"):
        with contextlib.suppress(OSError), path.open("r+") as mark:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.time() - path.stat().st_mtime > 60:
                shutil.rmtree(path.parent)


def available_memory(root: Path = Path("/")) -> int:
    """The least of what the machine has free, and what each control group above this process has left."""

    def read(path: Path) -> str:
        with contextlib.suppress(OSError):
            return path.read_text()
        return ""

    def field(path: Path, name: str) -> int | None:
        found = re.search(rf"^{name}:?\s+(\d+)", read(path), re.MULTILINE)
        return int(found[1]) if found else None

    free = field(root / "proc/meminfo", "MemAvailable")
    amounts = [] if free is None else [free * 1024]
    for controller, group in re.findall(r"^\d+:(|memory):/(.*)$", read(root / "proc/self/cgroup"), re.MULTILINE):
        limit_file, used_field = ("memory.limit_in_bytes", "total_rss") if controller else ("memory.max", "anon")
        for level in (Path(group), *Path(group).parents):
            directory = root / "sys/fs/cgroup" / controller / level
            limit = read(directory / limit_file).strip()
            if limit.isdecimal():
                amounts.append(int(limit) - (field(directory / "memory.stat", used_field) or 0))
    return min(amounts, default=sys.maxsize)


def job_limit(memory_each: int = GIB) -> int:
    chosen = os.environ.get("MAX_JOBS", "").strip()
    if not chosen:
        return max(1, min(len(os.sched_getaffinity(0)), available_memory() // memory_each))
    if not chosen.isdecimal() or int(chosen) < 1:
        raise BuildError(f"MAX_JOBS must be a whole number from 1, got '{chosen}'")
    return int(chosen)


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


def show_progress(text: str) -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)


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
