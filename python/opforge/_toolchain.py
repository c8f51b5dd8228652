"""How code is compiled and linked for this PyTorch."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch

from . import _targets
from ._compilers import CudaToolkit, HostCompiler, find_host_compiler, find_toolkit
from ._errors import BuildError
from ._generator import Binding
from ._support.release import TORCH_RELEASE

_TORCH_ROOT = Path(torch.__file__).parent


@dataclass(frozen=True)
class Command:
    """What shapes the output is apart from where things lie, so that moving an environment rebuilds nothing."""

    program: list[str]
    flags: list[str]
    paths: list[str]
    versions: list[str]

    def identity(self) -> str:
        return repr((self.flags, self.versions))

    def line(self, *files: str) -> list[str]:
        return [*self.program, *files, *self.paths, *self.flags]


@dataclass(frozen=True)
class Toolchain:
    compiler: HostCompiler
    toolkit: CudaToolkit | None = None  # none for a build with CPU kernels alone
    targets: tuple[_targets.Target, ...] = ()

    def compile_host(self) -> Command:
        # The headers of later PyTorch releases need C++20, which compiles more slowly.
        flags = ["-c", "-std=c++17" if TORCH_RELEASE < (2, 12) else "-std=c++20", "-O2", "-ftree-vectorize"]
        flags += ["-fwrapv", "-fPIC", *_string_abi(), *([] if self.toolkit else ["-DOPFORGE_CPU_ONLY"])]
        includes = [_TORCH_ROOT / "include", _TORCH_ROOT / "include/torch/csrc/api/include"]
        includes += self.toolkit.directories("include") if self.toolkit else []
        return self._host_command(flags, [f"-isystem{path}" for path in includes])

    def compile_kernels(self) -> Command:
        assert self.toolkit is not None
        flags = ["-c", "-std=c++17", "-O2", "-Xcompiler=-fPIC", *_string_abi(), *(each.flag for each in self.targets)]
        settings = [os.environ.get(name, "") for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")]
        return Command(
            self.toolkit.command(self.compiler), flags, [], [self.toolkit.banner, self.compiler.banner, *settings]
        )

    def large_libraries(self) -> list[str]:
        """A linker takes most of a second to read these, only to record their names. It is given empty ones."""
        return ["libtorch_cpu.so", *(["libtorch_cuda.so"] if self.toolkit else [])]

    def make_empty_library(self, name: str) -> list[str]:
        return [*self.compiler.command, "-shared", "-nostdlib", "-xassembler", os.devnull, "-o", name]

    def link(self) -> Command:
        """For a directory that holds the empty libraries."""
        # There is no search path in the result: PyTorch has loaded all of these by the time that it loads.
        # libstdc++ is first, since PyTorch exports some of its symbols and must not be what is counted on for them.
        flags = ["-shared", "-pthread", "-Wl,--no-as-needed", "-lstdc++"]
        flags += [*(f"-l:{name}" for name in self.large_libraries()), "-Wl,--as-needed", "-lc10"]
        directories = [Path(), _TORCH_ROOT / "lib"]
        if self.toolkit:
            flags += ["-lc10_cuda", f"-l:libcudart.so.{self.toolkit.release[0]}"]
            directories += self.toolkit.directories("lib64", "lib")
        return self._host_command(flags, [f"-L{path}" for path in directories])

    def _host_command(self, flags: list[str], paths: list[str]) -> Command:
        versions = [self.compiler.banner, *self.compiler.command[1:], os.uname().machine]
        return Command(
            list(self.compiler.command), flags, paths, [*versions, torch.__version__, torch.version.git_version]
        )


def _string_abi() -> list[str]:
    return [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]


def default_binding() -> Binding:
    return "stable" if TORCH_RELEASE >= (2, 10) else "libtorch"


def find_toolchain() -> Toolchain:
    """For the GPUs in TORCH_CUDA_ARCH_LIST, else for those present, else for the CPU alone."""
    compiler = find_host_compiler()
    listed = _targets.from_environment()
    if not listed and not torch.cuda.is_available():
        return Toolchain(compiler)
    if torch.version.cuda is None:
        warnings.warn("this PyTorch has no CUDA, so opforge builds the CPU kernels alone", stacklevel=1)
        return Toolchain(compiler)

    toolkit = find_toolkit_for_torch()
    if listed:
        targets = _targets.from_list(listed, toolkit.capabilities)
    else:
        capabilities = (torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count()))
        targets = _targets.for_devices((10 * major + minor for major, minor in capabilities), toolkit.capabilities)
    return Toolchain(compiler, toolkit, tuple(targets))


def find_toolkit_for_torch() -> CudaToolkit:
    if torch.version.cuda is None or int(torch.version.cuda.split(".")[0]) < 12:
        has = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
        raise BuildError(f"GPU kernels need a PyTorch for CUDA 12 or later, but this one has {has}; install one")
    return find_toolkit(torch.version.cuda)
