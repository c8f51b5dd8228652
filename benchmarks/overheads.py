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
    gemm = opforge.load(description).gemm
    a, b = (torch.randn(128, 128, dtype=torch.bfloat16, device="cuda") for _ in range(2))

    def microseconds(function: Callable[..., object], calls: int = 500) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            function(a, b)
        return (time.perf_counter() - start) / calls * 1e6

    results = {}
    for mode, context in (("", torch.enable_grad), (" in inference mode", torch.inference_mode)):
        with context():
            turns = [(microseconds(gemm), microseconds(torch.mm)) for _ in range(21)]
        results[f"mylib.gemm{mode}, us"] = statistics.median(ours for ours, _ in turns)
        results[f"torch.mm{mode}, us"] = statistics.median(theirs for _, theirs in turns)
    return results
