"""Convolutions, gathers and scatters."""

import random

import pytest
import torch
from support import Libraries, channels_last, exact_passes, kernels_run_by, refused, three_passes
from torch import bfloat16, float8_e4m3fn, float16, float32, float64, int8, int32, int64, uint8
from torch.nn import functional


@pytest.mark.parametrize("channels", [64, 3])
def test_int8_with_an_addend_is_exact(on_each, channels):
    x, w = (
        channels_last(on_each.random(int8, 32, channels, 28, 28)),
        channels_last(on_each.random(int8, 128, channels, 3, 3)),
    )
    addend = channels_last(on_each.random(int8, 32, 128, 14, 14))
    result = on_each.conv.conv2d_int32(x, w, addend, 2, 1)
    assert result.dtype == int32
    assert torch.equal(
        result.cpu().double(), functional.conv2d(x.cpu().double(), w.cpu().double(), None, 2, 1) + addend.cpu()
    )


@pytest.mark.parametrize("channels", [1, 3])
def test_few_channels_run_on_tensor_cores(on_gpu, channels):
    x, w = (
        channels_last(on_gpu.random(int8, 32, channels, 28, 28)),
        channels_last(on_gpu.random(int8, 128, channels, 3, 3)),
    )
    op = on_gpu.conv.conv2d_int32
    (kernel,) = kernels_run_by(lambda: op(x, w, None, 2, 1))
    assert "opforge::window::" in kernel


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_few_channels_in_every_operand_width_and_rank(on, channels):
    x = on.random(float16, 2, channels, 5, 30, 29)
    on.check("windows.volume", x, on.random(float16, 40, channels, 3, 3, 2), [2, 1, 1], 1)
    x, w = on.random(float8_e4m3fn, 3, channels, 700), on.random(float8_e4m3fn, 72, channels, 37)
    on.check("windows.same", x, w, on.random(float32, 3, 72, 1), 2)
    depthwise = on.random(float8_e4m3fn, channels, 1, 5)
    on.check("windows.same", x, depthwise, on.random(float32, 3, channels, 1), 1, channels)
    x = channels_last(on.random(uint8, 2, channels, 31, 45))
    on.check("windows.zero_point", x, on.random(int8, 13, channels, 3, 5), 128)
    x, w = channels_last(on.random(float32, 2, channels, 30, 15)), on.random(float32, channels, 24, 4, 5)
    on.check("windows.upsample", x, w, on.random(float32, 24))


@pytest.mark.parametrize("channels", [12, 37])
def test_depthwise_in_every_operand_width_and_rank(on, channels):
    x, w = on.random(float16, 2, channels, 5, 9, 21), on.random(float16, channels, 1, 3, 2, 9)
    on.check("windows.volume", x, w, [2, 1, 1], 1, channels)
    x, w = channels_last(on.random(uint8, 2, channels, 9, 21)), on.random(int8, channels, 1, 3, 5)
    on.check("windows.zero_point", x, w, 128, channels)
    x, w = channels_last(on.random(float32, 2, channels, 7, 11)), on.random(float32, channels, 1, 4, 5)
    on.check("windows.upsample", x, w, on.random(float32, channels), groups=channels)


@pytest.mark.parametrize("taps", [3, 5, 7, 16])
def test_depthwise_weight_gradients_of_every_segment_length(on, taps):
    x, grad = channels_last(on.random(float16, 3, 40, 19, 20 + taps)), channels_last(on.random(float16, 3, 40, 19, 23))
    on.check("conv.conv2d_weight", x, [40, 1, 3, taps], grad, 1, 1, 1, 40)
    x, grad = on.random(float64, 2, 6, 9, 11 + taps), on.random(float64, 2, 6, 10, 13)
    on.check("windows.padded_gradient", x, [6, 1, 3, taps], grad, 6)


@pytest.mark.parametrize("channels", [340, 360])
@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (5, 1), (7, 1), (9, 1), (1, 2), (7, 2)])
def test_depthwise_with_several_runs_for_each_thread(on_gpu, taps, stride, channels):
    """A thread's runs then cross from one column of them to the next, and to the next image."""
    x = channels_last(on_gpu.whole(float16, 21, channels, 23 * stride, 27 * stride))
    w, bias = on_gpu.whole(float16, channels, 1, 3, taps), on_gpu.whole(float16, channels)
    settings = {"stride": stride, "padding": (2, 1), "dilation": (2, 1), "groups": channels}
    expected = functional.conv2d(x.double(), w.double(), bias.double(), **settings)
    assert torch.equal(on_gpu.conv.conv2d(x, w, bias, **settings), expected.half())
    x, w = channels_last(on_gpu.random(uint8, 21, channels, 23, 27)), on_gpu.random(int8, channels, 1, 3, taps)
    on_gpu.check("windows.zero_point", x, w, 128, channels)


def test_a_large_batch_of_tiny_volumes_dense_and_indexed(on_each):
    x, w = channels_last(on_each.random(float16, 4320, 32, 1, 4, 4)), on_each.random(float16, 32, 32, 1, 1, 1)
    on_each.check("windows.volume", x, w)
    rows = 4320 * 16
    table, out = on_each.random(float16, rows, 32), on_each.random(float16, rows, 32)
    index, out_index = (torch.randperm(rows, dtype=int32, device=on_each.device).view(4320, 1, 4, 4) for _ in range(2))
    on_each.check("conv.sparse_conv", table, index, w, out, out_index)

    before = out.clone()
    with refused("Y (from out_index) must be 4, got 2: the convolution gives [4320, 32, 1, 4, 4], where (size"):
        on_each.conv.sparse_conv(table, index, w, out, out_index[:, :, :2, :2])
    assert torch.equal(out, before)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("case", [(227, 3, 96, 11, 4), (30, 1, 8, 3, 1), (17, 90, 45, 3, 1)], ids=str)
def test_awkward_channel_counts_in_pytorchs_memory_format(on_each, case, layout):
    size, channels, filters, taps, stride = case
    x = on_each.random(float16, 2, channels, size, size).to(memory_format=layout)
    for w in (
        on_each.random(float16, filters, channels, taps, taps).to(memory_format=each)
        for each in (layout, torch.channels_last)
    ):
        on_each.check("conv.conv2d", x, w, None, stride)
        theirs = functional.conv2d(x.float(), w.float(), None, stride)
        assert on_each.conv.conv2d(x, w, None, stride).stride() == theirs.stride()


def any_layer(rng):
    groups = rng.choice([1, 1, 1, 2, 3, 40])
    widths = [1, 2] if groups > 3 else [1, 3, 4, 8, 24, 64, 72, 128]
    return groups, groups * rng.choice(widths), groups * rng.choice(widths), 20


def few_channels(rng):
    return 1, rng.randint(1, 4), rng.choice([2, 8, 32, 45, 200]), 70


def depthwise(rng):
    groups = rng.choice([2, 8, 35, 72])
    return groups, groups, groups, 30


@pytest.mark.parametrize("draw_layer", [any_layer, few_channels, depthwise])
def test_a_seeded_sweep_of_all_three_passes_is_exact(on_each, draw_layer):
    rng = random.Random(5)
    for _ in range(15 if on_each.device == "cpu" else 120 if draw_layer is any_layer else 50):
        groups, channels, filters, largest = draw_layer(rng)
        taps, stride, padding, dilation = (
            [rng.choice(each) for _ in range(2)]
            for each in ([1, 2, 3, 5], [1, 1, 2, 2, 3, 4, 9], [0, 1, 2, 17], [1, 1, 2, 9])
        )
        sizes = [d * (t - 1) + rng.randint(1, largest) for t, d in zip(taps, dilation, strict=True)]
        settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        x, w = (
            on_each.whole(float16, rng.randint(1, 4), channels, *sizes),
            on_each.whole(float16, filters, channels // groups, *taps),
        )
        x, w = (channels_last(each) if rng.random() < 0.7 else each for each in (x, w))

        shape = functional.conv2d(x.to("meta"), w.to("meta"), **settings).shape
        grad = channels_last(on_each.whole(float16, *shape))
        results = three_passes(on_each.conv, x, w, grad, **settings)
        for which, (ours, theirs) in enumerate(zip(results, exact_passes(x, w, grad, **settings), strict=True)):
            assert torch.equal(ours.cpu(), theirs.half()), (which, x.shape, x.stride(), w.shape, settings)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case",
    [
        (24, 28, 128, 256, 3, 1),
        (40, 30, 64, 64, 3, 1),
        (9, 31, 192, 136, 3, 2),
        (8, 63, 128, 320, 3, 1),
        (30, 40, 64, 152, 1, 1),
        (64, 100, 3, 48, 7, 2),
        (48, 60, 3, 32, 3, 1),
        (7, 33, 1, 24, 5, 1),
    ],
    ids=str,
)
def test_large_layers_take_every_tile_and_repeat_their_bits(family, case):
    gpu = Libraries("stable", "cuda")
    batch, size, channels, filters, taps, stride = case
    x, w = (
        channels_last(gpu.random(float16, batch, channels, size, size)),
        channels_last(gpu.random(float16, filters, channels, taps, taps)),
    )
    gpu.check("conv.conv2d", x, w, gpu.random(float16, filters), stride, 1)
    grad = gpu.conv.conv2d(x, w, None, stride, 1) / 64
    gpu.check("conv.conv2d_input", list(x.shape), w, grad, stride, 1)
    gpu.check("conv.conv2d_weight", x, list(w.shape), grad, stride, 1)
    assert torch.equal(*(gpu.conv.conv2d_weight(x, w.shape, grad, stride, 1) for _ in range(2)))
    gpu.check(
        "conv.conv2d_int8", (x * 30).to(int8), (w * 30).to(int8), gpu.random(float32, filters) / 1024, None, stride, 1
    )


@pytest.mark.parametrize(("channels", "multiplier"), [(64, 1), (20, 1), (16, 3)])
def test_depthwise_with_a_long_weight_gradient(on, channels, multiplier):
    x, w = channels_last(on.random(float16, 5, channels, 37, 30)), on.random(float16, channels * multiplier, 1, 5, 3)
    settings = {"stride": [1, 2], "padding": 1, "groups": channels}
    on.check("conv.conv2d", x, w, on.random(float16, len(w)), **settings)
    grad = on.conv.conv2d(x, w, **settings)
    on.check("conv.conv2d_input", list(x.shape), w, grad, **settings)
    on.check("conv.conv2d_weight", x, list(w.shape), grad, **settings)


@pytest.mark.parametrize(("dilation", "padding"), [(24, 24), (127, 127), (127, 128), (127, 129), (128, 100)])
def test_filters_that_reach_as_far_as_the_copy_engine_or_further(on_each, dilation, padding):
    x, w = channels_last(on_each.whole(float16, 2, 72, 60, 61)), channels_last(on_each.whole(float16, 40, 72, 3, 3))
    settings = {"padding": padding, "dilation": dilation}
    on_each.check("conv.conv2d", x, w, **settings)
    grad = channels_last(on_each.whole(float16, *on_each.conv.conv2d(x, w, **settings).shape))
    on_each.check("conv.conv2d_input", list(x.shape), w, grad, **settings)
    on_each.check("conv.conv2d_weight", x, list(w.shape), grad, **settings)


@pytest.mark.parametrize(("channels", "taps"), [(3, 4), (3, 7), (1, 2), (24, 2)])
@pytest.mark.parametrize("spare", [0, 1])
def test_input_gradients_of_filters_that_lie_side_by_side(on_each, channels, taps, spare):
    """Channels-last, and with no pixel to spare, the phases of a row are one problem."""
    w, grad = (
        channels_last(on_each.whole(float16, 40, channels, taps, taps)),
        channels_last(on_each.whole(float16, 2, 40, 5, 6)),
    )
    size = [2, channels, 5 * taps + 1, 6 * taps + spare]
    for each in (w, w.contiguous()):
        on_each.check("conv.conv2d_input", size, each, grad, taps)
    for bias in (None, on_each.whole(float32, channels)):
        on_each.check("windows.upsample", grad.float(), w.float(), bias, taps, 0, spare)


def test_depthwise_with_a_stride_far_longer_than_the_image(on):
    x, w = channels_last(on.whole(float16, 2, 64, 1, 4)), on.whole(float16, 64, 1, 1, 1)
    settings = {"stride": [1, 2**25 + 1], "padding": [0, 2**25], "groups": 64}
    result = on.conv.conv2d(x, w, **settings)
    assert torch.equal(result, functional.pad(x[..., 1:2] * w.view(64, 1, 1), (1, 1)))
    grad = on.whole(float16, *result.shape)
    expected = (x[..., 1] * grad[..., 1]).sum(0).view(w.shape)
    assert torch.equal(on.conv.conv2d_weight(x, w.shape, grad, **settings), expected)


def test_a_filter_too_large_to_count_is_refused(on):
    huge = on.random(float16, 1, 1, 1, 1).expand(1, 8, 2**15, 2**15)
    with refused("a filter may have at most 2**30 elements for each output channel"):
        on.conv.conv2d(huge, huge)


@pytest.mark.parametrize(("channels", "filters", "taps"), [(45, 8, 7), (3, 1, 3)])
def test_the_workspace_is_nowhere_near_an_im2col_buffer(on_gpu, channels, filters, taps):
    x, w = on_gpu.random(float16, 8, channels, 64, 64), on_gpu.random(float16, filters, channels, taps, taps)
    op = on_gpu.conv.conv2d
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    op(x, w)
    assert torch.cuda.max_memory_allocated() - before < 2 * x.nbytes


def test_empty_sums_empty_batches_and_huge_ones(on_each):
    bias, w = on_each.random(float16, 8), on_each.random(float16, 8, 4, 3, 3)
    result = on_each.conv.conv2d(on_each.random(float16, 2, 0, 5, 5), w[:, :0], bias)
    assert torch.equal(result, bias[:, None, None].expand(2, 8, 3, 3))
    none = on_each.random(float16, 0, 4, 5, 5)
    assert on_each.conv.conv2d(none, w).shape == (0, 8, 3, 3)
    assert not on_each.conv.conv2d_weight(none, w.shape, on_each.random(float16, 0, 8, 3, 3)).any()
    on_each.check("conv.conv2d", on_each.random(float16, 65536, 4, 3, 3), w)


@pytest.mark.gpu
def test_an_image_tensor_of_more_than_2_to_the_31_elements(family):
    if torch.cuda.mem_get_info()[0] < 12e9:
        pytest.skip("needs 12 GB of GPU memory")
    gpu = Libraries("stable", "cuda")
    x, w = gpu.random(int8, 520, 256, 256, 64).movedim(-1, 1), channels_last(gpu.random(int8, 64, 64, 2, 1))
    scale = torch.full((64,), 2**-10, device="cuda")
    result = gpu.conv.conv2d_int8(x, w, scale)
    expected = (functional.conv2d(x[[0, -1]].cpu().double(), w.cpu().double()) / 1024).round().clamp(0, 127)
    assert torch.equal(result[[0, -1]].cpu().double(), expected)
    del x, result
    torch.cuda.empty_cache()


def test_nan_stays_within_its_group_and_its_window(on_each):
    for channels, groups in [(48, 2), (3, 1), (16, 16)]:
        x, w = (
            channels_last(on_each.whole(float16, 1, channels, 16, 16)),
            channels_last(on_each.whole(float16, 16, channels // groups, 3, 3)),
        )
        x[0, -1, 4, 4] = float("nan")
        assert on_each.conv.conv2d(x, w, groups=groups).isnan().sum() == 9 * 16 // groups


def test_an_index_out_of_range_reads_zero_and_writes_nothing(on_each):
    rows = on_each.tensor([-1, 2, 5, 2**40, -(2**40)], int64)
    x, w = on_each.whole(bfloat16, 5, 16), on_each.whole(bfloat16, 8, 16)
    result = on_each.windows.routed(x, rows, w, torch.ones(5, 1, device=on_each.device))
    assert torch.equal(result[1], x[2] @ w.T)
    assert not result[[0, 2, 3, 4]].any()

    buffer = torch.zeros(7, 8, dtype=int32, device=on_each.device)
    on_each.windows.placed(buffer[1:6], rows[None], on_each.random(int8, 1, 5, 16), on_each.random(int8, 16, 8))
    assert buffer.any(1).nonzero().flatten().tolist() == [3]


def test_with_a_repeated_index_one_row_wins_whole(on_each):
    a, b = on_each.random(int8, 2, 700, 32), on_each.random(int8, 32, 600)
    rows, out = torch.randint(3, (2, 700), device=on_each.device), on_each.random(int32, 3, 600)
    on_each.windows.placed(out, rows, a, b)
    products = (a.double() @ b.double()).int()
    assert all((products[rows == row] == out[row]).all(1).any() for row in range(3))


def test_shapes_that_cannot_go_together_show_their_arithmetic(on):
    x, w = on.random(float16, 1, 4, 5, 5), on.random(float16, 6, 4, 3, 3)
    with refused("conv::conv2d: the filter is larger than the padded input in spatial dimension 1"):
        on.conv.conv2d(x, w, dilation=[1, 3])
    with refused("stride must be at least 1, got 0"):
        on.conv.conv2d(x, w, stride=0)
    with refused("padding must be at least 0, got -1"):
        on.conv.conv2d(x, w, padding=-1)
    with refused("the weight's first size, 6, is not a multiple of groups = 4"):
        on.conv.conv2d(x, w[:, :1], groups=4)
    formula = "(size + padding - dilation * (filter - 1) - 1) // stride + 1 = (5 + 0 - 1 * (3 - 1) - 1) // 1 + 1 = 3"
    with refused(f"grad_output has size 2 in spatial dimension 0, but {formula}"):
        on.conv.conv2d_input(x.shape, w, on.random(float16, 1, 6, 2, 3))
    with refused("the input has 4 channels, but the weight's second size * groups = 3 * 1 = 3"):
        on.conv.conv2d_weight(x, [6, 3, 3, 3], on.random(float16, 1, 6, 3, 3))
    with refused("output_padding must be at most 1, got 2"):
        on.windows.upsample(x.float(), w.float()[:4], output_padding=2)
    with refused("pad's value must be one that the input's dtype holds, got -1"):
        on.windows.zero_point(x.to(uint8), w.to(int8), -1)
    with refused("P (from the convolution) must be 4, got 5"):
        on.windows.square_block(x.double()[..., :4], w.double()[:4], 1)
    with refused("P (from addend) must be 3, got 2"):
        on.conv.conv2d_int32(x.to(int8), w.to(int8), on.random(int8, 1, 6, 2, 3))
    with refused("P must be 3, which the convolution gives, got 2"):
        on.conv.conv2d_int32(*(each.to("meta", int8) for each in (x, w, torch.empty(1, 6, 2, 3))))
