"""Sets an op of ops/ against its peers at each shape of workloads.toml."""

import dataclasses
import functools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import opforge
import tomllib
import torch
from cases import MAPS, PRODUCTS, RANDOM_PRODUCTS, ROW_OPS, Case, Map
from convolutions import CONVOLUTIONS, Layer, Pass
from opforge._bench import accepts, set_up_peers
from opforge._reference.description import as_list, read_definitions
from opforge._timing import Inputs, rotating_inputs, time_rivals
from opforge._verify import check_call

OPS = Path(__file__).parent.parent / "ops"
WORKLOADS = tomllib.loads(Path(__file__).with_name("workloads.toml").read_text())
NAMES = [case.name for case in (*PRODUCTS, *CONVOLUTIONS)] + [*RANDOM_PRODUCTS, "elementwise", "rows"]

Rivals = dict[str, Callable[..., object]]
Timing = Callable[[], dict[str, float]]  # needs the GPU to itself


@dataclasses.dataclass(frozen=True)
class Table:
    case: str
    group: str
    peer_name: str
    shapes: list[list[int]]
    prepare: Callable[[list[int]], Timing]  # compiles a shape's peers


def random_shapes(count: int, sizes: Sequence[range]) -> list[list[int]]:
    """Products that no rule was fitted on. Each size is spread evenly in its logarithm."""
    generator = random.Random(0)

    def one_of(values: range) -> int:
        return values.step * round(values[0] / values.step * math.pow(values[-1] / values[0], generator.random()))

    return [[one_of(values) for values in sizes] for _ in range(count)]


@functools.cache
def load(library: str) -> Any:
    return opforge.load(OPS / f"{library}.op")


def checked_op(library: str, op: str, inputs: Mapping[str, Any]) -> Any:
    path = OPS / f"{library}.op"
    fault = check_call(load(library), read_definitions(path.read_bytes(), path.name), op, **inputs)
    if fault:
        raise SystemExit(f"{library}::{op} is wrong: {fault}")
    return getattr(load(library), op)


def peers_of(eager: Callable[..., object], inputs: Inputs, *, compiles: bool) -> Rivals:
    if not accepts(eager, inputs):
        return {}
    if not compiles:
        return {"eager": eager}
    # A function keeps its code for every shape. Past these limits it would run eagerly.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000
    compiled = torch.compile(eager, dynamic=False, mode="max-autotune-no-cudagraphs")
    return {"eager": eager} | ({"compiled": compiled} if accepts(compiled, inputs) else {})


def prepare_product(case: Case, shape: list[int], *, compiles: bool) -> Timing:
    load(case.library)
    set_up_peers(tf32=case.tf32)
    peers = peers_of(case.peer, case.make(*shape), compiles=compiles)

    def timing() -> dict[str, float]:
        sets = rotating_inputs(functools.partial(case.make, *shape))
        op = checked_op(case.library, case.op, sets[0])
        set_up_peers(tf32=case.tf32)
        return time_rivals({"ours": op, **peers}, sets)

    return timing


def prepare_convolution(case: Pass, shape: list[int], *, compiles: bool) -> Timing:
    layer = Layer(*shape)
    load("conv")
    set_up_peers(tf32=False)
    # Float16 ignores this, but PyTorch keeps cuDNN's choices under it. So it searches again once the GPU is quiet.
    torch.backends.cudnn.allow_tf32 = True
    peers = peers_of(functools.partial(case.peer, layer), layer.make_tensors(), compiles=compiles)

    def timing() -> dict[str, float]:
        sets = rotating_inputs(layer.make_tensors, case.tensors)
        op = checked_op("conv", case.op, case.arguments(layer, sets[0]))
        set_up_peers(tf32=False)
        return time_rivals({"ours": lambda **tensors: op(**case.arguments(layer, tensors)), **peers}, sets)

    return timing


def prepare_map(case: Map, shape: list[int]) -> Timing:
    load(case.library)

    def timing() -> dict[str, float]:
        sets = rotating_inputs(functools.partial(case.make, *shape))
        op = checked_op(case.library, case.op, sets[0])
        moved = sum(tensor.nbytes for tensor in (*as_list(op(**sets[0])), *sets[0].values()))
        source, target = (torch.randn(moved // 8, device="cuda") for _ in range(2))
        # copy_ becomes a memcpy node in a graph, and neg a kernel; the faster stands for the memory's speed.
        copies = {"copy": lambda **_: target.copy_(source), "neg": lambda **_: torch.neg(source, out=target)}
        return time_rivals({"ours": op, **copies}, sets)

    return timing


def tables(chosen: list[str], *, quick: bool) -> Iterator[Table]:
    for case in (case for case in PRODUCTS if case.name in chosen):
        for group in case.groups:
            prepare = functools.partial(prepare_product, case, compiles=not quick or group in case.compiled_groups)
            yield Table(case.name, group, case.peer_name, WORKLOADS[case.suite][group], prepare)
    for one in (one for one in CONVOLUTIONS if one.name in chosen):
        for group in one.workloads:
            prepare = functools.partial(prepare_convolution, one, compiles=not quick)
            yield Table(one.name, group, "cuDNN in float16", WORKLOADS["conv2d"][group], prepare)
    for name, (case, count, sizes) in RANDOM_PRODUCTS.items():
        if name in chosen:
            prepare = functools.partial(prepare_product, case, compiles=False)
            yield Table(case.name, "random", case.peer_name, random_shapes(count, sizes), prepare)
    for each in (*(MAPS if "elementwise" in chosen else ()), *(ROW_OPS if "rows" in chosen else ())):
        prepare = functools.partial(prepare_map, each)
        yield Table(each.name, "large", "a copy", WORKLOADS["elementwise"]["large"], prepare)
