"""A call that comes again repeats its launches. Whatever differs from the last time must still count."""

import ctypes
import functools

import pytest
import torch
from opforge._generator import Description
from opforge._loader import load_description, native_library
from opforge._reference.awkward import awkward_calls
from support import DEFINITIONS, Libraries, check_replay, kernels_run_by
from torch import bfloat16, float16, int8, int32
from torch.nn import functional

TIMES = 4  # the third is the first to be replayed

# One launch; a repack, in workspace; a split K, in workspace.
SHAPES = [(128, 136, 64), (300, 264, 1031), (40, 72, 9000)]

LOOKALIKES = b"""
T = float16 | bfloat16

def plus(x: T[N], by: float) -> float32:
    return x + by

def minus(x: T[N], by: float) -> float32:
    return x - by

def padded(x: float64[N, C, L], w: float64[K, C, S], fill: float) -> float64:
    return conv1d(pad(x, (1, 1), value=fill), w)
"""


@pytest.fixture(scope="module")
def lookalikes():
    return load_description(Description("lookalikes", "lookalikes.op", LOOKALIKES), "stable")


def run_cases(cases, changing):
    """Runs each (call, reference) several times in a row."""
    for call, reference in cases:
        for _ in range(TIMES):
            changing.copy_(torch.randint(-2, 3, changing.shape).to(changing.dtype))
            result = call()
            assert torch.equal(result.cpu().double(), reference().double())
            result.fill_(77)
            del result


def on_cpu(tensor):
    return tensor.cpu().contiguous().double()


@pytest.mark.gpu
@pytest.mark.parametrize("library", DEFINITIONS)
def test_every_op_follows_its_tensors_to_new_addresses(library):
    ops = getattr(Libraries("stable", "cuda"), library)
    count_replays = ctypes.CFUNCTYPE(ctypes.c_int64)(("opforge_count_replays", native_library(library)))
    for definition in DEFINITIONS[library]:
        replayed = []
        for arguments in awkward_calls(definition, next(iter(definition.variants())), "cuda"):
            before = count_replays()
            check_replay(getattr(ops, definition.name), **arguments)
            replayed.append(count_replays() > before)
        if definition.written is None and not definition.lists():
            # A call with several workspaces is planned each time, as are most transposed convolutions with a stride.
            least_share = 0.25 if definition.convolves else 0.5
            assert sum(replayed) > least_share * len(replayed), f"{definition.name} is seldom replayed: {replayed}"


def test_one_tensor_as_two_operands_is_two_addresses(on):
    a, b, c = (on.whole(int8, 128, 128) for _ in range(3))
    pairs = [(a, a), (b, b), (b, c), (c, a)]
    results = [on.mylib.gemm(left, right.T) for left, right in pairs]
    for result, (left, right) in zip(results, pairs, strict=True):
        assert torch.equal(on_cpu(result), on_cpu(left) @ on_cpu(right).T)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_new_contents_scalars_and_views_count(on, shape):
    m, n, k = shape
    a, b, c = on.whole(int8, m + 1, k), on.whole(int8, n, k).T, on.whole(int32, m, n)

    def case(view, addend, alpha):
        return (
            functools.partial(on.mylib.gemm, view(a), b, addend, alpha),
            lambda: alpha * view(on_cpu(a)) @ on_cpu(b) + (0 if addend is None else on_cpu(addend)),
        )

    upper, lower, first = (lambda x: x[:m]), (lambda x: x[1:]), (lambda x: x[:1].expand(m, k))
    run_cases([case(upper, c, 1), case(upper, c, 2), case(upper, None, 2), case(lower, c, 2), case(first, c, 2)], a)


def test_the_same_memory_as_another_dtype_or_for_another_op(lookalikes, device):
    x = torch.zeros(64, dtype=bfloat16, device=device)

    def case(op, dtype, sign):
        return functools.partial(op, x.view(dtype), 0.5), lambda: on_cpu(x.view(dtype)) + sign * 0.5

    plus, minus = lookalikes.plus, lookalikes.minus
    run_cases([case(plus, bfloat16, 1), case(minus, bfloat16, -1), case(minus, float16, -1)], x)


def test_a_pad_value_counts(lookalikes, device):
    x, w = (torch.ones(shape, dtype=torch.float64, device=device) for shape in ((2, 5, 9), (7, 5, 3)))

    def case(fill):
        return (
            functools.partial(lookalikes.padded, x, w, fill),
            lambda: functional.conv1d(functional.pad(x.cpu(), (1, 1), value=fill), w.cpu()),
        )

    run_cases([case(0.5), case(3.0)], x)


@pytest.mark.parametrize("shape", SHAPES[1:], ids=str)
def test_memory_that_was_workspace_is_left_alone(on_gpu, shape):
    m, n, k = shape
    a, b = on_gpu.whole(int8, m, k), on_gpu.whole(int8, n, k).T
    cases = [(functools.partial(on_gpu.mylib.gemm, a, b), lambda: on_cpu(a) @ on_cpu(b))]
    run_cases(cases, a)
    result = on_gpu.mylib.gemm(a, b)
    squatters = [torch.full((2**shift,), 7, dtype=int8, device="cuda") for shift in range(21, 8, -1) for _ in range(8)]
    del result
    run_cases(cases, a)
    assert all((each == 7).all() for each in squatters)


def test_forcing_a_family_counts(on_gpu, monkeypatch, mma_sync):
    a = on_gpu.random(bfloat16, 512, 512)
    for forced in ("", "simt", ""):
        monkeypatch.setenv("OPFORGE_KERNELS", forced)
        names = kernels_run_by(lambda: [on_gpu.mylib.gemm(a, a).shape for _ in range(TIMES)])
        assert len(names) >= TIMES
        assert sum("simt::" in name for name in names) == (TIMES if forced else 0)


def test_a_graph_captures_calls_that_recur(on_gpu):
    a, b = on_gpu.whole(int8, 300, 1031), on_gpu.whole(int8, 1031, 264)
    total = torch.zeros_like(on_gpu.mylib.gemm(a, b))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for times in range(1, TIMES + 1):
            total.add_(on_gpu.mylib.gemm(a.neg_(), b), alpha=times)
    graph.replay()
    assert torch.equal(on_cpu(total), (-1 + 2 - 3 + 4) * on_cpu(a) @ on_cpu(b))
