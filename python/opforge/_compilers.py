"""Finds the C++ compiler and the CUDA toolkit. Needs no PyTorch."""

import functools
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ._errors import BuildError

_USUAL_NVCC = Path("/usr/local/cuda/bin/nvcc")


@dataclass(frozen=True)
class HostCompiler:
    command: tuple[str, ...]
    banner: str


@dataclass(frozen=True)
class CudaToolkit:
    nvcc: Path
    banner: str
    release: tuple[int, int]
    capabilities: tuple[int, ...]  # that it builds for: 90 for 9.0

    @functools.cached_property
    def home(self) -> Path:
        """Asked of nvcc, which may be a script that runs the real one."""
        plan = _run([str(self.nvcc), "--dryrun", "-E", "-x", "cu", os.devnull]).stderr
        here = re.search(r"^#\$ _HERE_=(.+)$", plan, re.MULTILINE)
        return (Path(here[1]) if here else self.nvcc.parent).parent

    def directories(self, *names: str) -> list[Path]:
        """Those that exist, in NVIDIA's, conda's or PyPI's layout. Debian's are the compiler's own."""
        roots = [] if self.home == Path("/usr") else [*sorted(self.home.glob("targets/*")), self.home]
        return [root / name for root in roots for name in names if (root / name).is_dir()]

    def command(self, compiler: HostCompiler) -> list[str]:
        # nvcc takes a program without arguments, so a CXX such as "ccache g++" leaves it with its default.
        follows_cxx = os.environ.get("CXX") and len(compiler.command) == 1 and "NVCC_CCBIN" not in os.environ
        return [str(self.nvcc), *(["-ccbin", compiler.command[0]] if follows_cxx else [])]


def find_host_compiler() -> HostCompiler:
    remedy = "install g++, or name a C++ compiler in CXX"
    try:
        program, *arguments = shlex.split(os.environ.get("CXX", "").strip() or "c++")
        command = (os.path.abspath(program) if os.sep in program else program, *arguments)
        return HostCompiler(command, _run([*command, "--version"]).stdout)
    except ValueError as error:
        raise BuildError(f"cannot read CXX ({error}); {remedy}") from None
    except BuildError as error:
        raise BuildError(f"{error}; {remedy}") from None


def find_toolkit(torch_cuda: str | None = None) -> CudaToolkit:
    """The first that there is; or, given PyTorch's CUDA version, the first of the same major version."""
    major = int(torch_cuda.split(".")[0]) if torch_cuda else None
    remedy = f"point {_home_variable()} at a CUDA {major or '12 or 13'} toolkit"
    if major != 12:  # PyPI has no nvcc for it
        remedy += ", or unset it and run pip install torch '.[cuda]' in opforge's source"
    faults = []
    for nvcc in _nvcc_candidates():
        try:
            return _examine_toolkit(nvcc, major, torch_cuda)
        except BuildError as error:
            faults.append(str(error))
    raise BuildError(f"{faults[0] if faults else 'GPU kernels need nvcc, and none was found'}; {remedy}")


def _examine_toolkit(nvcc: Path, major: int | None, torch_cuda: str | None) -> CudaToolkit:
    banner = _run([str(nvcc), "--version"]).stdout
    release = re.search(r"release (\d+)\.(\d+)", banner)
    if release is None:
        raise BuildError(f"{nvcc} does not say which CUDA release it is")
    if int(release[1]) < 12 or major not in (None, int(release[1])):
        need = f"this PyTorch has CUDA {torch_cuda}" if torch_cuda else "opforge needs CUDA 12 or later"
        raise BuildError(f"{nvcc} is from CUDA {release[1]}.{release[2]}, but {need}")
    codes = re.findall(r"sm_(\d+)\b", _run([str(nvcc), "--list-gpu-code"]).stdout)
    return CudaToolkit(nvcc, banner, (int(release[1]), int(release[2])), tuple(map(int, codes)))


def _home_variable() -> str:
    return next((name for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)), "CUDA_HOME")


def _nvcc_candidates() -> list[Path]:
    home = os.environ.get(_home_variable())
    if home:
        return [Path(home, "bin", "nvcc").absolute()]
    on_path = shutil.which("nvcc")
    packages = importlib.util.find_spec("nvidia")
    roots = (packages.submodule_search_locations or []) if packages else []
    from_pypi = [nvcc for root in roots for nvcc in sorted(Path(root).glob("cu*/bin/nvcc"), reverse=True)]
    # nvcc finds the rest of its toolkit from its own path, which a link would hide.
    paths = [*([Path(on_path)] if on_path else []), _USUAL_NVCC, *from_pypi]
    return list(dict.fromkeys(path.resolve() for path in paths if path.exists()))


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        reason = error.strerror if isinstance(error, OSError) else error.stderr.strip()
        raise BuildError(f"cannot run {command[0]} ({reason})") from None
