"""Calls that take every path of the kernels, for compute-sanitizer to watch.

Tensors are made on the CPU, so that each has an allocation of exactly its size and few other kernels run.
"""

import functools
import os

import torch
from opforge._referee import Referee
from support import Libraries
from torch import bfloat16, float8_e4m3fn, float16, float32, float64, int8, int32, uint8

ops = Libraries("stable", "cpu")


def random(dtype, *shape):
    return ops.random(dtype, *shape).cuda()


def with_many_tiles(*cases):
    """Only Hopper's blocks take several tiles. Elsewhere, more of them would add time and no path."""
    return cases if os.environ["OPFORGE_KERNELS"] == "sm90" else ()


def is_typical(kernel):
    """One for each height and cluster at two widths, of which one ends within a box."""
    return kernel.splits == 1 and (kernel.family != "sm90" or kernel.tile[1] in (64, 160))


def run_each_kernel(library, op, *arguments, wanted=is_typical):
    call = functools.partial(getattr(getattr(ops, library), op), *arguments)
    with Referee(library) as referee:
        for problem, kernels in referee.candidates(call).items():
            for kernel in filter(wanted, kernels):
                referee.forcing(problem, kernel, call)()


run_each_kernel("mylib", "gemm", random(bfloat16, 200, 72), random(bfloat16, 72, 200), random(bfloat16, 200, 200))
run_each_kernel("gated", "linear_gelu_saving", random(bfloat16, 70, 72), random(bfloat16, 67, 72), random(bfloat16, 67))
for m, n in with_many_tiles((4100, 1032)):  # with a tail
    a, b = random(bfloat16, m, 520), random(bfloat16, 520, n)
    run_each_kernel("mylib", "gemm", a, b, wanted=lambda kernel: (kernel.tile, kernel.cluster) == ((128, 256), (2, 1)))
for m, n in with_many_tiles((1100, 1000)):  # in a fine width
    x, w, residual = random(bfloat16, m, 72), random(bfloat16, n, 72), random(bfloat16, m, n)
    run_each_kernel("dense", "linear_gelu", x, w, None, residual, wanted=lambda kernel: kernel.tile == (128, 112))
for m, n in with_many_tiles((277, 4360), (277, 4301)):  # flipped
    x, w, bias = random(bfloat16, m, 72), random(bfloat16, n, 72), random(bfloat16, n)
    run_each_kernel("dense", "linear_gelu", x, w, bias, wanted=lambda kernel: kernel.tile[0] == 144)
for m, n in with_many_tiles((1500, 1032)):  # flipped, in groups
    x, w, offs = random(bfloat16, m, 72), random(bfloat16, 4, n, 72).mT, torch.tensor([3, 3, 190, m]).int().cuda()
    run_each_kernel("experts", "experts", x, w, offs, wanted=lambda kernel: kernel.tile[0] == 176)
    x, w = random(bfloat16, m, 1032), random(bfloat16, 4, n, 1032).mT  # that change places
    run_each_kernel("experts", "experts", x, w, offs, wanted=lambda kernel: kernel.tile == (256, 128))
for m, n in with_many_tiles((5, 2999), (5, 5000)):  # in tiles narrower than their instructions
    ops.dense.linear_gelu(random(bfloat16, m, 72), random(bfloat16, n, 72), None, random(bfloat16, m, n))
run_each_kernel("dense", "bmm", random(float32, 1, 36, 144).mT, random(float32, 1, 140, 36).mT)
run_each_kernel("dense", "bmm_tf32", random(float32, 1, 72, 140).mT, random(float32, 1, 72, 200))
image, filters = random(float16, 4, 9, 9, 64).movedim(-1, 1), random(float16, 72, 1, 1, 64).movedim(-1, 1)
run_each_kernel("conv", "conv2d", image, filters)
ops.conv.conv2d_input(image.shape, filters, random(float16, 4, 72, 5, 5), 2)  # three of its phases have no taps

# Row scales past the last whole tile; repacked operands; split K; more steps than stages.
for m, n, k in [*with_many_tiles((2100, 2064, 16), (1100, 1552, 144)), (77, 144, 2320), (67, 131, 259), (3, 10, 4098)]:
    vectors = random(float32, m, 1), random(float32, n), random(bfloat16, n)
    ops.quantised.linear_w8a8(random(int8, m, k), random(int8, n, k), *vectors)
for dtype in with_many_tiles(int8, bfloat16):  # repacked several rows to a thread
    ops.mylib.gemm(random(dtype, 4000, 1027), random(dtype, 1027, 16))
    ops.mylib.gemm(random(dtype, 16, 1027), random(dtype, 1027, 4204))
for m, n, k in [(72, 136, 200), (33, 35, 37)]:
    ops.quantised.linear_fp8(
        random(float8_e4m3fn, m, k), random(float8_e4m3fn, n, k), random(float32, m, 1), random(float32, n)
    )
    ops.mylib.gemm(random(int8, k, m).T, random(int8, k, n), random(int32, m, n))
    ops.mylib.gemm(random(bfloat16, k, m).T, random(bfloat16, k, n), random(bfloat16, m, n))
    ops.dense.bmm_tf32(random(float32, 2, m, k), random(float32, 2, k, n))
    ops.dense.bmm(random(float64, 2, m, k), random(float64, 2, k, n))
    ops.pointwise.bias_gelu(random(bfloat16, m, n), random(bfloat16, n))
    ops.pointwise.quantise(random(float32, 3, n, m).mT, random(float32, 3, m, 1))

# Groups that are cut short, fall and overrun; tokens out of range; pairs, whole and split; second results; lists.
for m, n, k, offsets in [
    (300, 136, 200, [3, 3, 190, 250]),
    (140, 40, 72, [2**30, 5]),
    *with_many_tiles((2500, 1032, 72, [2**30, 5])),
    (67, 35, 37, [-4, 50, 20, 60]),
    (70, 8, 8, [group // 4 for group in range(300)]),
]:
    offs, groups = torch.tensor(offsets, dtype=int32).cuda(), len(offsets)
    x, w = random(bfloat16, m, k), random(bfloat16, groups, 2 * n, k)
    ops.experts.experts_weight_grad(x, ops.experts.experts(x, w.mT, offs), offs)
    ops.experts.routed_swiglu(x, torch.randint(-9, m + 9, (m,)).cuda(), w, offs)
    vectors = random(float32, m, 1), random(float32, groups, n), random(bfloat16, groups, n)
    ops.experts.experts_w8a8(random(int8, m, k), random(int8, groups, n, k), offs, *vectors)
    ops.gated.swiglu_stacked(x, w[0], random(bfloat16, 2 * n))
    ops.gated.linear_gelu_saving(x, w[0])
    ops.experts.gemm_list([x, x[:9], x[:, :0]], [w[0].T, w[1, :33].T, w[1, :, :0].T])
ops.gated.swiglu_stacked(random(bfloat16, 3, 4104), random(bfloat16, 50, 4104))

# Rows that part of a warp, several warps and a whole block share, and one too long to hold.
for length in (5, 200, 1031, 4096, 16391):
    x = random(bfloat16, 3, length)
    ops.rows.add_norm_int8(x, random(bfloat16, length, 3).T, random(bfloat16, length))
    ops.rows.softmax(x)

# Patches: aligned, packed, folded, grouped, depthwise and windowed, with both gradients; then indices out of range.
for channels, filters, groups, stride in [
    (64, 64, 1, 1),
    (45, 20, 1, 2),
    (3, 32, 1, 2),
    (32, 48, 2, 1),
    (24, 24, 24, 2),
    (7, 7, 7, 1),
    (6, 12, 6, 1),
    (3, 20, 1, 1),
]:
    x = random(float16, 2, 11, 13, channels).movedim(-1, 1)
    w = random(float16, filters, 3, 3, channels // groups).movedim(-1, 1)
    y = ops.conv.conv2d(x, w, random(float16, filters), stride, 1, 1, groups)
    ops.conv.conv2d_input(x.shape, w, y, stride, 1, 1, groups)
    ops.conv.conv2d_weight(x, w.shape, y, stride, 1, 1, groups)
ops.conv.conv2d_weight(random(float16, 2, 8, 20, 21), [8, 1, 7, 7], random(float16, 2, 8, 20, 21), 1, 3, 1, 8)
ops.conv.conv2d(random(float16, 41, 40, 39, 21), random(float16, 40, 1, 3, 7), None, 1, 3, 1, 40)  # walks of two runs
ops.conv.conv2d_int8(random(int8, 2, 3, 9, 9), random(int8, 48, 3, 3, 3), random(float32, 48), None, 1, 1)
ops.conv.conv2d_int8(random(int8, 600, 3, 13, 13), random(int8, 40, 3, 3, 3), random(float32, 40), None, 1, 1)
for batch in with_many_tiles(16):
    ops.conv.conv2d(random(float16, batch, 8, 128, 128), random(float16, 8, 8, 3, 3))  # B stays in its stages
    ops.conv.conv2d(random(float16, batch, 32, 32, 64).movedim(-1, 1), random(float16, 152, 64, 3, 3), None, 1, 1)
ops.windows.zero_point(random(uint8, 2, 5, 9, 9), random(int8, 7, 5, 3, 3), 128)
index, out_index = (torch.randint(-5, 55, (3, size, 4, 4), dtype=int32).cuda() for size in (2, 1))
for channels in (8, 5):
    table, w = random(float16, 50, channels), random(float16, 16, channels, 2, 1, 1)
    ops.conv.sparse_conv(table, index, w, random(float16, 50, 16), out_index)

# Filters that reach far; a filter's gradient stored whole, and added up in runs of merged groups.
x, w = random(float16, 1, 9, 9, 64).movedim(-1, 1), random(float16, 72, 3, 3, 64).movedim(-1, 1)
ops.conv.conv2d_weight(x, w.shape, ops.conv.conv2d(x, w, None, 1, 20, 20), 1, 20, 20)
x = random(float16, 1, 4, 4, 384).movedim(-1, 1)
ops.conv.conv2d_weight(x, [384, 8, 3, 3], x, 1, 1, 1, 48)

# A forced family leaves out the dot kernel, the thin one and the narrow one.
if os.environ.pop("OPFORGE_KERNELS") == "simt":
    run_kernels_along_k = functools.partial(run_each_kernel, wanted=lambda kernel: kernel.tile[0] == 8)
    for m, n, k in [(1, 5, 1600), (11, 7, 1602), (11, 7, 333), (11, 7, 4112)]:
        run_kernels_along_k("gated", "swiglu_stacked", random(bfloat16, m, k), random(bfloat16, 2 * n, k))
        run_kernels_along_k("mylib", "gemm", random(int8, m, k), random(int8, k, n), random(int32, m, n))
        run_kernels_along_k("mylib", "gemm", random(int8, m, k), random(int8, n, k).T)
    for channels, filters, groups, stride in [(16, 40, 1, 1), (12, 8, 1, 2), (80, 80, 10, 1), (33, 22, 11, 2)]:
        x = ops.random(float16, 7, 6, 5, channels).index_fill(0, torch.tensor(3), torch.inf).cuda().movedim(-1, 1)
        w = random(float16, filters, 3, 3, channels // groups).movedim(-1, 1)
        y = ops.conv.conv2d(x, w, random(float16, filters), stride, 1, 1, groups)
        ops.conv.conv2d_input(x.shape, w, y, stride, 1, 1, groups)
    ops.conv.conv2d_int8(random(int8, 600, 16, 16, 16), random(int8, 8, 16, 3, 3), random(float32, 8), None, 1, 1)
torch.cuda.synchronize()
print("all calls made")
