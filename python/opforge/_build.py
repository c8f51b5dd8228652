"""Compiles a bundle into one shared library, with torch.utils.cpp_extension."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from ._errors import BuildError
from ._generator import Bundle
from ._toolchain import Toolchain

_EXTENSION = "opforge_library"


def compiler_flags(toolchain: Toolchain) -> tuple[list[str], list[str]]:
    """For the C++ compiler and for nvcc."""
    host = ["-O2", "-ftree-vectorize", "-fwrapv", "-DOPFORGE_SWAPPABLE"]
    if not toolchain.targets:
        return [*host, "-DOPFORGE_CPU_ONLY"], []
    return host, ["-O2", *(target.flag for target in toolchain.targets)]


def build(bundle: Bundle, toolchain: Toolchain, destination: Path, log: Path) -> None:
    from torch.utils import cpp_extension

    host_flags, gpu_flags = compiler_flags(toolchain)
    with tempfile.TemporaryDirectory(prefix="opforge-", dir=_plain_temporary_directory()) as name:
        directory = Path(name)
        sources = _write_sources(bundle, directory, with_kernels=bool(toolchain.targets))
        target_names = ", ".join(target.code for target in toolchain.targets) or "the CPU"
        try:
            with (
                _compiler_environment(),
                _progress(f"building {bundle.library} for {target_names}", directory, len(sources)),
            ):
                built = cpp_extension.load(
                    _EXTENSION,
                    [str(source) for source in sources],
                    extra_cflags=host_flags,
                    extra_cuda_cflags=gpu_flags,
                    extra_ldflags=["-pthread", "-Wl,--as-needed"],  # leaves out libtorch_python
                    build_directory=str(directory),
                    is_python_module=False,
                )
        except (RuntimeError, OSError) as error:
            log.write_text(str(error))
            first = re.search(r"^.*(?:error:|fatal|Killed|cannot find).*$", str(error), re.MULTILINE)
            cause = (first[0] if first else str(error)).strip()[:500]
            raise BuildError(f"building {bundle.library} failed: {cause}\nThe whole log is {log}") from None
        torch.ops.loaded_libraries.discard(os.path.realpath(str(built)))
        shutil.copyfile(str(built), destination)


def _write_sources(bundle: Bundle, directory: Path, *, with_kernels: bool) -> list[Path]:
    for name, text in bundle.files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")

    # A file for each dtype combination, so that they compile side by side.
    sources = []
    for op in bundle.ops if with_kernels else []:
        for variant in range(op.variants):
            sources.append(directory / f"{op.name}-{variant}.cu")
            sources[-1].write_text(f'#define OPFORGE_ONLY_VARIANT {variant}\n#include "{op.kernel}"\n')
    return [directory / f"{bundle.library}.cpp", *sources]


def _plain_temporary_directory() -> str:
    """cpp_extension and nvcc put paths into shell commands without quoting all of them."""
    usual = tempfile.gettempdir()
    return usual if re.fullmatch(r"[\w/.+-]+", usual, re.ASCII) else "/tmp"


@contextlib.contextmanager
def _compiler_environment() -> Iterator[None]:
    changes = {}
    if os.environ.get("TMPDIR", _plain_temporary_directory()) != _plain_temporary_directory():
        changes["TMPDIR"] = _plain_temporary_directory()
    if shutil.which("ninja") is None:  # a virtual environment that is not activated has it off the path
        import ninja

        changes["PATH"] = f"{os.environ.get('PATH', os.defpath)}{os.pathsep}{ninja.BIN_DIR}"
    originals = {name: os.environ.get(name, os.defpath) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        os.environ.update(originals)


@contextlib.contextmanager
def _progress(activity: str, directory: Path, total: int) -> Iterator[None]:
    if sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    start = time.monotonic()
    finished = threading.Event()

    def report() -> None:
        while not finished.wait(0.25):
            compiled = len(list(directory.glob("*.o")))
            sys.stderr.write(f"\ropforge: {activity}: {compiled}/{total} files, {time.monotonic() - start:.0f} s")
            sys.stderr.flush()
        sys.stderr.write("\r\x1b[K")
        sys.stderr.flush()

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield
    finally:
        finished.set()
        reporter.join()
