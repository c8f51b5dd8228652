"""opforge doctor: what builds and runs here, what does not, and the remedy."""

import ctypes
import functools
import importlib.metadata
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import _cache, _capacity, _targets
from ._compilers import find_host_compiler, find_toolkit
from ._errors import BuildError

_CAPABILITY_ATTRIBUTES = (75, 76)  # of cuDeviceGetAttribute: major, minor


@dataclass(frozen=True)
class Driver:
    release: tuple[int, int]  # of the newest CUDA that it supports
    gpus: list[tuple[str, int]]  # with their compute capabilities


def examine_driver() -> Driver | None:
    """Asks the driver itself, because PyTorch sees no GPU at all behind one that is too old for it."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None

    def ask(function: Callable[..., int], *arguments: int) -> int:
        answer = ctypes.c_int(0)
        function(ctypes.byref(answer), *arguments)
        return answer.value

    version = ask(cuda.cuDriverGetVersion)
    gpus = []
    for index in range(ask(cuda.cuDeviceGetCount) if cuda.cuInit(0) == 0 else 0):
        device, name = ask(cuda.cuDeviceGet, index), ctypes.create_string_buffer(256)
        cuda.cuDeviceGetName(name, len(name), device)
        major, minor = (ask(cuda.cuDeviceGetAttribute, which, device) for which in _CAPABILITY_ATTRIBUTES)
        gpus.append((name.value.decode(errors="replace"), 10 * major + minor))
    return Driver((version // 1000, version % 1000 // 10), gpus) if version else None


def doctor() -> bool:
    """Prints a line for each finding. True if nothing is wrong."""
    driver = examine_driver()
    checks: list[tuple[str, Callable[[], str]]] = [
        ("PyTorch", _check_torch),
        ("C++ compiler", lambda: find_host_compiler().banner.partition("\n")[0]),
        ("driver", lambda: _describe_driver(driver)),
        ("nvcc", lambda: _check_nvcc(driver)),
        ("load", lambda: _check_load(driver)),
        ("cache", _check_cache),
    ]
    checks += [(path.parent.name, functools.partial(_check_package, path, driver)) for path in _installed_builds()]
    healthy = True
    for subject, check in checks:
        try:
            print(f"ok       {subject}: {check()}", flush=True)
        except BuildError as error:
            print(f"problem  {subject}: {error}", flush=True)
            healthy = False
    return healthy


def _check_torch() -> str:
    try:
        import torch

        from ._support.release import TORCH_RELEASE
    except (ImportError, OSError) as error:
        raise BuildError(f"cannot import it ({error}); run pip install torch") from None
    if TORCH_RELEASE < (2, 4):
        raise BuildError(f"opforge needs 2.4 or later, but this is {torch.__version__}; upgrade it")
    return f"{torch.__version__}, " + (f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA")


def _describe_driver(driver: Driver | None) -> str:
    if driver is None:
        return "none"
    gpus = "; ".join(f"{name}, compute capability {_targets.dotted(capability)}" for name, capability in driver.gpus)
    return "supports CUDA {}.{}; {}".format(*driver.release, gpus or "no GPU is visible")


def _torch_cuda() -> str | None:
    torch = sys.modules.get("torch")
    return torch.version.cuda if torch else None


def _check_nvcc(driver: Driver | None) -> str:
    try:
        toolkit = find_toolkit(_torch_cuda())
    except BuildError as error:
        if (driver and driver.gpus) or _targets.from_environment():
            raise
        return f"not needed without a GPU ({error})"
    return "{}, CUDA {}.{}".format(toolkit.nvcc, *toolkit.release)


def _check_load(driver: Driver | None) -> str:
    _check_torch()
    from ._toolchain import find_toolchain

    toolchain = find_toolchain()
    if toolchain.toolkit:
        _check_fit(list(toolchain.targets), toolchain.toolkit.release, driver)
    elif driver and driver.gpus:
        has = f"is for CUDA {_torch_cuda()}" if _torch_cuda() else "has no CUDA"
        raise BuildError(
            "the driver supports CUDA {}.{}, but PyTorch {} and sees no GPU; "
            "install a PyTorch for CUDA {}, or update the driver".format(*driver.release, has, driver.release[0])
        )
    targets = ", ".join(target.code for target in toolchain.targets) or "the CPU alone"
    return f"builds for {targets}, {_capacity.job_limit()} files at a time"


def _check_fit(targets: list[_targets.Target], toolkit: tuple[int, int], driver: Driver | None) -> None:
    for _, capability in driver.gpus if driver else []:
        if driver and (mismatch := _targets.find_mismatch(targets, capability, toolkit, driver.release)):
            raise BuildError(mismatch)


def _check_cache() -> str:
    directory = _cache.cache_directory()
    try:
        with tempfile.TemporaryFile(
            dir=next(path for path in (directory, *directory.parents) if path.exists())
        ) as file:
            file.write(bytes(2**16))
    except OSError as error:
        raise BuildError(
            f"cannot write to {directory}: {error.strerror}; set OPFORGE_CACHE_DIR to another place"
        ) from None
    used = sum(entry.size for entry in _cache.entries())
    return f"{directory}, {used / 1e6:.0f} of {_cache.size_limit() / 1e6:.0f} MB"


def _installed_builds() -> list[Path]:
    records = ((each, each.read_text("RECORD") or "") for each in importlib.metadata.distributions())
    paths = {
        Path(str(distribution.locate_file(line.partition(",")[0])))
        for distribution, record in records
        for line in record.splitlines()
        if "/_opforge_build.json," in line
    }
    return sorted(path for path in paths if path.exists())


def _check_package(path: Path, driver: Driver | None) -> str:
    """The package's own import says whether it fits this PyTorch."""
    importing = [sys.executable, "-c", "import sys; sys.path.insert(0, sys.argv[1]); __import__(sys.argv[2])"]
    done = subprocess.run(
        [*importing, path.parent.parent, path.parent.name],
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode != 0:
        raise BuildError(done.stderr.strip().rpartition("\n")[2].removeprefix("ImportError: ") or "importing it fails")
    build = json.loads(path.read_text())
    if build["cuda"] is None:
        return "installed, with CPU kernels alone"
    major, minor = map(int, build["cuda"].split(".")[:2])
    _check_fit(_targets.from_list(build["architectures"], None), (major, minor), driver)
    return f"installed, from CUDA {build['cuda']}, for {build['architectures']}"
