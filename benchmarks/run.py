"""Times the ops of ops/ beside PyTorch over workloads.toml. Each ratio is the fastest peer's time over ours."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
from chart import draw
from contests import NAMES, OPS, Table, Timing
from overheads import measure_calls, measure_loading
from results import Result, read_results, summarise, write_results
from workers import prepared


def run_table(table: Table, timings: Sequence[Timing]) -> list[Result]:
    print(f"{table.case}, {table.group}, beside {table.peer_name}")
    results = []
    for shape, timing in zip(table.shapes, timings, strict=True):
        times = timing()
        results.append(Result(table.case, table.group, shape, times.pop("ours"), times))
        print(results[-1], flush=True)
    print(summarise(results))
    return results


def parse_options() -> argparse.Namespace:
    names = [*NAMES, "overheads"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--quick", action="store_true", help="compile a peer only where the compiler is the one to beat"
    )
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="compile the peers in N processes")
    parser.add_argument("--json", type=Path, metavar="FILE", help="add each shape's times to earlier runs'")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the results as an SVG")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    return options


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
    print("Preparing the peers, which can take many minutes", flush=True)
    with prepared(options.only, quick=options.quick, jobs=options.jobs) as contests:
        for table, timings in contests:
            results = [each for each in results if (each.case, each.group) != (table.case, table.group)]
            results += run_table(table, timings)
            if options.json:  # after each table, since a run is long
                write_results(options.json, machine, results)
            if options.chart:
                options.chart.write_text(draw(results, machine))


if __name__ == "__main__":
    main()
