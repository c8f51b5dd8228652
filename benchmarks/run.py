"""Times the ops of ops/ beside PyTorch over workloads.toml. Each ratio is the fastest peer's time over ours."""

import argparse
import dataclasses
import functools
import math
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import opforge
import tomllib
import torch
from cases import MAPS, PRODUCTS, ROW_OPS, Case, Map
from chart import draw
from convolutions import CONVOLUTIONS, Layer, Pass
from opforge._bench import accepts, set_up_peers
from opforge._reference.description import as_list, read_definitions
from opforge._timing import Inputs, rotating_inputs, time_rivals
from opforge._verify import check_call
from overheads import measure_calls, measure_loading
from results import Result, read_results, summarise, write_results

OPS = Path(__file__).parent.parent / "ops"
WORKLOADS = tomllib.loads(Path(__file__).with_name("workloads.toml").read_text())


def random_shapes(count: int) -> list[list[int]]:
    """Products that no rule was fitted on. Each size is spread evenly in its logarithm."""
    generator = random.Random(0)

    def between(least: int, most: int) -> int:
        return round(least * math.pow(most / least, generator.random()))

    return [[between(1, 12000), 64 * between(4, 256), 64 * between(4, 256)] for _ in range(count)]


def checked_op(library: str, op: str, inputs: Mapping[str, Any]) -> Any:
    path = OPS / f"{library}.op"
    loaded = opforge.load(path)
    fault = check_call(loaded, read_definitions(path.read_bytes(), path.name), op, **inputs)
    if fault:
        sys.exit(f"{library}::{op} is wrong: {fault}")
    return getattr(loaded, op)


def peers_of(eager: Callable[..., object], inputs: Inputs, *, compiles: bool) -> dict[str, Callable[..., object]]:
    if not accepts(eager, inputs):
        return {}
    if not compiles:
        return {"eager": eager}
    torch.compiler.reset()
    compiled = torch.compile(eager, dynamic=False, mode="max-autotune-no-cudagraphs")
    return {"eager": eager} | ({"compiled": compiled} if accepts(compiled, inputs) else {})


def time_product(case: Case, shape: list[int], *, compiles: bool) -> dict[str, float]:
    sets = rotating_inputs(functools.partial(case.make, *shape))
    set_up_peers(tf32=case.tf32)
    op = checked_op(case.library, case.op, sets[0])
    return time_rivals({"ours": op, **peers_of(case.peer, sets[0], compiles=compiles)}, sets)


def time_convolution(case: Pass, group: str, shape: list[int], *, compiles: bool) -> dict[str, float]:
    layer = Layer(group == "depthwise", *shape)
    sets = rotating_inputs(layer.make_tensors, case.tensors)
    op = checked_op("conv", case.op, case.arguments(layer, sets[0]))
    set_up_peers(tf32=False)
    peers = peers_of(functools.partial(case.peer, layer), sets[0], compiles=compiles)
    return time_rivals({"ours": lambda **tensors: op(**case.arguments(layer, tensors)), **peers}, sets)


def time_map(case: Map, shape: list[int]) -> dict[str, float]:
    sets = rotating_inputs(functools.partial(case.make, *shape))
    op = checked_op(case.library, case.op, sets[0])
    moved = sum(tensor.nbytes for tensor in (*as_list(op(**sets[0])), *sets[0].values()))
    source, destination = (torch.randn(moved // 8, device="cuda") for _ in range(2))
    # copy_ becomes a memcpy node in a graph, and neg a kernel; the faster stands for the memory's speed.
    copies = {"copy": lambda **_: destination.copy_(source), "neg": lambda **_: torch.neg(source, out=destination)}
    return time_rivals({"ours": op, **copies}, sets)


@dataclasses.dataclass(frozen=True)
class Table:
    case: str
    group: str
    peer_name: str
    shapes: list[list[int]]
    measure: Callable[[list[int]], dict[str, float]]


def tables(chosen: list[str], *, quick: bool) -> Iterator[Table]:
    for case in (case for case in PRODUCTS if case.name in chosen):
        for group in case.groups:
            measure = functools.partial(time_product, case, compiles=not quick or group in case.compiled_groups)
            yield Table(case.name, group, case.peer_name, WORKLOADS[case.suite][group], measure)
    if "random" in chosen:
        plain = PRODUCTS[0]
        measure = functools.partial(time_product, plain, compiles=False)
        yield Table(plain.name, "random", plain.peer_name, random_shapes(150), measure)
    for one in (one for one in CONVOLUTIONS if one.name in chosen):
        for group in one.groups:
            measure = functools.partial(time_convolution, one, group, compiles=not quick)
            yield Table(one.name, group, "cuDNN in float16", WORKLOADS["conv2d"][group], measure)
    for each in (*(MAPS if "elementwise" in chosen else ()), *(ROW_OPS if "rows" in chosen else ())):
        yield Table(each.name, "large", "a copy", WORKLOADS["elementwise"]["large"], functools.partial(time_map, each))


def run_table(table: Table) -> list[Result]:
    print(f"{table.case}, {table.group}, beside {table.peer_name}")
    results = []
    for shape in table.shapes:
        times = table.measure(shape)
        results.append(Result(table.case, table.group, shape, times.pop("ours"), times))
        print(results[-1], flush=True)
    print(summarise(results))
    return results


def parse_options() -> argparse.Namespace:
    names = [case.name for case in (*PRODUCTS, *CONVOLUTIONS)] + ["random", "elementwise", "rows", "overheads"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--quick", action="store_true", help="compile no peer that is one library call")
    parser.add_argument("--json", type=Path, metavar="FILE", help="add each shape's times to earlier runs'")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the results as an SVG")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    if not torch.cuda.is_available():
        sys.exit("the benchmarks need a GPU")
    machine = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    print(machine)

    if "overheads" in options.only:
        for name, value in (measure_loading(OPS / "mylib.op") | measure_calls(OPS / "mylib.op")).items():
            print(f"{name}: {value:.2f}", flush=True)
    results = read_results(options.json, machine) if options.json else []
    for table in tables(options.only, quick=options.quick):
        results = [each for each in results if (each.case, each.group) != (table.case, table.group)] + run_table(table)
        if options.json:  # after each table, since a run is long
            write_results(options.json, machine, results)
        if options.chart:
            options.chart.write_text(draw(results, machine))


if __name__ == "__main__":
    main()
