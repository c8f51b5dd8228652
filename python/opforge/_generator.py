"""Runs opforge-gen, the C++ program that checks descriptions and emits all code."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ._errors import BuildError, DescriptionError

Binding = Literal["libtorch", "stable"]

_PROGRAM = Path(__file__).parent / "bin" / "opforge-gen"
_BAD_DESCRIPTION = 1
_MOST_BYTES_READ = 2**20 + 1  # one past the generator's limit, so that it can refuse


@dataclass(frozen=True)
class Description:
    library: str
    label: str  # what errors call it
    text: bytes

    @staticmethod
    def from_file(path: str | os.PathLike[str]) -> "Description":
        label = os.fspath(path)
        try:
            with open(label, "rb") as file:
                return Description(Path(label).stem, label, file.read(_MOST_BYTES_READ))
        except OSError as error:
            raise DescriptionError(f"{label}: error: cannot read it: {error.strerror}") from None


@dataclass(frozen=True)
class BundledOp:
    name: str
    schema: str
    kernel: str
    variants: int


@dataclass(frozen=True)
class Bundle:
    library: str
    ops: list[BundledOp]
    files: dict[str, str]


def check(description: Description) -> str:
    return _run("check", description, "libtorch")


def generate(description: Description, binding: Binding, directory: str | os.PathLike[str]) -> None:
    _run("generate", description, binding, os.fspath(directory))


def bundle(description: Description, binding: Binding) -> Bundle:
    content = json.loads(_run("bundle", description, binding))
    return Bundle(description.library, [BundledOp(**op) for op in content["ops"]], content["files"])


def _run(command: str, description: Description, binding: Binding, *extra: str) -> str:
    names = [text.replace("\0", "?") for text in (description.library, description.label)]
    try:
        done = subprocess.run(
            [_PROGRAM, command, *names, binding, *extra], input=description.text, capture_output=True, check=False
        )
    except OSError as error:
        raise BuildError(f"cannot run {_PROGRAM}: {error.strerror}; install opforge again") from None
    if done.returncode == 0:
        return done.stdout.decode()
    message = done.stderr.decode(errors="replace").rstrip() or f"opforge-gen ended with status {done.returncode}"
    raise (DescriptionError if done.returncode == _BAD_DESCRIPTION else BuildError)(message)
