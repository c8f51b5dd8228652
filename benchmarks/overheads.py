"""What an op costs besides its kernels: building, loading, and the host's time for a call."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import opforge
import torch

_TURNS, _CALLS = 21, 500
_LOAD = """
import json, resource, sys, time
import torch, opforge
torch.zeros(1, device="cuda")
start = time.perf_counter()
opforge.load(sys.argv[1])
print(json.dumps([time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20]))
"""


def measure_loading(description: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"OPFORGE_CACHE_DIR": cache}
        command = [sys.executable, "-c", _LOAD, str(description)]
        cold, cached = (json.loads(subprocess.check_output(command, env=environment)) for _ in range(2))
    return {"cold build, s": cold[0], "largest child process, GiB": cold[1], "cached load, s": cached[0]}


def measure_calls(description: Path) -> dict[str, float]:
    """The product is small enough that the GPU keeps up, so the loop's time is the host's."""
    rivals = {"mylib.gemm": opforge.load(description).gemm, "torch.mm": torch.mm}
    tall, b = (torch.randn(rows, 128, dtype=torch.bfloat16, device="cuda") for rows in (_TURNS * _CALLS + 128, 128))
    rows = [range(turn * _CALLS, (turn + 1) * _CALLS) for turn in range(_TURNS)]
    loops = {
        "the same tensors": [[tall[:128]] * _CALLS] * _TURNS,
        "new addresses": [[tall[row : row + 128] for row in turn] for turn in rows],
        "new shapes": [[tall[: row + 128] for row in turn] for turn in rows],  # none recurs soon enough to be replayed
    }

    def microseconds(function: Callable[..., object], operands: list[torch.Tensor]) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for a in operands:
            function(a, b)
        return (time.perf_counter() - start) / len(operands) * 1e6

    results = {}
    for loop, turns in loops.items():
        for mode, context in (("", torch.enable_grad), (" in inference mode", torch.inference_mode)):
            with context():
                times = [{name: microseconds(rival, operands) for name, rival in rivals.items()} for operands in turns]
            for name in rivals:
                results[f"{name} on {loop}{mode}, us"] = statistics.median(turn[name] for turn in times)
    return results
