"""One shape's times, and how they are printed and kept."""

import dataclasses
import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Result:
    case: str
    group: str
    shape: list[int]
    ours: float
    peers: dict[str, float]  # those that accept the shape

    @property
    def ratio(self) -> float | None:
        return min(self.peers.values()) / self.ours if self.peers else None

    def __str__(self) -> str:
        peers = "  ".join(f"{name} {time:.1f}" for name, time in self.peers.items()) or "PyTorch refuses it"
        ratio = f"{self.ratio:5.2f}" if self.ratio else ""
        return f"  {'x'.join(map(str, self.shape)):26} {self.ours:8.1f} us  {ratio}  {peers}"


def read_results(path: Path, machine: str) -> list[Result]:
    """Of earlier runs, which must be from the same kind of machine."""
    if not path.exists():
        return []
    content = json.loads(path.read_text())
    if not isinstance(content, dict) or set(content) != {"machine", "results"}:
        raise SystemExit(f"{path} holds no results of this benchmark; name another file")
    if content["machine"] != machine:
        raise SystemExit(f"{path} is from {content['machine']}, and this is {machine}; name another file")
    return [Result(**each) for each in content["results"]]


def write_results(path: Path, machine: str, results: Sequence[Result]) -> None:
    path.write_text(json.dumps({"machine": machine, "results": list(map(dataclasses.asdict, results))}))


def summarise(results: Sequence[Result]) -> str:
    ratios = [each.ratio for each in results if each.ratio]
    if not ratios:
        return "  no peer"
    return f"  geometric mean of {len(ratios)}: {statistics.geometric_mean(ratios):.3f}; worst {min(ratios):.2f}"
