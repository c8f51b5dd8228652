"""Reductions over the last dimension, and ops with several results."""

import math

import pytest
import torch
from opforge._reference.inputs import with_layout
from support import kernels_run_by
from torch import bfloat16, float16, float32, float64, int8
from torch.nn import functional

# Each way of sharing a row: one thread, part of a warp, several warps, a whole block, and too long to hold.
LENGTHS = [1, 7, 40, 200, 1000, 1025, 4096, 5120, 16384, 16385, 70001]


@pytest.mark.parametrize("length", LENGTHS)
def test_any_row_length_in_any_layout(on, length):
    for layout in ("contiguous", "transposed"):
        x, residual = (with_layout(on.random(bfloat16, 5, length), layout) for _ in range(2))
        weight, bias = on.random(bfloat16, length), on.random(bfloat16, length)
        on.check("rows.softmax", x)
        on.check("rows.layer_norm", x, weight, bias)
        on.check("rows.add_norm_int8", x, residual, weight)
        on.check("reductions.statistics", x.double())
        on.check("reductions.before_and_after", x, bias.float())
        whole = on.whole(float32, 3, length)
        assert torch.equal(on.reductions.statistics(whole)[0], whole.double().sum(-1))


def test_the_named_functions_are_pytorchs(on):
    x, weight, bias = on.random(float16, 2, 9, 300), on.random(float16, 300), on.random(float16, 300)
    wide = [each.double() for each in (x, weight, bias)]
    torch.testing.assert_close(on.rows.softmax(x), wide[0].softmax(-1).half())
    torch.testing.assert_close(
        on.rows.rms_norm(x, weight, 0.5), functional.rms_norm(wide[0], [300], wide[1], 0.5).half()
    )
    torch.testing.assert_close(
        on.rows.layer_norm(x, weight, bias), functional.layer_norm(wide[0], [300], *wide[1:]).half()
    )

    # Values this small show each default eps.
    tiny = on.random(float32, 4, 30) / 3000
    plain = on.reductions.plain_norms(tiny, torch.zeros(4, 1, device=on.device))
    torch.testing.assert_close(plain, (functional.rms_norm(tiny, [30]), functional.layer_norm(tiny, [30])))


def test_a_dimension_moved_to_be_reduced_can_be_moved_back(on):
    x, w = on.random(float32, 2, 6, 6, 5), on.random(float32, 6)
    expected = functional.layer_norm(x.movedim(1, -1), [6], w).movedim(-1, 1), x.sum(1)
    torch.testing.assert_close(on.reductions.over_channels(x, w), expected)


def test_large_values_cost_no_accuracy(on):
    x = on.whole(float32, 3, 48)
    shifted = on.reductions.plain_norms(x, torch.full((3, 1), 4096.0, device=on.device))[1]
    torch.testing.assert_close(shifted, functional.layer_norm(x, [48]), atol=1e-3, rtol=0)

    scores = on.random(float32, 4, 100) * 1e30
    expected = (scores * 0.3).softmax(-1)
    on.reductions.masked_softmax(scores, torch.ones(4, 100, dtype=torch.bool, device=on.device), 0.3)
    assert torch.equal(scores, expected)
    assert torch.equal(on.reductions.scaled_softmax(expected * 1e30, 0.3), expected)


@pytest.mark.parametrize("length", [3, 999, 18003])
def test_a_row_that_hardly_varies_is_normalised_exactly(on, length):
    means = torch.tensor([[100.1], [60000.1], [-3e9]], device=on.device)
    constant = on.reductions.plain_norms(torch.zeros(3, length, device=on.device), means)[1]
    assert torch.equal(constant, torch.zeros_like(constant))

    x = on.random(float32, 3, length) / 50
    expected = functional.layer_norm((x + means).double(), [length]).float()
    torch.testing.assert_close(on.reductions.plain_norms(x, means)[1], expected)


def test_nan_and_infinity_stay_in_their_row(on):
    x = on.whole(float32, 4, 50)
    x[1, 49], x[2, :], x[3, 7] = math.nan, -math.inf, -math.inf
    total, _, largest, smallest = on.reductions.statistics(x)
    exactly = {"rtol": 0, "atol": 0, "equal_nan": True}
    torch.testing.assert_close((total.float(), largest, smallest), (x.sum(-1), x.amax(-1), x.amin(-1)), **exactly)
    torch.testing.assert_close(on.rows.softmax(x.half()), x.softmax(-1).half(), equal_nan=True)


@pytest.mark.parametrize("dtype", [float32, float64], ids=str)
@pytest.mark.parametrize("length", [2, 40, 1000, 16385])
def test_negative_zero_is_the_lesser_wherever_it_lies(on, dtype, length):
    """Threads that share a row combine their parts in different orders, and must all come to the same sign."""
    x = on.whole(dtype, 2, length).zero_()
    x[0, 0] = x[1, -1] = -0.0
    _, _, largest, smallest = on.reductions.statistics(torch.cat([x, -x]))
    assert (largest.signbit().tolist(), smallest.signbit().tolist()) == ([False] * 4, [True] * 4)


def test_empty_rows_and_no_rows(on):
    total, mean, largest, smallest = on.reductions.statistics(on.random(float64, 2, 0))
    assert (total.tolist(), largest.tolist(), smallest.tolist()) == ([0, 0], [-math.inf] * 2, [math.inf] * 2)
    assert mean.isnan().all()
    assert [each.shape for each in on.rows.quantise(on.random(float16, 0, 8))] == [(0, 8), (0, 1)]


def test_rows_under_many_scattered_dimensions(on):
    on.check("rows.quantise", on.random(float16, 3, 2, 3, 2, 3, 2, 24).permute(5, 3, 1, 4, 2, 0, 6))


def test_several_results_keep_channels_last_and_trace(on):
    x, bias = on.random(bfloat16, 2, 6, 5, 8).to(memory_format=torch.channels_last), on.random(float32, 8)
    on.check("reductions.before_and_after", x, bias)
    assert {each.stride() for each in on.reductions.before_and_after(x, bias)} == {x.stride()}
    checks = ["test_schema", "test_faketensor"]
    torch.library.opcheck(on.reductions.before_and_after.default, (x, bias), test_utils=checks)
    torch.library.opcheck(on.rows.add_norm_int8.default, (x, x, bias.bfloat16()), test_utils=checks)


def test_a_row_may_be_written_in_place_but_not_across(on):
    square = on.random(float32, 8, 8)
    with pytest.raises(RuntimeError, match="out shares memory with x"):
        on.reductions.centre(square, square.T)
    with pytest.raises(RuntimeError, match="out shares memory with x"):
        on.reductions.centre(square[:1], square[:, :1].T)
    on.check("reductions.centre", square, square)


def test_quantised_tokens_feed_a_quantised_layer(on):
    x, w = on.random(bfloat16, 37, 256), on.random(int8, 24, 256)
    values, scale = on.rows.quantise(x)
    assert values.abs().amax(-1).eq(127).all()
    result = on.quantised.linear_w8a8(values, w, scale, torch.ones(24, device=on.device))
    expected = x.float() @ w.float().T
    assert (result - expected).norm() < 0.02 * expected.norm()


def test_it_is_one_kernel_with_the_same_bits_every_time(on_gpu):
    x, weight = on_gpu.random(bfloat16, 3000, 4096), on_gpu.random(bfloat16, 4096)
    op = on_gpu.rows.add_norm_int8
    assert len(kernels_run_by(lambda: op(x, x, weight))) == 1
    assert all(map(torch.equal, op(x, x, weight), op(x, x, weight)))
