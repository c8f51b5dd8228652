"""Chooses GPU architectures from what the devices need and what the compiler can make."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ._errors import BuildError

_NAMED = {"Volta": "7.0", "Turing": "7.5", "Ampere": "8.0;8.6", "Ada": "8.9", "Hopper": "9.0", "Blackwell": "10.0;12.0"}


@dataclass(frozen=True, order=True)
class Target:
    number: int  # 90 for compute capability 9.0
    suffix: str = ""
    ptx: bool = False  # rather than machine code

    @property
    def code(self) -> str:
        return f"{'compute' if self.ptx else 'sm'}_{self.number}{self.suffix}"

    @property
    def flag(self) -> str:
        return f"-gencode=arch=compute_{self.number}{self.suffix},code={self.code}"

    def runs_on(self, device: int) -> bool:
        if self.suffix == "a":
            return device == self.number
        return self.number <= device and (self.ptx or self.number // 10 == device // 10)


def for_devices(devices: Iterable[int], supported: Sequence[int]) -> list[Target]:
    """Machine code where the compiler knows the device; for a newer device, PTX that its driver can finish."""
    targets = set()
    for device in devices:
        newest = max((number for number in supported if number <= device), default=None)
        if newest is None:
            raise _unsupported(f"this GPU has compute capability {dotted(device)}", supported)
        targets.add(_machine_code(newest) if newest // 10 == device // 10 else Target(newest, ptx=True))
    return sorted(targets)


def for_shipping(supported: Sequence[int]) -> list[Target]:
    """Every family from Turing on that the compiler knows, and PTX for those to come."""
    numbers = [number for number in (75, 80, 89, 90, 100, 120) if number in supported]
    return [*map(_machine_code, numbers), Target(numbers[-1], ptx=True)]


def from_environment() -> str:
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
    return "" if listed == "native" else listed


def from_option(text: str, supported: Sequence[int]) -> list[Target]:
    """--arch, else the environment's list, else none."""
    listed = text or from_environment()
    return from_list(listed, supported, "--arch" if text else "TORCH_CUDA_ARCH_LIST") if listed else []


def from_list(text: str, supported: Sequence[int] | None, source: str = "TORCH_CUDA_ARCH_LIST") -> list[Target]:
    targets = set()
    for entry in re.findall(r"[^;,\s]+", text) or [text]:
        name = entry.removesuffix("+PTX")
        for capability in _NAMED.get(name, name).split(";"):
            parts = re.fullmatch(r"(\d{1,2})\.(\d)([af]?)", capability)
            if parts is None:
                raise BuildError(f'{source} has \'{entry}\'; write it as in "8.0;8.9;9.0a" or "8.0+PTX"')
            number = int(parts[1] + parts[2])
            if supported is not None and number not in supported:
                raise _unsupported(f"{source} asks for {capability}", supported)
            targets.add(Target(number, parts[3]) if parts[3] else _machine_code(number))
            if entry != name:
                targets.add(Target(number, ptx=True))
    return sorted(targets)


def to_list(targets: Sequence[Target]) -> str:
    """The inverse of from_list."""
    with_ptx = {target.number for target in targets if target.ptx}
    machine = [target for target in targets if not target.ptx]
    return ";".join(f"{dotted(each.number)}{each.suffix}{'+PTX' * (each.number in with_ptx)}" for each in machine)


def find_mismatch(
    targets: Sequence[Target], device: int, toolkit: tuple[int, int], driver: tuple[int, int]
) -> str | None:
    """Says beforehand what a call would say, from opforge_runtime/core/mismatch.h."""
    ours, theirs = ("CUDA {}.{}".format(*release) for release in (toolkit, driver))
    remedy = f"build again with {dotted(device)} in TORCH_CUDA_ARCH_LIST or --arch"
    too_old = f"but the driver supports {theirs}; update the driver"
    usable = [target for target in targets if target.runs_on(device)]
    if driver[0] < toolkit[0]:
        return f"this build is from {ours}, {too_old}, or build again with CUDA {driver[0]}"
    if not usable:
        built = ", ".join(dotted(number) for number in sorted({target.number for target in targets}))
        return f"this build has no code for a GPU of compute capability {dotted(device)}, only for {built}; {remedy}"
    if driver < toolkit and all(target.ptx for target in usable):
        return f"for this GPU the build has only PTX from {ours}, {too_old}, or {remedy}"
    return None


def _machine_code(number: int) -> Target:
    # sm_90a runs on exactly the GPUs that sm_90 does, and only it has wgmma.
    return Target(number, "a" if number == 90 else "")


def dotted(number: int) -> str:
    return f"{number // 10}.{number % 10}"


def _unsupported(need: str, supported: Sequence[int]) -> BuildError:
    known = ", ".join(dotted(number) for number in sorted(supported))
    return BuildError(f"{need}, but nvcc builds only for {known}; point CUDA_HOME at a CUDA toolkit that supports it")
