"""Convolutions of few channels, or of small groups, which have a kernel of their own."""

import random

import pytest
import torch
from support import channels_last, exact_passes, kernels_run_by, three_passes
from torch import float16, float32, int8, uint8

pytestmark = pytest.mark.usefixtures("mma_sync")


def is_narrow(call):
    return any("opforge::narrow::" in name for name in kernels_run_by(call))


@pytest.mark.parametrize(
    ("groups", "channels", "filters"),
    [(32, 4, 4), (9, 24, 24), (20, 8, 8), (11, 3, 5), (2, 3, 2), (40, 1, 2), (3, 16, 40), (1, 16, 16), (1, 12, 72)],
)
def test_three_passes_in_each_layout_are_exact(on_gpu, groups, channels, filters):
    rng = random.Random(groups)
    narrow = 0
    for batch, height, width in [(1, 1, 1), (13, 7, 7), (3, 30, 29), (2, 3, 300), (2, 280, 2)]:
        for layout in (channels_last, torch.Tensor.contiguous):
            taps = rng.choice([(3, 3), (3, 3), (1, 3), (5, 2), (1, 1)])
            settings = {"stride": rng.choice([1, 1, 2, (1, 3)]), "padding": 4, "dilation": rng.choice([1, 1, 2])}
            settings["groups"] = groups
            x = rng.choice([channels_last, layout])(on_gpu.whole(float16, batch, groups * channels, height, width))
            w = layout(on_gpu.whole(float16, groups * filters, channels, *taps))
            grad = layout(on_gpu.whole(float16, *on_gpu.conv.conv2d(x, w, **settings).shape))
            narrow += is_narrow(lambda x=x, w=w, settings=settings: on_gpu.conv.conv2d(x, w, **settings))
            results = three_passes(on_gpu.conv, x, w, grad, **settings)
            for which, (ours, theirs) in enumerate(zip(results, exact_passes(x, w, grad, **settings), strict=True)):
                assert torch.equal(ours.cpu(), theirs.half()), (which, x.shape, x.stride(), w.shape, settings)
    assert narrow >= 3


@pytest.mark.parametrize(("groups", "channels"), [(1, 32), (16, 4)])
def test_blocks_take_tile_after_tile(on_gpu, groups, channels):
    x = channels_last(on_gpu.random(float16, 30, groups * channels, 90, 83))
    w, bias = channels_last(on_gpu.random(float16, 64, channels, 3, 3)), on_gpu.random(float16, 64)
    assert is_narrow(lambda: on_gpu.conv.conv2d(x, w, bias, groups=groups))
    on_gpu.check("conv.conv2d", x, w, bias, 1, 1, 1, groups)


@pytest.mark.parametrize("channels", [8, 16, 20, 32])
def test_other_dtypes_ranks_and_inputs(on_gpu, channels):
    x, w = (
        channels_last(on_gpu.random(int8, 9, channels, 11, 10)),
        channels_last(on_gpu.random(int8, 40, channels, 3, 3)),
    )
    assert is_narrow(lambda: on_gpu.conv.conv2d_int32(x, w))
    on_gpu.check("conv.conv2d_int8", x, w, on_gpu.random(float32, 40) / 512, on_gpu.random(float32, 40), 1, 1)
    for layout in (channels_last, torch.Tensor.contiguous):
        on_gpu.check("conv.conv2d_int32", x, layout(w), layout(on_gpu.random(int8, 9, 40, 11, 10)), 1, 1)
    on_gpu.check("windows.zero_point", x.to(uint8), w[:, : channels // 4], 0, 4)
    on_gpu.check("fused.conv_saving", x.half() / 64, w.half() / 64)
    volume = channels_last(on_gpu.random(float16, 3, channels, 5, 9, 12))
    on_gpu.check("windows.volume", volume, on_gpu.random(float16, 24, channels // 2, 2, 3, 3), [2, 1, 1], 1, 2)


def test_channels_beside_a_slice_stay_out_of_its_sums(on_gpu):
    whole = channels_last(torch.full((2, 16, 9, 9), torch.nan, dtype=float16, device="cuda"))
    x = whole[:, :12].copy_(on_gpu.whole(float16, 2, 12, 9, 9))
    on_gpu.check("conv.conv2d", x, channels_last(on_gpu.whole(float16, 8, 12, 3, 3)))


@pytest.mark.parametrize(("groups", "channels"), [(16, 4), (8, 8), (5, 3), (4, 16), (1, 8)])
def test_what_is_not_finite_stays_within_its_group(on_gpu, groups, channels):
    """Groups that are multiplied together have zeros for each other's channels. An infinite sum stays infinite."""
    x, grad = (channels_last(on_gpu.whole(float16, 3, groups * channels, size, size)) for size in (12, 10))
    w = channels_last(on_gpu.whole(float16, groups * channels, channels, 3, 3).abs() + 1)
    for tensor in (x, grad):
        tensor[0, 1, 4, 4], tensor[1, -1, 9, 9], tensor[2, -2, 0, 3] = torch.nan, torch.inf, -torch.inf
    assert is_narrow(lambda: on_gpu.conv.conv2d(x, w, groups=groups))
    results = three_passes(on_gpu.conv, x, w, grad, groups=groups)
    for ours, theirs in zip(results, exact_passes(x, w, grad, groups=groups), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs.half(), rtol=0, atol=0, equal_nan=True)
