"""Makes a bundle's shared library, compiling only what the cache lacks."""

import dataclasses
import hashlib
from dataclasses import dataclass
from pathlib import Path

from . import _cache, _jobs
from ._capacity import GIB, job_limit
from ._generator import Bundle, Unit
from ._progress import show_progress
from ._toolchain import Command, Toolchain
from ._workshop import workshop

# Nothing else is visible, so two libraries in a process share no symbol.
_EXPORTS = "{ global: opforge_attach*; opforge_count_replays; local: *; };\n"


@dataclass(frozen=True)
class Built:
    path: Path
    content: bytes


@dataclass(frozen=True)
class _Step:
    unit: Unit
    command: Command
    cached: Path


def built_library(bundle: Bundle, toolchain: Toolchain, *, for_wheel: bool = False) -> Built:
    """A wheel's library defines its ops when it is loaded; the others wait for `opforge.load` to attach them."""
    runtime_parts = {is_kernel: _hash_runtime(bundle, is_kernel) for is_kernel in (False, True)}
    units = [unit for unit in bundle.units if toolchain.toolkit or not unit.is_kernel]
    steps = [_plan_step(bundle, unit, toolchain, runtime_parts[unit.is_kernel], for_wheel) for unit in units]
    # It takes seconds, which only calls that launch a kernel earn back. A wheel must hold to the stable ABI.
    if bundle.shortcuts and toolchain.toolkit and not for_wheel:
        steps.append(_plan_shortcuts(bundle, bundle.shortcuts, toolchain))
    link = toolchain.link()
    # LibTorch's C++ API counts on sharing the statics of its inline functions.
    link.flags.extend(["-Wl,--version-script=exports.map"] if bundle.binding == "stable" else [])
    link.flags.extend(["-s"] if for_wheel else [])
    path = _cache.place_of(bundle.library, ".so", [step.cached.name for step in steps], link.identity())

    content = _cache.read(path)
    if content is None:
        limit = _cache.size_limit()
        waiting = f"opforge: waiting for another process to build {bundle.library}"
        with _cache.locked(path, on_wait=lambda: show_progress(waiting)):
            show_progress("")
            content = _cache.read(path)
            if content is None:
                try:
                    content = _build(bundle, toolchain, steps, link)
                    _cache.write(path, content)
                finally:
                    _cache.trim(limit, keep=path)
    return Built(path, content)


def _hash_runtime(bundle: Bundle, for_kernels: bool) -> str:
    """Kernels see nothing of PyTorch, so both bindings share them."""
    unseen = "opforge_runtime/torch/" if for_kernels else "opforge_runtime/cuda/"
    paths = sorted(path for path in bundle.files if path.startswith("opforge_runtime/") and not path.startswith(unseen))
    return hashlib.sha256("\0".join(path + bundle.files[path] for path in paths).encode()).hexdigest()


def _plan_step(bundle: Bundle, unit: Unit, toolchain: Toolchain, runtime_hash: str, for_wheel: bool) -> _Step:
    command = toolchain.compile_kernels() if unit.is_kernel else toolchain.compile_host()
    swappable = ["-DOPFORGE_SWAPPABLE"] if unit.source == f"{bundle.library}.cpp" and not for_wheel else []
    command = dataclasses.replace(command, flags=[*command.flags, *unit.flags, *swappable])
    texts = [bundle.files[path] for path in (unit.source, *unit.headers)]
    return _Step(unit, command, _cache.place_of(bundle.library, ".o", texts, runtime_hash, command.identity()))


def _plan_shortcuts(bundle: Bundle, unit: Unit, toolchain: Toolchain) -> _Step:
    command = toolchain.compile_host()
    return _Step(unit, command, _cache.place_of("opforge", ".o", bundle.files[unit.source], command.identity()))


def _build(bundle: Bundle, toolchain: Toolchain, steps: list[_Step], link: Command) -> bytes:
    with workshop(bundle.files | {"exports.map": _EXPORTS}) as directory:
        missing = []
        for step in steps:
            if (content := _cache.read(step.cached)) is None:
                missing.append(step)
            else:
                (directory / step.cached.name).write_bytes(content)

        def job_for(step: _Step) -> _jobs.Job:
            output = directory / step.cached.name
            source, is_kernel = step.unit.source, step.unit.is_kernel
            # Cores that no file takes go to a kernel's several architectures.
            threads = min(len(toolchain.targets), job_limit() // len(missing)) if is_kernel else 1
            return _jobs.Job(
                step.command.line(source, "-o", output.name, *([f"--threads={threads}"] if threads > 1 else [])),
                memory=2 * GIB if bundle.binding == "libtorch" and not is_kernel else GIB,
                on_success=lambda _: _cache.write(step.cached, output.read_bytes()),
            )

        # The longest start first.
        missing.sort(key=lambda step: step.unit.is_kernel == (bundle.binding == "libtorch"))
        targets = ", ".join(target.code for target in toolchain.targets) or "the CPU"
        jobs = [job_for(step) for step in missing]
        jobs += [_jobs.Job(toolchain.make_empty_library(name)) for name in toolchain.large_libraries()]
        _jobs.run_jobs(jobs, directory, bundle.library, f"building {bundle.library} for {targets}")
        linking = _jobs.Job(link.line(*(step.cached.name for step in steps), "-o", "library.so"))
        _jobs.run_jobs([linking], directory, bundle.library, f"linking {bundle.library}")
        return (directory / "library.so").read_bytes()
