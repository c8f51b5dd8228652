"""Calls that take every path of the kernels, for compute-sanitizer to watch.

Tensors are made on the CPU, so that each has an allocation of exactly its size and few other kernels run.
"""

import torch
from support import Bench
from torch import bfloat16, float8_e4m3fn, float32, float64, int8, int32

ops = Bench("stable", "cpu")


def random(dtype, *shape):
    return ops.random(dtype, *shape).cuda()


# Row scales past the last whole tile, in each tile shape; repacked operands; split K; more steps than stages.
for m, n, k in [(2100, 2064, 16), (1100, 1552, 144), (77, 144, 1296), (67, 131, 259), (3, 10, 4098)]:
    vectors = random(float32, m, 1), random(float32, n), random(bfloat16, n)
    ops.quantised.linear_w8a8(random(int8, m, k), random(int8, n, k), *vectors)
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
ops.dense.bmm(random(float32, 1, 1400, 20), random(float32, 1, 20, 1400))
torch.cuda.synchronize()
print("all calls made")
