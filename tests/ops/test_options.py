"""Pinned kernels, and results that do not depend on the batch."""

import opforge
import pytest
import torch
from support import channels_last, kernels_run_by
from torch import bfloat16, float8_e4m3fn, float16, float32

INVARIANT = """
@options(batch_invariant=True)
def layer(x: bfloat16[M, K], w: bfloat16[N, K], scale: float32[N], skip: bfloat16[M, N], beta: float = 0.3) -> float32:
    return beta * skip + gelu(0.1 * scale + linear(x, w) * scale) * 1.7

@options(batch_invariant=True)
def layer_fp8(x: float8_e4m3fn[M, K], w: float8_e4m3fn[N, K]) -> float32:
    return linear(x, w)

@options(batch_invariant=True)
def layer_float32(x: float32[M, K], w: float32[N, K]) -> float32:
    return linear(x, w)

@options(batch_invariant=True)
def layer_bfloat16(x: bfloat16[M, K], w: bfloat16[N, K]) -> bfloat16:
    return linear(x, w)

@options(batch_invariant=True)
def conv(x: float16[N, C, H, W], w: float16[K, C, R, S], shift: float32[N, K, 1, 1]) -> float32:
    return 0.3 * shift + conv2d(x, w) * 1.7

@options(batch_invariant=True)
def gated(x: bfloat16[M, K], w: bfloat16[2 * N, K]) -> float32:
    gate, up = linear(x, w).chunk(2, -1)
    return silu(gate) * up

@options(batch_invariant=True)
def experts(x: bfloat16[M, K], w: bfloat16[E, N, K], offs: int32[E]) -> float32:
    return grouped_mm(x, w.mT, offs)

@options(batch_invariant=True)
def listed(x: list[bfloat16[M, K]], w: list[bfloat16[N, K]]) -> list[float32]:
    return linear(x, w)

@options(batch_invariant=True)
def depthwise(x: float16[N, C, H, W], w: float16[C, 1, R, S]) -> float32:
    return conv2d(x, w, padding=1, groups=C)

@options(batch_invariant=True)
def norm(x: float32[M, K]) -> float32:
    return softmax(x, dim=-1) + layer_norm(x, (K,))
"""

PINNED = """
@options(tile=(192, 96), cluster=(1, 2), splits=3)
def gemm(a: bfloat16[M, K], b: bfloat16[K, N]) -> float32:
    return a @ b
"""


def assert_rows_are_alike(op, rows, *tensors):
    """`op` takes some rows of each tensor. An odd pitch sends one row and many through different code."""
    whole = op(*tensors)
    for first, count in [(0, 1), (rows - 1, 1), (5, 3), (7, rows // 30), (11, rows // 7), (0, rows // 2)]:
        part = op(*(each[first : first + count] for each in tensors))
        assert torch.equal(part, whole[first : first + count]), (first, count)


@pytest.mark.parametrize("binding", ["stable"], indirect=True)
@pytest.mark.parametrize(("n", "k"), [(256, 4096), (37, 1031), (8, 9)])
def test_a_row_has_the_same_bits_in_any_batch(on_each, n, k):
    on, ops = on_each, opforge.load_inline("invariant", INVARIANT)
    m = 20000 if on.device == "cuda" else 70
    w, scale = on.random(bfloat16, n, k), on.random(float32, n)
    x, skip = on.random(bfloat16, m, k), on.random(bfloat16, m, n + 1)[:, :n]
    assert_rows_are_alike(lambda x, skip: ops.layer(x, w, scale, skip), m, x, skip)
    assert_rows_are_alike(lambda x: ops.layer_bfloat16(x, w), m, x)  # whose tiles could otherwise flip
    assert_rows_are_alike(lambda x: ops.layer_fp8(x, w.to(float8_e4m3fn)), m, x.to(float8_e4m3fn))
    assert_rows_are_alike(lambda x: ops.layer_float32(x, w.float()), m, on.random(float32, m, k))
    assert_rows_are_alike(ops.norm, m, on.random(float32, m, k + 1)[:, :k])
    filters = on.random(float16, n, 3, 3, min(k, 200)).movedim(-1, 1)
    images = on.random(float16, max(m // 40, 30), 6, 6, min(k, 200)).movedim(-1, 1)
    shift = on.random(float32, len(images), n, 1, 1)
    assert_rows_are_alike(lambda x, shift: ops.conv(x, filters, shift), len(images), images, shift)


@pytest.mark.parametrize("binding", ["stable"], indirect=True)
@pytest.mark.parametrize(("n", "k"), [(256, 2048), (38, 1031)])
def test_so_has_a_row_of_a_pair_a_group_a_list_or_a_depthwise_filter(on_each, n, k):
    on, ops = on_each, opforge.load_inline("invariant", INVARIANT)
    m = 20000 if on.device == "cuda" else 70
    x, w = on.random(bfloat16, m, k), on.random(bfloat16, n, k)
    assert_rows_are_alike(lambda x: ops.gated(x, w), m, x)
    twice = torch.stack([w, w])  # so a row may fall to either expert
    assert_rows_are_alike(lambda x: ops.experts(x, twice, on.tensor([len(x) // 3, len(x)], torch.int32)), m, x)
    assert_rows_are_alike(lambda x: ops.listed([x[:1], x], [w, w])[1], m, x)
    images, filters = on.random(float16, max(m // 40, 30), 14, 14, n).movedim(-1, 1), on.random(float16, n, 1, 3, 3)
    assert_rows_are_alike(lambda x: ops.depthwise(x, filters), len(images), images)


@pytest.mark.parametrize("binding", ["stable"], indirect=True)
@pytest.mark.parametrize("size", [3, 20])
def test_so_has_an_image_of_few_channels(on, size):
    ops, count = opforge.load_inline("invariant", INVARIANT), 600 if on.device == "cuda" else 30
    images, filters = (
        channels_last(on.random(float16, count, 32, size, size)),
        channels_last(on.random(float16, 24, 32, 3, 3)),
    )
    shift = on.random(float32, count, 24, 1, 1)
    assert_rows_are_alike(lambda x, shift: ops.conv(x, filters, shift), count, images, shift)


def test_a_pin_changes_no_result(on_stable):
    a, b = on_stable.whole(bfloat16, 200, 520), on_stable.whole(bfloat16, 520, 200)
    assert torch.equal(opforge.load_inline("pinned", PINNED).gemm(a, b), a.float() @ b.float())


@pytest.mark.gpu
@pytest.mark.usefixtures("hopper")
def test_a_pin_chooses_the_kernel_or_says_that_it_cannot(capfd, recwarn, monkeypatch):
    gemm = opforge.load_inline("pinned", PINNED).gemm
    a = torch.ones(512, 512, dtype=bfloat16, device="cuda")
    names = " ".join(kernels_run_by(lambda: gemm(a, a)))
    assert "sm90::Layout<192, 192>" in names
    assert "ReduceSplits" in names

    monkeypatch.setenv("OPFORGE_KERNELS", "sm80")
    assert torch.equal(gemm(a, a), torch.full_like(a, 512, dtype=float32))
    said = capfd.readouterr().err + " ".join(str(each.message) for each in recwarn)
    assert "pins tile=(192, 96), which its sm80 kernels lack" in said
