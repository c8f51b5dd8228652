"""Every kernel that the planner could choose: each tile, width, cluster and split."""

import functools
import itertools

import pytest
import torch
from opforge._referee import Referee
from opforge._reference.inputs import uneven_offsets, with_layout
from opforge._verify import make_check
from support import DEFINITIONS, Libraries, kernels_run_by
from torch import bfloat16, float8_e4m3fn, float16, float32, int8, int32, uint8

pytestmark = pytest.mark.gpu
LAYOUTS = ["contiguous", "transposed"]
WIDEST_TILES = {64: 256, 128: 256, 192: 192}
FLIPPED_TILES = {(rows, columns) for rows in range(80, 257, 16) if rows not in WIDEST_TILES for columns in (64, 128)}


@pytest.fixture
def gpu():
    return Libraries("stable", "cuda")


def check_each(gpu, qualified, *arguments):
    """Returns the kernels that ran."""
    library, op = qualified.split(".")
    ops = getattr(gpu, library)
    check = make_check(ops, DEFINITIONS[library], op, *arguments)
    with Referee(library) as referee:
        candidates = referee.candidates(functools.partial(getattr(ops, op), *arguments))
        runs = [(problem, kernel) for problem, kernels in candidates.items() for kernel in kernels]
        faults = [(problem, str(kernel), referee.forcing(problem, kernel, check)()) for problem, kernel in runs]
    assert runs
    assert [(problem, kernel, fault) for problem, kernel, fault in faults if fault] == []
    return [kernel for _, kernel in runs]


@pytest.mark.parametrize("shape", [(1608, 2104, 392), (24, 1000, 1480), (9000, 72, 136), (1001, 1103, 520)], ids=str)
def test_half_precision_in_every_layout(gpu, family, shape):
    m, n, k = shape
    a, b, c = gpu.whole(bfloat16, m, k), gpu.whole(bfloat16, k, n), gpu.whole(bfloat16, m, n)
    for a_layout, b_layout in itertools.product(LAYOUTS, repeat=2):
        check_each(gpu, "mylib.gemm", with_layout(a, a_layout), with_layout(b, b_layout), c)


@pytest.mark.usefixtures("hopper")
def test_hopper_offers_every_width_height_and_cluster(gpu):
    kernels = check_each(gpu, "mylib.gemm", gpu.whole(bfloat16, 600, 512), gpu.whole(bfloat16, 512, 600))
    tiles = [(rows, columns) for rows, most in WIDEST_TILES.items() for columns in range(32, most + 1, 32)]
    on_hopper = [each for each in kernels if each.family == "sm90"]
    assert {(each.tile, each.cluster) for each in on_hopper} == set(itertools.product(tiles, [(1, 1), (2, 1), (1, 2)]))
    assert any(each.splits > 1 for each in on_hopper)


@pytest.mark.usefixtures("hopper")
def test_hopper_has_finer_widths_for_untransposed_operands(gpu):
    m, n, k = 1500, 1640, 400
    x, w, scale = gpu.whole(bfloat16, m, k), gpu.whole(bfloat16, n, k), gpu.whole(float32, n)
    residual = gpu.whole(bfloat16, m, n)
    fine = {(rows, columns) for rows, most in WIDEST_TILES.items() for columns in range(80, most, 32)}
    assert {each.tile for each in check_each(gpu, "dense.linear_gelu", x, w, None, residual)} >= fine
    check_each(gpu, "dense.bmm_tf32", x.float()[None], w.float().T[None])
    x, w = x.to(float8_e4m3fn), w.to(float8_e4m3fn)
    promoting = check_each(gpu, "quantised.linear_fp8", x, w, gpu.whole(float32, m, 1), scale)
    assert {each.tile for each in promoting} >= {tile for tile in fine if tile[0] < 192}


@pytest.mark.usefixtures("hopper")
@pytest.mark.parametrize(("m", "n", "k"), [(277, 4360, 392), (1001, 2309, 72), (2500, 2064, 520)])
def test_hopper_flips_tiles_of_results_of_two_bytes(gpu, m, n, k):
    def flips(*call):
        return {each.tile for each in check_each(gpu, *call)} >= FLIPPED_TILES

    x, w, bias = gpu.whole(bfloat16, m, k), gpu.whole(bfloat16, n, k), gpu.whole(bfloat16, 2 * n)[::2]
    scales = gpu.whole(float32, m, 1), gpu.whole(float32, n)
    assert flips("mylib.gemm", x, w.T)
    assert flips("dense.linear_gelu", x, w, bias)
    assert flips("gated.linear_gelu_saving", x, w, bias)
    assert flips("quantised.linear_w8a8", x.to(int8), w.to(int8), *scales, bias)
    assert flips("quantised.linear_fp8", x.to(float8_e4m3fn), w.to(float8_e4m3fn), *scales)


@pytest.mark.usefixtures("hopper")
@pytest.mark.parametrize("n", [1096, 1091])
def test_flipped_tiles_of_groups_of_every_size(gpu, n):
    sizes, k = [0, 1, 15, 16, 17, 33, 0, 64, 100, 129, 255, 256, 257, 500, 2900], 208
    offs, m = gpu.tensor(list(itertools.accumulate(sizes)), int32), sum(sizes) + 9
    x, w = gpu.whole(bfloat16, m, k), gpu.whole(bfloat16, len(sizes), n, k)
    scales = gpu.whole(float32, m, 1), gpu.whole(float32, len(sizes), n)
    for call in [
        ("experts.experts", x, w.mT, offs),
        ("fused.experts_saving", x, w.mT, offs),
        ("experts.experts_w8a8", x.to(int8), w.to(int8), offs, *scales, gpu.whole(bfloat16, len(sizes), n)),
        ("experts.experts_fp8", x.to(float8_e4m3fn), w.to(float8_e4m3fn), offs, *scales),
    ]:
        assert {each.tile for each in check_each(gpu, *call)} >= FLIPPED_TILES


@pytest.mark.usefixtures("hopper")
@pytest.mark.parametrize(("groups", "n"), [(9, 2056), (256, 72), (300, 136)])
def test_flipped_tiles_of_groups_that_change_places(gpu, groups, n):
    """With a long K, the shortest go last. The fewer the columns, the more of them move."""
    m, k = 100 * groups + 2000, 1096
    x, w = gpu.whole(bfloat16, m, k), gpu.whole(bfloat16, groups, n, k)
    kernels = check_each(gpu, "experts.experts", x, w.mT, uneven_offsets(groups, m - 5, int32, "cuda"))
    assert {each.tile for each in kernels} >= FLIPPED_TILES


@pytest.mark.usefixtures("hopper")
def test_flipped_tiles_of_a_batch(gpu):
    x, w = gpu.whole(bfloat16, 3, 420, 72)[:, :410], gpu.whole(bfloat16, 1544, 72)
    assert {each.tile for each in check_each(gpu, "dense.linear_gelu", x, w)} >= FLIPPED_TILES


@pytest.mark.parametrize("n", [1104, 1103])
def test_eight_bit_operands_and_each_width_of_result(gpu, family, n):
    m, k = 1001, 528
    vectors = gpu.whole(float32, m, 1), gpu.whole(float32, n), gpu.whole(bfloat16, n)
    x, w = gpu.whole(int8, m, k), gpu.whole(int8, n, k)
    check_each(gpu, "mylib.gemm", x, w.T, gpu.whole(int32, m, n))
    check_each(gpu, "quantised.linear_w8a8", x, w, *vectors)
    check_each(gpu, "quantised.linear_fp8", x.to(float8_e4m3fn), w.to(float8_e4m3fn), *vectors)
    check_each(gpu, "quantised.linear_requantise", gpu.whole(uint8, m, k), w, vectors[1], gpu.whole(int32, n))
    check_each(gpu, "mylib.gemm", x, w.T)
    check_each(gpu, "products.wide", gpu.whole(uint8, m, k), gpu.whole(uint8, k, n))


@pytest.mark.parametrize("n", [328, 326])
def test_results_of_four_bytes_from_no_further_input(gpu, n):
    """Hopper finishes those in unrolled code, unless a row is unaligned or a group ends within a warp's rows."""
    m, k = 300, 144
    x, w = gpu.whole(float16, m, k), gpu.whole(float16, n, k)
    check_each(gpu, "products.wide", x, w.T)
    image, filters = gpu.whole(int8, 3, 12, 11, 64).movedim(-1, 1), gpu.whole(int8, n, 3, 3, 64).movedim(-1, 1)
    check_each(gpu, "conv.conv2d_int32", image, filters)
    check_each(gpu, "fused.conv_saving", image.half(), filters.half())
    check_each(gpu, "fused.paired_experts", x.to(int8), gpu.whole(int8, 3, 2 * n, k), gpu.tensor([5, 5, 270], int32))


@pytest.mark.parametrize("n", [520, 518, 517])
def test_inputs_of_each_shape_and_alignment(gpu, n):
    m, k = 300, 72
    x, w, residual = gpu.whole(bfloat16, m, k), gpu.whole(bfloat16, n, k), gpu.whole(bfloat16, m, 528)
    for bias in (None, gpu.whole(bfloat16, n + 1)[1:], gpu.whole(bfloat16, 3 * n)[::3]):
        for added in (None, residual[:, :n], residual[:, 2 : n + 2]):
            check_each(gpu, "dense.linear_gelu", x, w, bias, added)
    q, keys = gpu.whole(bfloat16, 2, m, k), gpu.whole(bfloat16, 2, n, k)
    check_each(gpu, "products.scores", q, keys, gpu.random(torch.bool, m, n), gpu.whole(float32, 2, 1, 1))


@pytest.mark.parametrize(("m", "n"), [(3, 5000), (100, 10992), (17, 2999)])
def test_tiles_narrower_than_their_instructions(gpu, m, n):
    """Hopper's one row of tiles is spread over the chip, and no tile may store into the next."""
    k = 1040
    x, w, bias = gpu.whole(bfloat16, m, k), gpu.whole(bfloat16, n, k), gpu.whole(bfloat16, n)
    check_each(gpu, "dense.linear_gelu", x, w, bias, gpu.whole(bfloat16, m, n))
    check_each(gpu, "mylib.gemm", x, w.T, gpu.whole(bfloat16, n, m).T)
    check_each(gpu, "gated.linear_gelu_saving", x, w)
    check_each(gpu, "quantised.linear_requantise", gpu.whole(uint8, m, k), w.to(int8), gpu.whole(float32, n))
    check_each(gpu, "products.wide", x.to(float8_e4m3fn), w.to(float8_e4m3fn).T)
    assert torch.equal(gpu.mylib.gemm(x, w.T), (x.double() @ w.T.double()).bfloat16())
    added = torch.ones(n, m, device="cuda").T
    gpu.dense.accumulate(added, x, w.T)
    assert torch.equal(added.double(), 1 + x.double() @ w.T.double())


@pytest.mark.parametrize("k", [64, 128, 200, 320, 456, 712])
def test_several_tiles_for_each_block_with_about_as_many_steps_as_stages(gpu, k):
    """Hopper's warp groups take a tile's last steps one after another; in the last rows, some have nothing to do."""
    check_each(gpu, "mylib.gemm", gpu.whole(bfloat16, 9000 + k // 4, k), gpu.whole(bfloat16, 1096, k).T)
    x, w = gpu.whole(float16, 75, 32, 31, k).movedim(-1, 1), gpu.whole(float16, 56, 1, 1, k).movedim(-1, 1)
    check_each(gpu, "conv.conv2d", x, w)


@pytest.mark.parametrize("layout", [*LAYOUTS, "offset"])
@pytest.mark.parametrize("shape", [(1, 37, 2600), (19, 10, 4098), (9, 3, 777), (3, 1, 1)], ids=str)
def test_few_results_in_every_dtype(gpu, shape, layout):
    m, n, k = shape

    def operands(a_dtype, b_dtype, *batch):
        return gpu.whole(a_dtype, *batch, m, k), with_layout(gpu.whole(b_dtype, *batch, n, k), layout).mT

    x, w = operands(bfloat16, bfloat16)
    for call in [
        ("mylib.gemm", x, w, gpu.whole(bfloat16, m, n)),
        ("mylib.gemm", *operands(int8, int8)),
        ("products.wide", *operands(int8, uint8)),
        ("products.wide", *operands(float8_e4m3fn, float8_e4m3fn)),
        ("dense.bmm", *operands(float32, float32, 2)),
        ("dense.bmm", *operands(torch.float64, torch.float64, 2)),
        ("gated.swiglu", x, w.T, gpu.whole(bfloat16, n, k)),
        ("gated.linear_gelu_saving", x, w.T),
    ]:
        assert (8, 4) in {each.tile for each in check_each(gpu, *call)}


@pytest.mark.parametrize("shape", [(1, 37, 2608), (8, 4300, 1024), (19, 10, 20016), (9, 3, 144), (3, 1, 16)], ids=str)
@pytest.mark.usefixtures("mma_sync")
def test_few_aligned_rows_in_every_dtype_of_the_tensor_cores(gpu, shape):
    m, n, k = shape

    def operands(a_dtype, b_dtype, *batch):
        return gpu.whole(a_dtype, *batch, m, k), gpu.whole(b_dtype, *batch, n, k + 16)[..., 16:].mT

    x, w = operands(bfloat16, bfloat16)
    for call in [
        ("mylib.gemm", x, w, gpu.whole(bfloat16, m, n)),
        ("mylib.gemm", gpu.random(float16, 1, k).expand(m, k), gpu.random(float16, n, k).T),
        ("mylib.gemm", *operands(int8, int8)),
        ("products.wide", *operands(int8, uint8)),
        ("products.wide", *operands(float8_e4m3fn, float8_e4m3fn)),
        ("dense.bmm_tf32", gpu.random(float32, 2, m, k), gpu.random(float32, 2, n, k).mT),
        ("gated.swiglu", x, w.T, gpu.whole(bfloat16, n, k)),
        ("gated.linear_gelu_saving", x, w.T),
    ]:
        assert (8, 8) in {each.tile for each in check_each(gpu, *call)}


def test_what_lies_around_few_rows_stays_out_of_their_sums(gpu):
    x, w = (torch.full((rows + 8, 1136), torch.nan, dtype=bfloat16, device="cuda") for rows in (3, 21))
    x, w = x[:3, 8:1112].copy_(gpu.whole(bfloat16, 3, 1104)), w[:21, 8:1112].copy_(gpu.whole(bfloat16, 21, 1104))
    check_each(gpu, "mylib.gemm", x, w.T)


@pytest.mark.parametrize("n", [1024, 1022, 1021])
def test_split_sums_of_many_results(gpu, n):
    """Each thread that adds them up takes a run of a row, where the rows divide into runs."""
    m, k = 450, 512
    x, w = gpu.whole(bfloat16, m, k), gpu.whole(bfloat16, n, k)
    kernels = check_each(gpu, "dense.linear_gelu", x, w, gpu.whole(bfloat16, n), gpu.whole(bfloat16, m, n))
    assert any(each.splits > 1 for each in kernels)
    check_each(gpu, "gated.swiglu", x, w, gpu.whole(bfloat16, n, k))
    check_each(gpu, "mylib.gemm", x.to(int8), w.to(int8).T)
    check_each(gpu, "dense.bmm", x.double()[None], w.double().T[None])


@pytest.mark.parametrize("shape", [(1008, 1200, 100), (1000, 1204, 96), (300, 260, 4100), (1001, 1203, 99)], ids=str)
def test_float32_in_every_layout(gpu, shape):
    m, n, k = shape
    a, b = gpu.whole(float32, 2, m, k), gpu.whole(float32, 2, k, n)
    for a_layout, b_layout in itertools.product(LAYOUTS, repeat=2):
        kernels = check_each(gpu, "dense.bmm", with_layout(a, a_layout), with_layout(b, b_layout))
        assert {each.tile for each in kernels} >= {(128, 128), (64, 128), (128, 64), (32, 128)}
    check_each(gpu, "dense.bmm_tf32", a, b)


@pytest.mark.parametrize("shape", [(5, 300, 1000), (132, 260, 68), (100, 36, 524), (900, 1020, 100)], ids=str)
def test_tf32_in_every_layout(gpu, family, shape):
    m, n, k = shape
    a, b = gpu.random(float32, 6, m, k), gpu.random(float32, 6, k, n)
    for a_layout, b_layout in itertools.product(LAYOUTS, repeat=2):
        check_each(gpu, "dense.bmm_tf32", with_layout(a, a_layout), with_layout(b, b_layout))


@pytest.mark.parametrize("shape", [(20, 200, 520), (300, 9000, 72)], ids=str)
def test_a_pair_in_tf32(gpu, family, shape):
    m, n, k = shape
    x, w_gate, w_up = gpu.whole(float32, m, k), gpu.whole(float32, k, n), gpu.whole(float32, k, n)
    check_each(gpu, "fused.gated_tf32", x, w_gate, w_up)
    check_each(gpu, "fused.gated_tf32", with_layout(x, "transposed"), w_gate, with_layout(w_up, "transposed"))


@pytest.mark.usefixtures("mma_sync")
def test_tf32_reads_transposed_operands_where_they_lie(gpu):
    a, b = gpu.random(float32, 2, 64, 1000).mT, gpu.random(float32, 2, 64, 1000)
    assert len(kernels_run_by(lambda: gpu.dense.bmm_tf32(a, b))) == 1


def test_each_kind_of_product_a_little_past_whole_waves(gpu):
    """On Hopper, several of their candidates have tails, of rows or of columns."""
    m, n, k = 4231, 1032, 1024
    x, w = gpu.whole(bfloat16, m, k), gpu.whole(bfloat16, n, k)
    check_each(gpu, "dense.linear_gelu", x, w, gpu.whole(bfloat16, n), gpu.whole(bfloat16, m, n))
    check_each(gpu, "gated.swiglu_stacked", x, gpu.whole(bfloat16, 1040, k))
    check_each(gpu, "windows.routed", x, torch.randint(m, (m,), device="cuda"), w, gpu.whole(float32, m, 1))
    image, filters = gpu.whole(float16, 4, 33, 32, 128).movedim(-1, 1), gpu.whole(float16, n, 3, 3, 128).movedim(-1, 1)
    check_each(gpu, "conv.conv2d", image, filters, None, [1, 1], [1, 1])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_paired_and_grouped_products(gpu, family, layout):
    m, n, k = 1100, 520, 200
    x, w = gpu.whole(bfloat16, m, k), with_layout(gpu.whole(bfloat16, 4, 2 * n, k), layout)
    offs, tokens = gpu.tensor([3, 3, 590, 1050], int32), torch.randint(m, (m,), device="cuda")
    check_each(gpu, "gated.swiglu_stacked", x, w[0])
    check_each(gpu, "gated.linear_gelu_saving", x, w[0])
    check_each(gpu, "experts.experts", x, w.mT, offs)
    check_each(gpu, "experts.routed_swiglu", x, tokens, w, offs)
    check_each(gpu, "experts.experts_weight_grad", x, with_layout(gpu.whole(bfloat16, m, n), layout), offs)


@pytest.mark.parametrize("k", [8, 136])
def test_groups_of_many_short_tiles(gpu, k):
    """On Hopper, a block takes more of the narrow ones than its queue has slots, and its producers run far ahead."""
    m, n, groups = 12000, 1096, 40
    x, w = gpu.whole(bfloat16, m, k), gpu.whole(bfloat16, groups, 2 * n, k)
    offs = uneven_offsets(groups, m - 100, int32, "cuda")
    check_each(gpu, "experts.experts", x, w[:, :n].mT, offs)
    check_each(gpu, "fused.add_experts", x, w[:, :n].mT, offs, gpu.whole(bfloat16, m, n))
    check_each(gpu, "experts.routed_swiglu", x, torch.randint(m, (m,), device="cuda"), w, offs)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_weights_that_stream_past_the_cache(gpu, layout):
    check_each(gpu, "mylib.gemm", gpu.whole(bfloat16, 100, 2048), with_layout(gpu.whole(bfloat16, 2048, 8200), layout))
    w = with_layout(gpu.whole(bfloat16, 16, 1024, 1032), layout)
    check_each(gpu, "experts.experts", gpu.whole(bfloat16, 200, 1024), w, uneven_offsets(16, 200, int32, "cuda"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_float32_groups_that_start_within_a_vector(gpu, layout):
    a, b = gpu.whole(float32, 6, 144, 48), with_layout(gpu.whole(float32, 48, 1024), layout)
    check_each(gpu, "fused.ragged_columns", a, b, gpu.tensor([8, 16, 100, 128, 437, 1024], int32))


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (1, 2)])
def test_convolutions_and_their_gradients(gpu, family, size, stride):
    x, w = gpu.whole(float16, 9, 29, 30, 72).movedim(-1, 1), gpu.whole(float16, 136, size, size, 72).movedim(-1, 1)
    geometry = [stride] * 2, [size // 2] * 2
    grad = gpu.whole(float16, *gpu.conv.conv2d(x, w, None, *geometry).movedim(1, -1).shape).movedim(-1, 1)
    check_each(gpu, "conv.conv2d", x, w, gpu.whole(float16, 136), *geometry)
    check_each(gpu, "conv.conv2d_input", list(x.shape), w, grad, *geometry)
    check_each(gpu, "conv.conv2d_weight", x, list(w.shape), grad, *geometry)


@pytest.mark.parametrize(("channels", "filters", "groups"), [(192, 200, 1), (68, 40, 1), (256, 512, 32), (96, 72, 4)])
def test_weight_gradients_of_few_positions_for_many_results(gpu, family, channels, filters, groups):
    """Hopper stores whole sums down the columns. Split ones, and merged groups, are added up in runs."""
    x, grad = (
        gpu.whole(float16, 3, 9, 10, channels).movedim(-1, 1),
        gpu.whole(float16, 3, 9, 10, filters).movedim(-1, 1),
    )
    check_each(gpu, "conv.conv2d_weight", x, [filters, channels // groups, 3, 3], grad, [1, 1], [1, 1], [1, 1], groups)
