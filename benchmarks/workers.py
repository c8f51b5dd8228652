"""Processes that compile the peers side by side, and then have the GPU in turn to time them."""

import contextlib
import functools
import multiprocessing
import os
import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import torch
from contests import Table, Timing, tables

Place = tuple[int, int]  # of a table, and of a shape in it

_tables: list[Table] = []
_timings: dict[Place, Timing] = {}


@contextlib.contextmanager
def prepared(chosen: list[str], *, quick: bool, jobs: int) -> Iterator[list[tuple[Table, list[Timing]]]]:
    """Each table, with a timing for each of its shapes."""
    numbered = list(enumerate(tables(chosen, quick=quick)))
    places = [(number, index) for number, table in numbered for index in range(len(table.shapes))]
    idle: queue.SimpleQueue[ProcessPoolExecutor] = queue.SimpleQueue()

    def prepare(place: Place) -> Timing:
        worker = idle.get()
        try:
            worker.submit(_prepare, place).result()
        finally:
            idle.put(worker)
        return functools.partial(_time_in, worker, place)

    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(max((os.cpu_count() or 1) // jobs, 1)))
    start = functools.partial(_start, chosen, quick=quick)
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        for _ in range(jobs):
            idle.put(stack.enter_context(ProcessPoolExecutor(1, context, start)))
        with ThreadPoolExecutor(jobs) as threads:
            timings = dict(zip(places, threads.map(prepare, places), strict=True))  # a failure cancels the rest
        yield [(table, [timings[number, index] for index in range(len(table.shapes))]) for number, table in numbered]


def _time_in(worker: ProcessPoolExecutor, place: Place) -> dict[str, float]:
    return worker.submit(_time, place).result()


def _start(chosen: Sequence[str], *, quick: bool) -> None:
    _tables.extend(tables(list(chosen), quick=quick))


def _prepare(place: Place) -> None:
    table = _tables[place[0]]
    _timings[place] = table.prepare(table.shapes[place[1]])
    torch.cuda.empty_cache()


def _time(place: Place) -> dict[str, float]:
    times = _timings.pop(place)()
    torch.cuda.empty_cache()
    return times
