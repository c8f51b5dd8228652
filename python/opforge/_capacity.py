"""How many compilers the cores and the memory allow at once."""

import contextlib
import os
import re
import sys
from pathlib import Path

from ._errors import BuildError

GIB = 2**30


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
