"""Shapes, layouts and numbers that break matrix products."""

import itertools

import pytest
import torch
from opforge._reference.inputs import with_layout
from torch import bfloat16, float8_e4m3fn, float8_e5m2, float16, float32, float64, int8, int16, int32, uint8

MAJORS = list(itertools.product(["contiguous", "transposed"], repeat=2))


def test_int8_with_long_unaligned_k_and_narrow_n_is_exact(on_each):
    a, b, c = on_each.random(int8, 256, 4098), on_each.random(int8, 4098, 10), on_each.random(int32, 256, 10)
    result = on_each.mylib.gemm(a, b, c)
    assert result.dtype == int32
    assert torch.equal(result.cpu().long(), a.cpu().long() @ b.cpu().long() + c.cpu())


@pytest.mark.parametrize("op", ["dense.bmm", "dense.bmm_tf32"])
def test_float32_with_column_major_a_and_one_element_alignment(on_each, op):
    for m, n, k in [(128, 128, 128), (32, 32, 32), (64, 1024, 16), (16, 1024, 16), (8, 8, 8)]:
        a = with_layout(on_each.random(float32, 1, k, m), "offset").mT
        on_each.check(op, a, with_layout(on_each.random(float32, 1, k, n), "offset"))


def test_float32_keeps_bits_that_tf32_drops(on_each):
    a = torch.full((1, 128, 64), 1 + 2**-14, device=on_each.device)
    assert on_each.dense.bmm(a, torch.ones_like(a).mT).unique().item() == 64 + 2**-8


def test_sizes_that_other_tools_make_the_user_pad(on_each):
    random = on_each.random
    on_each.check("products.bias_relu", random(float16, 1, 107), random(float16, 105, 107), random(float16, 105))
    for m in (0, 1, 16, 17):
        on_each.check("mylib.gemm", random(int8, m, 64), random(int8, 64, 40))
    x, w = random(float8_e4m3fn, 33, 80), random(float8_e4m3fn, 13653, 80)
    on_each.check("quantised.linear_fp8", x, w, random(float32, 33, 1), random(float32, 13653))


@pytest.mark.parametrize(("a_layout", "b_layout"), MAJORS)
@pytest.mark.parametrize(
    "dtypes", [(int8, int8), (float16, float16), (bfloat16, bfloat16), (float8_e5m2, float8_e4m3fn)]
)
def test_every_pairing_of_majors_is_exact(on_each, dtypes, a_layout, b_layout):
    op = on_each.mylib.gemm if dtypes[0] == int8 else on_each.products.wide
    for m, n, k in [(144, 272, 208), (67, 131, 259)]:
        a, b = on_each.whole(dtypes[0], m, k), on_each.whole(dtypes[1], k, n)
        assert torch.equal(op(with_layout(a, a_layout), with_layout(b, b_layout)).double(), a.double() @ b.double())


@pytest.mark.parametrize(("dtype", "addend"), [(int8, int32), (bfloat16, bfloat16)])
def test_views_of_larger_buffers_expanded_operands_and_offsets(on_each, dtype, addend):
    a, b, c = (on_each.random(each, 1024, 1024)[256:768, 512:] for each in (dtype, dtype, addend))
    on_each.check("mylib.gemm", a, b, c)
    on_each.check("mylib.gemm", a[:1].expand(70, 512), b[:, :1].expand(512, 96), c[:1, :1].expand(70, 96))
    on_each.check("mylib.gemm", a[:64, :1].expand(64, 512), b[:1, :96].expand(512, 96), c[:1, :96].expand(64, 96))
    for shifted in range(3):
        arguments = [each[:128, :128].contiguous() for each in (a, b, c)]
        arguments[shifted] = with_layout(arguments[shifted], "offset")
        on_each.check("mylib.gemm", *arguments, 2, -3)


def test_empty_sum_gives_the_epilogue_of_zero(on_each):
    bias = on_each.random(float16, 9)
    result = on_each.products.bias_relu(on_each.random(float16, 5, 0), on_each.random(float16, 9, 0), bias)
    assert torch.equal(result, bias.relu().expand(5, 9))


@pytest.mark.parametrize("batch", [0, 65536])
@pytest.mark.parametrize("op", ["dense.bmm", "dense.bmm_tf32"])
def test_batch_counts_at_the_extremes(on_each, op, batch):
    on_each.check(op, on_each.random(float32, batch, 3, 8), on_each.random(float32, batch, 8, 4))


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0)])
def test_batches_that_do_not_merge_into_one_axis(on_each, order):
    sizes = [(2, 3, 4)[axis] for axis in order]
    q = on_each.random(bfloat16, *sizes, 40, 32).permute(*order, 3, 4)
    k = on_each.random(bfloat16, 2, 1, 4, 24, 32).expand(2, 3, 4, 24, 32)
    on_each.check("products.scores", q, k, on_each.random(torch.bool, 40, 24), on_each.random(float32, 2, 3, 4, 1, 1))


def test_a_weight_shared_by_batches_with_their_own_biases(on_each):
    for m in (1, 48):
        a, b, c = on_each.random(int8, 70, m, 48), on_each.random(int8, 48, 32), on_each.random(int16, 70, 1, 32)
        on_each.check("products.shared_weight", a, b, c, 1000)


def test_integers_never_pass_through_float(on_each):
    a = torch.full((32, 1041), 127, dtype=int8, device=on_each.device)
    assert on_each.mylib.gemm(a, a.T).unique().item() == 16790289


def test_the_sum_wraps_and_the_result_saturates(on_each):
    a = torch.full((1, 40000), 255, dtype=uint8, device=on_each.device)
    assert on_each.products.wide(a, a.T).item() == 255 * 255 * 40000 - 2**32
    b = torch.full((1, 64), 127, dtype=int8, device=on_each.device)
    assert [on_each.mylib.gemm(b, b.T, None, alpha).item() for alpha in (2**30, -(2**30))] == [2**31 - 1, -(2**31)]


def test_only_the_results_out_of_range_saturate(on_each):
    a, b, c = on_each.random(int8, 200, 144), on_each.random(int8, 264, 144).T, on_each.random(int32, 200, 264)
    scaled = 2**15 * (a.double() @ b.double())
    assert 0.1 < (scaled.abs() > 2**31).double().mean() < 0.9
    for added, exact in [(None, scaled), (c, scaled + c)]:
        assert torch.equal(on_each.mylib.gemm(a, b, added, 2**15).double(), exact.clamp(-(2**31), 2**31 - 1))


def test_nan_survives_relu_and_a_zero_beta(on_each):
    x, bias = on_each.random(float16, 16, 16), on_each.random(float16, 16)
    c = torch.full_like(x, float("nan"))
    assert on_each.mylib.gemm(x, x, c, 1, 0).isnan().all()
    assert on_each.products.bias_relu(c, x, bias).isnan().all()


def test_memory_beside_an_operand_never_reaches_the_sum(on_each):
    for layout in ("contiguous", "transposed"):
        buffer = with_layout(torch.full((256, 256), float("nan"), dtype=bfloat16, device=on_each.device), layout)
        a = buffer[8:77, 16:91].copy_(on_each.whole(bfloat16, 69, 75))
        assert torch.equal(on_each.products.wide(a, a.T).double(), a.double() @ a.T.double())


def test_float64_keeps_its_precision(on_each):
    a = torch.full((1, 40, 40), 1 + 2**-40, dtype=float64, device=on_each.device)
    assert on_each.dense.bmm(a, torch.ones_like(a)).unique().item() == 40 + 40 * 2**-40
