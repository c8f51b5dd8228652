"""Times the ops of ops/ beside PyTorch over workloads.toml. Each ratio is the peer's time over ours."""

import argparse
import functools
import statistics
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import opforge
import tomllib
import torch
from cases import MAPS, PRODUCTS, ROW_OPS, Case, Map
from convolutions import CONVOLUTIONS, Layer, Pass
from opforge._bench import accepts
from opforge._reference.description import as_list, read_definitions
from opforge._timing import rotating_inputs, time_rivals
from opforge._verify import check_call
from overheads import measure_calls, measure_loading

OPS = Path(__file__).parent.parent / "ops"
WORKLOADS = tomllib.loads(Path(__file__).with_name("workloads.toml").read_text())


def checked_op(library: str, op: str, inputs: Mapping[str, Any]) -> Any:
    path = OPS / f"{library}.op"
    loaded = opforge.load(path)
    fault = check_call(loaded, read_definitions(path.read_bytes(), path.name), op, **inputs)
    if fault:
        sys.exit(f"{library}::{op} is wrong: {fault}")
    return getattr(loaded, op)


def time_product(case: Case, shape: list[int]) -> dict[str, float]:
    sets = rotating_inputs(functools.partial(case.make, *shape))
    torch.backends.cuda.matmul.allow_tf32 = case.tf32
    torch.compiler.reset()
    peer = torch.compile(case.peer, dynamic=False) if case.compiled else case.peer
    rivals = {"ours": checked_op(case.library, case.op, sets[0])}
    return time_rivals(rivals | {"peer": peer} if accepts(peer, sets[0]) else rivals, sets)


def time_convolution(case: Pass, group: str, shape: list[int]) -> dict[str, float]:
    layer = Layer(group == "depthwise", *shape)
    sets = rotating_inputs(layer.make_tensors, case.tensors)
    op = checked_op("conv", case.op, case.arguments(layer, sets[0]))
    torch.backends.cudnn.benchmark = True
    rivals: dict[str, Callable[..., object]] = {
        "ours": lambda **tensors: op(**case.arguments(layer, tensors)),
        "peer": functools.partial(case.peer, layer),
    }
    return time_rivals(rivals, sets)


def time_map(case: Map, shape: list[int]) -> dict[str, float]:
    sets = rotating_inputs(functools.partial(case.make, *shape))
    op = checked_op(case.library, case.op, sets[0])
    moved = sum(tensor.nbytes for tensor in (*as_list(op(**sets[0])), *sets[0].values()))
    source, destination = (torch.randn(moved // 8, device="cuda") for _ in range(2))
    # copy_ becomes a memcpy node in a graph, and neg a kernel; the faster stands for the memory's speed.
    copies = {"copy": lambda **_: destination.copy_(source), "neg": lambda **_: torch.neg(source, out=destination)}
    times = time_rivals({"ours": op, **copies}, sets)
    return {"ours": times["ours"], "peer": min(times["copy"], times["neg"])}


def report(title: str, shapes: list[list[int]], measure: Callable[[list[int]], dict[str, float]]) -> None:
    print(title)
    ratios = []
    for shape in shapes:
        times = measure(shape)
        peer = "refused"
        if "peer" in times:
            ratios.append(times["peer"] / times["ours"])
            peer = f"{times['peer']:8.1f} us {ratios[-1]:5.2f}"
        print(f"  {'x'.join(map(str, shape)):26} {times['ours']:8.1f} us  peer {peer}", flush=True)
    if ratios:
        print(f"  geometric mean of {len(ratios)}: {statistics.geometric_mean(ratios):.3f}")


def main() -> None:
    names = (
        [case.name for case in PRODUCTS] + [case.name for case in CONVOLUTIONS] + ["elementwise", "rows", "overheads"]
    )
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    chosen = parser.parse_args().only
    if not torch.cuda.is_available():
        sys.exit("the benchmarks need a GPU")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")

    if "overheads" in chosen:
        for name, value in (measure_loading(OPS / "mylib.op") | measure_calls(OPS / "mylib.op")).items():
            print(f"{name}: {value:.2f}", flush=True)
    for case in (case for case in PRODUCTS if case.name in chosen):
        for group in case.groups:
            title = f"{case.name}, {group}, beside {case.peer_name}"
            report(title, WORKLOADS[case.suite][group], functools.partial(time_product, case))
    for one in (one for one in CONVOLUTIONS if one.name in chosen):
        for group in one.groups:
            title = f"{one.name}, {group}, beside cuDNN in float16"
            report(title, WORKLOADS["conv2d"][group], functools.partial(time_convolution, one, group))
    for each in (*(MAPS if "elementwise" in chosen else ()), *(ROW_OPS if "rows" in chosen else ())):
        report(f"{each.name}, beside a copy", WORKLOADS["elementwise"]["large"], functools.partial(time_map, each))


if __name__ == "__main__":
    main()
