"""The tuning file: for each problem that was timed, the kernel that won. Needs no PyTorch."""

import dataclasses
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._errors import DescriptionError, OpforgeError
from ._files import replace_file

_INNER_AXES = ("kk", "kn", "mk", "mn")
_FORMAT = "opforge tuning"
_VERSION = 1
_MOST_ENTRIES = 2000
_MOST_BYTES = 2**20  # its entries must fit on a command line
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@dataclass(frozen=True)
class Problem:
    """A product as the planner sees it: leading dimensions are part of m, and a convolution's taps part of k."""

    m: int
    n: int
    k: int
    batches: int
    inner_axes: str  # for each operand, the axis along which its elements lie closest

    def __str__(self) -> str:
        return "x".join(map(str, [self.batches] * (self.batches > 1) + [self.m, self.n, self.k]))


@dataclass(frozen=True)
class Kernel:
    family: str
    tile: tuple[int, int]
    cluster: tuple[int, int]
    splits: int

    def __str__(self) -> str:
        return f"{self.family} tile={self.tile}, cluster={self.cluster}, splits={self.splits}"


@dataclass(frozen=True)
class Entry:
    op: str
    dtypes: Mapping[str, str]  # by argument
    gpu: str  # a call need not match it, but only the multiprocessors and the kernel's family
    multiprocessors: int
    problem: Problem
    kernel: Kernel

    def replaces(self, other: "Entry") -> bool:
        same_gpu = (self.multiprocessors, self.kernel.family) == (other.multiprocessors, other.kernel.family)
        same_problem = (self.op, self.dtypes, self.problem) == (other.op, other.dtypes, other.problem)
        return same_problem and (same_gpu or self.gpu == other.gpu)

    def line(self) -> str:
        """As opforge-gen takes it."""
        dtypes = ",".join(f"{name}={dtype}" for name, dtype in self.dtypes.items())
        kernel = (self.kernel.family, *self.kernel.tile, *self.kernel.cluster, self.kernel.splits)
        return " ".join(map(str, (self.op, dtypes, self.multiprocessors, *dataclasses.astuple(self.problem), *kernel)))


def path_beside(description: str | os.PathLike[str]) -> Path:
    path = Path(description)
    return path.with_name(f"{path.stem}.tuning.json")


def read(path: Path) -> tuple[Entry, ...]:
    """Nothing, if there is no such file."""
    if not os.path.lexists(path):
        return ()
    try:
        if not path.is_file() or path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it must be a file of at most {_MOST_BYTES >> 20} MiB")
        return _parse(json.loads(path.read_bytes()))
    except OSError as error:
        raise DescriptionError(f"{path}: error: cannot read it: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        cause = f"it is not JSON ({error})" if isinstance(error, json.JSONDecodeError) else error
        raise DescriptionError(f"{path}: error: {cause}; mend the tuning file, or move it away") from None


def add(path: Path, entry: Entry) -> None:
    """Keeps the other entries. A file that is not a tuning file is refused, as it cannot be read."""
    _write(path, [entry, *(each for each in read(path) if not entry.replaces(each))])


def forget(path: Path, entry: Entry) -> None:
    """Drops the entries that this one would replace."""
    entries = read(path)
    if any(map(entry.replaces, entries)):
        _write(path, [each for each in entries if not entry.replaces(each)])


def _write(path: Path, entries: Sequence[Entry]) -> None:
    rows = ",\n".join(f"  {json.dumps(dataclasses.asdict(each))}" for each in entries)
    content = f'{{"format": "{_FORMAT}", "version": {_VERSION}, "entries": [\n{rows}\n]}}\n'.encode()
    if len(entries) > _MOST_ENTRIES or len(content) > _MOST_BYTES:
        raise OpforgeError(f"{path} is full: it may have {_MOST_ENTRIES} entries, in {_MOST_BYTES >> 20} MiB")
    try:
        replace_file(path.resolve(), content)
    except OSError as error:
        raise OpforgeError(f"cannot write {path}: {error.strerror}") from None


def _parse(content: Any) -> tuple[Entry, ...]:
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise ValueError("opforge tune did not write it")
    version = content.get("version")
    if type(version) is not int or version != _VERSION:
        raise ValueError(f"it has version {version!r:.60}, and this opforge reads version {_VERSION}")
    if set(content) != {"format", "version", "entries"}:  # a rewrite would lose any other
        raise ValueError("it must have just format, version, entries")
    rows = content.get("entries")
    if not isinstance(rows, list) or len(rows) > _MOST_ENTRIES:
        raise ValueError(f"entries must be a list of at most {_MOST_ENTRIES}")
    entries = []
    for number, row in enumerate(rows, 1):
        try:
            entries.append(_parse_entry(row))
        except ValueError as error:
            raise ValueError(f"in entry {number}, {error}") from None
    return tuple(entries)


def _parse_entry(row: Any) -> Entry:
    op, dtypes, gpu, multiprocessors, problem, kernel = _fields("it", row, Entry)
    family, tile, cluster, splits = _fields("kernel", kernel, Kernel)
    if not isinstance(dtypes, dict) or not dtypes:
        raise ValueError("dtypes must give each argument's dtype")
    for name in (op, *dtypes, *dtypes.values(), family):
        if not isinstance(name, str) or not _NAME.fullmatch(name) or len(name) > 255:
            raise ValueError(f"{name!r:.60} is no name of an op, an argument, a dtype or a family")
    if not isinstance(gpu, str):
        raise ValueError("gpu must be a name in quotes")
    return Entry(
        op,
        dtypes,
        gpu,
        _count("multiprocessors", multiprocessors),
        _parse_problem(problem),
        Kernel(family, _pair("tile", tile), _pair("cluster", cluster), _count("splits", splits)),
    )


def _parse_problem(problem: Any) -> Problem:
    m, n, k, batches, inner_axes = _fields("problem", problem, Problem)
    if inner_axes not in _INNER_AXES:
        raise ValueError(f"inner_axes must be one of {', '.join(_INNER_AXES)}")
    return Problem(
        _count("m", m), _count("n", n), _count("k", k, least=0, most=2**34), _count("batches", batches), inner_axes
    )


def _fields(name: str, value: Any, kind: Any) -> Sequence[Any]:
    names = [field.name for field in dataclasses.fields(kind)]
    if not isinstance(value, dict) or set(value) != set(names):
        raise ValueError(f"{name} must have just {', '.join(names)}")
    return [value[each] for each in names]


def _count(name: str, value: Any, least: int = 1, most: int = 2**31 - 1) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, got {value!r:.60}")
    return value


def _pair(name: str, value: Any) -> tuple[int, int]:
    if not isinstance(value, list) or len(value) != 2:
        raise ValueError(f"{name} must be [rows, columns]")
    return _count(name, value[0]), _count(name, value[1])
