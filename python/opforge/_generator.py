"""Runs opforge-gen, the C++ program that checks descriptions and emits all code."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from . import _tuning
from ._errors import BuildError, DescriptionError

Binding = Literal["libtorch", "stable", "driver"]

_PROGRAM = Path(__file__).parent / "bin" / "opforge-gen"
_BAD_DESCRIPTION = 1
_MOST_BYTES_READ = 2**20 + 1  # one past the generator's limit, so that it can refuse


@dataclass(frozen=True)
class Description:
    library: str
    label: str  # what errors call it
    text: bytes
    tuning: tuple[_tuning.Entry, ...] = ()

    @staticmethod
    def from_file(path: str | os.PathLike[str]) -> "Description":
        label = os.fspath(path)
        try:
            with open(label, "rb") as file:
                text = file.read(_MOST_BYTES_READ)
        except OSError as error:
            raise DescriptionError(f"{label}: error: cannot read it: {error.strerror}") from None
        return Description(Path(label).stem, label, text, _tuning.read(_tuning.path_beside(label)))

    @staticmethod
    def of_derived(op: str, text: str) -> "Description":
        """The library's name tells the generator to derive nothing further."""
        return Description(f"opforge_backward_{op}", f"<{op}>", text.encode())

    def check_is_importable(self) -> None:
        if self.library in sys.stdlib_module_names:
            raise BuildError(f"`import {self.library}` gives Python's own module, not this one; rename the description")


@dataclass(frozen=True)
class BundledOp:
    name: str
    schema: str


@dataclass(frozen=True)
class Unit:
    """One run of a compiler. Besides its headers it may read any file of the runtime."""

    source: str
    headers: list[str]
    flags: list[str]

    @property
    def is_kernel(self) -> bool:
        return self.source.endswith(".cu")


@dataclass(frozen=True)
class Bundle:
    library: str
    binding: Binding
    ops: list[BundledOp]
    units: list[Unit]
    shortcuts: Unit | None  # spares calls time on the host; it is the same for every library
    files: dict[str, str]
    derived: dict[str, str]  # the description of each op that a backward pass calls


def check(description: Description) -> str:
    return _run("check", description, "libtorch")


def generate(description: Description, binding: Binding, directory: str | os.PathLike[str]) -> None:
    _run("generate", description, binding, os.fspath(directory))


def bundle(description: Description, binding: Binding) -> Bundle:
    return _read_bundle(_run("bundle", description, binding), binding)


def backward_bundle(description: Description, binding: Binding) -> Bundle:
    """All the ops that its backward passes call, as one library."""
    return _read_bundle(_run("backward", description, binding), binding)


def _read_bundle(text: str, binding: Binding) -> Bundle:
    content = json.loads(text)
    ops, units = [BundledOp(**op) for op in content["ops"]], [Unit(**unit) for unit in content["units"]]
    shortcuts = content["shortcuts"] and Unit(**content["shortcuts"])
    return Bundle(content["library"], binding, ops, units, shortcuts, content["files"], content["derived"])


def place(owner: str, source: Path, destination: Path) -> None:
    """Copies a tree as `generate` writes one: it replaces only what it wrote for this owner, and nobody has edited."""
    _run_program(["place", owner, str(source), str(destination)], b"")


def _run(command: str, description: Description, binding: Binding, *extra: str) -> str:
    names = [text.replace("\0", "?") for text in (description.library, description.label)]
    tuned = [entry.line() for entry in description.tuning]
    return _run_program([command, *names, binding, *extra, *tuned], description.text)


def _run_program(arguments: list[str], text: bytes) -> str:
    try:
        done = subprocess.run([_PROGRAM, *arguments], input=text, capture_output=True, check=False)
    except OSError as error:
        raise BuildError(f"cannot run {_PROGRAM}: {error.strerror}; install opforge again") from None
    if done.returncode == 0:
        return done.stdout.decode()
    message = done.stderr.decode(errors="replace").rstrip() or f"opforge-gen ended with status {done.returncode}"
    raise (DescriptionError if done.returncode == _BAD_DESCRIPTION else BuildError)(message)
