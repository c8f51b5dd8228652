"""Two products in one kernel, chunks, and several results beside a product."""

import itertools

import pytest
import torch
from opforge._reference.inputs import with_layout
from support import kernels_run_by
from torch import bfloat16, float16, float32, int8, int16, uint8
from torch.nn import functional


def test_swiglu_is_pytorchs(on_each):
    x, w = on_each.random(bfloat16, 3, 21, 72), on_each.random(bfloat16, 80, 72) / 8
    gate, up = functional.linear(x.double(), w.double()).chunk(2, -1)
    expected = (functional.silu(gate) * up).bfloat16()
    torch.testing.assert_close(on_each.gated.swiglu_stacked(x, w), expected)
    torch.testing.assert_close(on_each.gated.swiglu(x, *w.chunk(2)), expected)


def test_the_two_weights_may_lie_differently(on_each):
    x, gate, up = on_each.random(float16, 70, 136), on_each.random(float16, 200, 136), on_each.random(float16, 200, 136)
    for layouts in itertools.product(["contiguous", "transposed", "offset"], repeat=2):
        on_each.check("gated.swiglu", x, *map(with_layout, (gate, up), layouts))


def test_an_odd_stack_is_refused(on):
    with pytest.raises(RuntimeError, match=r"w must be bfloat16\[2 \* N, K\], got bfloat16\[7, 8\]"):
        on.gated.swiglu_stacked(on.random(bfloat16, 4, 8), on.random(bfloat16, 7, 8))


def test_a_chunk_may_be_overwritten_by_what_is_computed_from_it(on):
    x = on.random(float32, 5, 32)
    on.check("fused.halves", x[:, 16:24], x)
    on.check("fused.halves", x[:, :8], x)
    with pytest.raises(RuntimeError, match="out shares memory with x"):
        on.fused.halves(x[:, 17:25], x)


@pytest.mark.parametrize(
    ("channels", "filters", "groups"), [(64, 64, 1), (3, 32, 1), (8, 8, 8), (6, 12, 6), (20, 7, 1)]
)
def test_every_convolution_kernel_gives_both_results(on_each, channels, filters, groups):
    x, w = on_each.random(float16, 2, channels, 17, 19), on_each.random(float16, filters, channels // groups, 3, 3)
    for layout in ("channels_last", "contiguous"):
        on_each.check("fused.conv_saving", with_layout(x, layout), with_layout(w, layout), groups)


# Every tile, with clusters, several waves, split K, and a B that stays.
@pytest.mark.parametrize(
    "shape", [(4224, 2056, 520), (2900, 1409, 264), (520, 1928, 2056), (9, 264, 9000), (40001, 56, 136)], ids=str
)
def test_large_products(on_gpu, family, shape):
    m, n, k = shape
    x, w, bias = on_gpu.whole(bfloat16, m, k), on_gpu.whole(bfloat16, 2 * n, k) / 16, on_gpu.random(bfloat16, 2 * n)
    on_gpu.check("gated.swiglu_stacked", x, w, bias)
    on_gpu.check("gated.swiglu", x, with_layout(w[:n], "transposed"), with_layout(w[n:], "transposed"))
    on_gpu.check("gated.linear_gelu_saving", x, w, bias)
    on_gpu.check(
        "fused.shared_right",
        on_gpu.random(int8, 2, 2 * n, k),
        on_gpu.random(uint8, k, m // 4),
        on_gpu.random(int16, 3 * n, 1),
    )
    rows = torch.randint(-1, m + 1, (m,), device="cuda")
    on_gpu.check("windows.routed", x, rows, w, on_gpu.random(float32, m, 1))


def test_each_is_one_kernel(on_gpu):
    x, w = on_gpu.random(bfloat16, 2048, 256), on_gpu.random(bfloat16, 2048, 256)
    for call in (lambda: on_gpu.gated.swiglu(x, w, w), lambda: on_gpu.gated.linear_gelu_saving(x, w)):
        assert len(kernels_run_by(call)) == 1
