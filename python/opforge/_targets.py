"""Chooses GPU architectures from what the devices need and what the compiler can make."""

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


def for_devices(devices: Iterable[int], supported: Sequence[int]) -> list[Target]:
    """Machine code where the compiler knows the device; for a newer device, PTX that its driver can finish."""
    targets = set()
    for device in devices:
        newest = max((number for number in supported if number <= device), default=None)
        if newest is None:
            raise _unsupported(f"this GPU has compute capability {_dotted(device)}", supported)
        targets.add(_machine_code(newest) if newest // 10 == device // 10 else Target(newest, ptx=True))
    return sorted(targets)


def from_list(text: str, supported: Sequence[int]) -> list[Target]:
    """Reads TORCH_CUDA_ARCH_LIST."""
    targets = set()
    for entry in re.findall(r"[^;,\s]+", text):
        name = entry.removesuffix("+PTX")
        for capability in _NAMED.get(name, name).split(";"):
            parts = re.fullmatch(r"(\d{1,2})\.(\d)([af]?)", capability)
            if parts is None:
                raise BuildError(f'TORCH_CUDA_ARCH_LIST has \'{entry}\'; write it as in "8.0;8.9;9.0a" or "8.0+PTX"')
            number = int(parts[1] + parts[2])
            if number not in supported:
                raise _unsupported(f"TORCH_CUDA_ARCH_LIST asks for {capability}", supported)
            targets.add(Target(number, parts[3]) if parts[3] else _machine_code(number))
            if entry != name:
                targets.add(Target(number, ptx=True))
    return sorted(targets)


def _machine_code(number: int) -> Target:
    # sm_90a runs on exactly the GPUs that sm_90 does, and only it has wgmma.
    return Target(number, "a" if number == 90 else "")


def _dotted(number: int) -> str:
    return f"{number // 10}.{number % 10}"


def _unsupported(need: str, supported: Sequence[int]) -> BuildError:
    known = ", ".join(_dotted(number) for number in sorted(supported))
    return BuildError(f"{need}, but nvcc builds only for {known}; point CUDA_HOME at a CUDA toolkit that supports it")
