"""A call that comes again repeats its launches. Whatever differs from the last time must still count."""

import functools

import pytest
import torch
from support import kernels_run_by
from torch import bfloat16, float32, int8

TIMES = 4  # the third is the first to be replayed

# One launch; a repack, in workspace; a split K, in workspace.
SHAPES = [(128, 136, 64), (300, 264, 1031), (40, 72, 9000)]


def assert_always(call, expected):
    for _ in range(TIMES):
        assert torch.equal(call().cpu().double(), expected.cpu().double())


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_new_contents_scalars_and_views_count(on_gpu, shape):
    m, n, k = shape
    a, b, c = on_gpu.whole(int8, m + 1, k), on_gpu.whole(int8, n, k).T, on_gpu.whole(torch.int32, m, n)
    for rows, alpha, addend in [
        (a[:m], 1, c),
        (a[:m], 2, c),
        (a[:m], 2, None),
        (a[1:], 2, c),
        (a[:1].expand(m, k), 2, c),
    ]:
        for _ in range(2):
            a.copy_(on_gpu.whole(int8, *a.shape))
            expected = alpha * rows.double() @ b.double() + (0 if addend is None else addend)
            assert_always(functools.partial(on_gpu.mylib.gemm, rows, b, addend, alpha), expected)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_memory_that_was_workspace_is_left_alone(on_gpu, shape):
    m, n, k = shape
    a, b = on_gpu.whole(bfloat16, m, k), on_gpu.whole(bfloat16, n, k).T
    expected = a.double() @ b.double()
    assert_always(lambda: on_gpu.products.wide(a, b), expected)
    result = on_gpu.products.wide(a, b)
    squatters = [torch.full((2**shift,), 7, dtype=int8, device="cuda") for shift in range(9, 22) for _ in range(8)]
    del result
    assert_always(lambda: on_gpu.products.wide(a, b), expected)
    assert all((each == 7).all() for each in squatters)


def test_the_same_memory_as_another_dtype_or_op(on_gpu):
    x = on_gpu.random(bfloat16, 64, 64) / 8
    for same in (x, x.view(torch.float16)):
        for _ in range(TIMES):
            on_gpu.check("pointwise.gelu", same)
        for _ in range(TIMES):
            on_gpu.check("rows.softmax", same)


def test_a_pad_value_counts(on_gpu):
    x, w = on_gpu.random(torch.uint8, 2, 5, 9, 9), on_gpu.random(int8, 7, 5, 3, 3)
    for zero_point in (128, 3):
        expected = on_gpu.windows.zero_point(x.cpu(), w.cpu(), zero_point)
        assert_always(functools.partial(on_gpu.windows.zero_point, x, w, zero_point), expected)


def test_forcing_a_family_counts(on_gpu, monkeypatch):
    a = on_gpu.random(bfloat16, 512, 512)
    for forced in ("", "simt", ""):
        monkeypatch.setenv("OPFORGE_KERNELS", forced)
        names = kernels_run_by(lambda: [on_gpu.mylib.gemm(a, a).shape for _ in range(TIMES)])
        assert len(names) >= TIMES
        assert sum("simt::" in name for name in names) == (TIMES if forced else 0)


def test_a_graph_captures_calls_that_recur(on_gpu):
    a, b = on_gpu.whole(bfloat16, 300, 1031), on_gpu.whole(bfloat16, 1031, 264)
    total = torch.zeros(300, 264, dtype=float32, device="cuda")
    assert_always(lambda: on_gpu.products.wide(a, b), a.double() @ b.double())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(TIMES):
            total += on_gpu.products.wide(a, b)
    a.neg_()
    graph.replay()
    assert torch.equal(total.double(), TIMES * a.double() @ b.double())
