"""Grouped products: ragged rows and ragged sums, awkward offsets, routed rows and operands by expert."""

import functools
import itertools

import pytest
import torch
from opforge._referee import Referee
from opforge._reference.inputs import uneven_offsets, with_layout
from support import Libraries
from torch import bfloat16, float8_e4m3fn, float32, int8, int32, int64, uint8


def poison(on, *shape):
    """Leaves NaN in the memory that the next result will get."""
    torch.full(shape, torch.nan, dtype=bfloat16, device=on.device)


def test_agrees_with_pytorchs_own(on):
    if not hasattr(torch, "_grouped_mm"):
        pytest.skip("this PyTorch has no grouped product")
    x, w, grad = on.whole(bfloat16, 96, 32), on.whole(bfloat16, 4, 32, 48), on.whole(bfloat16, 96, 48)
    offs = on.tensor([16, 16, 56, 96], int32)
    assert torch.equal(on.experts.experts(x, w, offs), torch._grouped_mm(x, w, offs))
    assert torch.equal(on.experts.experts_weight_grad(x, grad, offs), torch._grouped_mm(x.T, grad, offs))
    a, b = on.whole(float32, 4, 8, 32), on.whole(float32, 96, 32).T
    theirs = torch._grouped_mm(a.bfloat16(), b.bfloat16(), offs)
    assert torch.equal(on.fused.ragged_columns(a, b, offs), theirs + 2.0)


@pytest.mark.parametrize(
    ("offsets", "ends"),
    [
        ([0, 70, 70, 131, 131], [0, 70, 70, 131, 131]),
        ([0, 0, 0, 0, 0], [0, 0, 0, 0, 0]),
        ([3, 4, 5, 6, 200], [3, 4, 5, 6, 200]),
        ([90, 20, 100, 99, 150], [90, 90, 100, 100, 150]),
        ([-7, 50, 2**31 - 1, 60, -(2**31)], [0, 50, 200, 200, 200]),
    ],
    ids=["some empty", "all empty", "single rows", "decreasing", "overrunning"],
)
def test_groups_and_the_rows_past_them(on_each, offsets, ends):
    x, w, grad = (on_each.whole(bfloat16, *shape) for shape in [(200, 72), (5, 72, 40), (200, 40)])
    x[ends[-1] :] = grad[ends[-1] :] = torch.nan
    offs = on_each.tensor(offsets, int32)
    groups = [slice(first, end) for first, end in itertools.pairwise([0, *ends])]

    expected = torch.zeros_like(grad)
    for rows, weight in zip(groups, w, strict=True):
        expected[rows] = x[rows].float() @ weight.float()
    poison(on_each, 200, 40)
    assert torch.equal(on_each.experts.experts(x, w, offs), expected)

    expected = torch.stack([x[rows].T.float() @ grad[rows].float() for rows in groups]).bfloat16()
    for layouts in itertools.product(["contiguous", "transposed"], repeat=2):
        poison(on_each, 5, 72, 40)
        assert torch.equal(on_each.experts.experts_weight_grad(*map(with_layout, (x, grad), layouts), offs), expected)


@pytest.mark.parametrize("groups", [33, 256, 257, 700])
def test_an_offset_outlasts_many_smaller_ones(on_each, groups):
    """The GPU reads offsets by the warp and by the block, so one that leaps ahead must hold across both."""
    offs = 3 * torch.arange(1, groups + 1, dtype=int32, device=on_each.device)
    offs[20::230] += 150
    m = 3 * groups + 200
    x, w, grad = (on_each.whole(bfloat16, *shape) for shape in [(m, 16), (groups, 16, 8), (m, 8)])
    poison(on_each, m, 8)
    on_each.check("experts.experts", x, w, offs)
    on_each.check("experts.experts_weight_grad", x, grad, offs)


def test_unused_rows_are_zero_whatever_the_epilogue(on_each):
    x, w = on_each.random(int8, 50, 32), on_each.random(int8, 2, 24, 32)
    scales = torch.full((50, 1), torch.nan, device=on_each.device), on_each.random(float32, 2, 24)
    result = on_each.experts.experts_w8a8(
        x, w, on_each.tensor([9, 21], int32), *scales, on_each.random(bfloat16, 2, 24)
    )
    assert result[:21].isnan().all()
    assert not result[21:].any()


def test_a_nan_stays_in_its_own_groups_gradient(on_each):
    x, grad = on_each.whole(bfloat16, 152, 64), on_each.whole(bfloat16, 152, 64)
    x[67:71] = grad[67:71] = torch.nan
    for layout in ("contiguous", "transposed"):
        operands = with_layout(x, layout), with_layout(grad, layout)
        result = on_each.experts.experts_weight_grad(*operands, on_each.tensor([67, 71, 152], int32))
        assert result.isnan().flatten(1).float().mean(1).tolist() == [0, 1, 0]


def test_no_groups_at_all(on_each):
    x, offs = on_each.random(bfloat16, 9, 16), on_each.tensor([], int32)
    poison(on_each, 9, 8)
    assert torch.equal(on_each.experts.experts(x, on_each.random(bfloat16, 0, 16, 8), offs), x.new_zeros(9, 8))
    assert on_each.experts.experts_weight_grad(x, x, offs).shape == (0, 16, 16)


def test_a_token_that_is_out_of_range_reads_zero(on_each):
    x, w = on_each.random(bfloat16, 10, 64), on_each.random(bfloat16, 2, 32, 64)
    tokens, offs = on_each.tensor([3, -1, 10, 2**40, 9], int64), on_each.tensor([2, 5], int32)
    result = on_each.experts.routed_swiglu(x, tokens, w, offs)
    assert result.any(1).tolist() == [True, False, False, False, True]
    on_each.check("experts.routed_swiglu", x, tokens, w, offs)


def test_the_offsets_are_checked_like_any_argument(on):
    x, w = on.random(bfloat16, 9, 16), on.random(bfloat16, 3, 16, 8)
    with pytest.raises(RuntimeError, match=r"offs must be int32\[E\] with E = 3 \(from w\), got int32\[2\]"):
        on.experts.experts(x, w, on.tensor([4, 9], int32))
    w = torch.zeros(2, 3, 4, dtype=int32, device=on.device)
    with pytest.raises(RuntimeError, match="w shares memory with offs"):
        on.fused.step_experts(w, on.random(int8, 3, 5), on.random(uint8, 5, 4), w[:, 0, 0], on.random(int32, 2))


# Between them: every tile, clusters, several bands in a group, several waves, and more groups than a block has threads.
@pytest.mark.parametrize(
    "shape", [(2, 9000, 520, 264), (9, 5000, 1544, 520), (300, 700, 264, 136), (40, 4000, 136, 72)], ids=str
)
def test_large_groups(on_gpu, family, shape):
    groups, m, n, k = shape
    offs = uneven_offsets(groups, m - 37, int32, "cuda")
    x, w = on_gpu.whole(bfloat16, m, k), on_gpu.whole(bfloat16, groups, k, n)
    on_gpu.check("experts.experts", x, w, offs)
    on_gpu.check("experts.experts", with_layout(x, "transposed"), with_layout(w, "transposed"), offs)
    on_gpu.check("experts.experts_weight_grad", x, on_gpu.whole(bfloat16, m, n), offs)
    tokens = torch.randint(-1, 1001, (m,), device="cuda")
    on_gpu.check(
        "experts.routed_swiglu", on_gpu.whole(bfloat16, 1000, k), tokens, on_gpu.whole(bfloat16, groups, 2 * n, k), offs
    )

    scales = on_gpu.random(float32, m, 1), on_gpu.random(float32, groups, n)
    x, w = on_gpu.random(int8, m, k + 8), on_gpu.random(int8, groups, n, k + 8)
    on_gpu.check("experts.experts_w8a8", x, w, offs, *scales, on_gpu.random(bfloat16, groups, n))
    on_gpu.check(
        "fused.step_experts",
        on_gpu.random(int32, groups, k + 8, n),
        x.T,
        on_gpu.random(uint8, m, n),
        offs,
        on_gpu.whole(int32, groups),
    )
    x, w = on_gpu.whole(float8_e4m3fn, m, k), on_gpu.whole(float8_e4m3fn, 2, groups, k, n + 8)
    on_gpu.check("fused.gated_experts", x, w[0], w[1], offs.long(), on_gpu.random(float32, groups))


def test_a_graph_replays_with_new_offsets(on_gpu, family):
    x, w, grad = (on_gpu.random(bfloat16, *shape) for shape in [(900, 136), (6, 136, 264), (900, 264)])
    offs = uneven_offsets(6, 900, int32, "cuda")

    def both():
        return on_gpu.experts.experts(x, w, offs), on_gpu.experts.experts_weight_grad(x, grad, offs)

    both()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # capture fails at any sync
        results = both()
    for _ in range(4):
        offs.copy_(torch.randint(900, (6,)).sort().values)
        graph.replay()
        assert all(map(torch.equal, results, both()))
        on_gpu.check("experts.experts", x, w, offs)


def check_offsets_in_flight(gpu, call, groups, m):
    """On Hopper, a call first reads them while the kernel that writes them runs, and finds the last call's."""
    ones = torch.ones(8192, m, dtype=int8, device="cuda")
    all_ends = [torch.randint(m, (groups, 1), device="cuda").sort(0).values.int() for _ in range(4)]
    masks = [(torch.arange(m, device="cuda") < ends).to(int8) for ends in all_ends]

    def run_all():
        return [call(gpu.mylib.gemm(ones, mask.T)[-1]) for mask in masks]

    run_all()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # so that no launch waits for the host
        results = run_all()
    graph.replay()
    assert all(torch.equal(result, call(ends[:, 0])) for result, ends in zip(results, all_ends, strict=True))


def test_offsets_that_the_kernel_before_is_still_writing(on_gpu, family):
    m, groups = 4096, 16
    x, w = on_gpu.whole(bfloat16, m, 64), on_gpu.whole(bfloat16, groups, 64, 72)
    check_offsets_in_flight(on_gpu, functools.partial(on_gpu.experts.experts, x, w), groups, m)
    check_offsets_in_flight(on_gpu, functools.partial(on_gpu.experts.experts_weight_grad, x, x), groups, m)


@pytest.mark.gpu
@pytest.mark.usefixtures("hopper")
@pytest.mark.parametrize("groups", [16, 200, 300])
def test_groups_change_places_by_offsets_that_are_still_being_written(groups):
    gpu = Libraries("stable", "cuda")
    m, n, k = 12288, 264, 1096
    x, w = gpu.whole(bfloat16, m, k), gpu.whole(bfloat16, groups, n, k)
    call = functools.partial(gpu.experts.experts, x, w.mT)
    with Referee("experts") as referee:
        ((problem, kernels),) = referee.candidates(lambda: call(uneven_offsets(groups, m, int32, "cuda"))).items()
        flipped = next(each for each in kernels if each.tile == (256, 128))
        check_offsets_in_flight(gpu, referee.forcing(problem, flipped, call), groups, m)
