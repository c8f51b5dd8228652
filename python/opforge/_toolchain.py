"""Finds the compilers, without importing torch.utils.cpp_extension, which a cached load cannot afford."""

import os
import re
import shlex
import shutil
import subprocess
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch

from . import _targets
from ._errors import BuildError


@dataclass(frozen=True)
class Toolchain:
    versions: tuple[str, ...]  # of torch and the compilers
    targets: tuple[_targets.Target, ...]  # none for a build with CPU kernels alone


def find_toolchain() -> Toolchain:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    versions = (torch.__version__, _output_of([*compiler, "--version"], "install g++, or name a C++ compiler in CXX"))
    arch_list = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
    if arch_list == "native":
        arch_list = ""
    if not arch_list and not torch.cuda.is_available():
        return Toolchain(versions, ())
    if torch.version.cuda is None:
        warnings.warn("this PyTorch has no CUDA, so opforge builds the CPU kernels alone", stacklevel=1)
        return Toolchain(versions, ())

    nvcc = find_nvcc()
    remedy = "install the CUDA toolkit, or point CUDA_HOME at it"
    supported = [int(number) for number in re.findall(r"sm_(\d+)\b", _output_of([nvcc, "--list-gpu-code"], remedy))]
    if arch_list:
        targets = _targets.from_list(arch_list, supported)
    else:
        capabilities = (torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count()))
        targets = _targets.for_devices((10 * major + minor for major, minor in capabilities), supported)
    return Toolchain((*versions, _output_of([nvcc, "--version"], remedy)), tuple(targets))


def find_nvcc() -> str:
    """The one that torch.utils.cpp_extension will run."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    return str(Path(home, "bin", "nvcc")) if home else shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"


def _output_of(command: list[str], remedy: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        reason = error.strerror if isinstance(error, OSError) else error.stderr.strip()
        raise BuildError(f"cannot run {command[0]} ({reason}); {remedy}") from None
