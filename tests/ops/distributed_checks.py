"""What each of several ranks checks, over gloo. test_distributed.py starts them."""

import copy
import sys

import torch
from support import Libraries
from torch import distributed, float64
from torch.nn import functional

on = Libraries("stable", "cpu")
ops = on.training  # before DTensor is imported, as in most programs

from torch.distributed.tensor import DeviceMesh, Partial, Replicate, Shard, distribute_tensor  # noqa: E402
from torch.distributed.tensor.debug import CommDebugMode  # noqa: E402

rank, ranks, rendezvous = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
distributed.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=ranks)
mesh = DeviceMesh("cpu", list(range(ranks)))
torch.manual_seed(0)


def spread(tensor, placement):
    return distribute_tensor(tensor.detach(), mesh, [placement]).requires_grad_(tensor.requires_grad)


def check(function, shapes, placements, *, gives=None):
    """With `gives`, each rank must work alone, and the result must lie so."""
    whole = [on.random(float64, *shape).requires_grad_() for shape in shapes]
    parts = list(map(spread, whole, placements))
    with CommDebugMode() as traffic:
        result = function(*parts)
    assert gives is None or (result.placements, traffic.get_total_counts()) == ((gives,), 0), (
        result.placements,
        traffic.get_comm_counts(),
    )
    results = result.full_tensor(), function(*whole)
    torch.testing.assert_close(*results)
    ours, theirs = (
        torch.autograd.grad(each.square().sum(), leaves) for each, leaves in zip(results, (parts, whole), strict=True)
    )
    torch.testing.assert_close([each.full_tensor() for each in ours], list(theirs))


layer = [(4, 3, 8), (6, 8), (6,)]
check(ops.dense_relu, layer, [Replicate(), Shard(0), Shard(0)], gives=Shard(2))  # column-parallel
check(ops.dense_relu, [(4, 3, 8), (7, 8), (7,)], [Replicate(), Shard(0), Shard(0)], gives=Shard(2))  # unevenly
check(ops.dense, layer[:2], [Shard(2), Shard(1)], gives=Partial())  # row-parallel
check(ops.dense_relu, layer, [Shard(0), Replicate(), Replicate()], gives=Shard(0))
check(
    lambda x, up, down: ops.dense(ops.dense_relu(x, up), down),
    [(5, 8), (12, 8), (8, 12)],
    [Replicate(), Shard(0), Shard(1)],
    gives=Partial(),
)

# A bias, a ReLU or a norm must see the whole sum.
check(ops.dense, layer, [Shard(2), Shard(1), Replicate()])
check(ops.dense_relu, layer[:2], [Shard(2), Shard(1)])
check(ops.norm, [(4, 8), (8,), (8,)], [Shard(1), Shard(0), Shard(0)])
check(ops.norm, [(4, 8), (8,), (8,)], [Shard(0), Replicate(), Replicate()], gives=Shard(0))
check(lambda *tensors: ops.gated(*tensors)[0], [(4, 8), (12, 8), ()], [Replicate(), Shard(0), Replicate()])
images = [(4, 2, 5, 5), (6, 2, 3, 3), (6,)]
check(ops.conv, images, [Shard(0), Replicate(), Replicate()], gives=Shard(0))
check(ops.conv, images, [Replicate(), Shard(0), Shard(0)], gives=Shard(1))
check(ops.conv, images, [Shard(2), Replicate(), Replicate()])


class Layer(torch.nn.Linear):
    def forward(self, x):
        return ops.dense_relu(x, self.weight, self.bias)


model, x = Layer(8, 6, dtype=float64), on.random(float64, 2 * ranks, 8)
twin = copy.deepcopy(model)
parallel = torch.nn.parallel.DistributedDataParallel(model)
parallel(x.chunk(ranks)[rank]).mean().backward()
functional.linear(x, twin.weight, twin.bias).relu().mean().backward()
torch.testing.assert_close([each.grad for each in model.parameters()], [each.grad for each in twin.parameters()])

distributed.destroy_process_group()
print("all checks passed")
