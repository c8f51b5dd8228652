"""Lists of independent products."""

import random

import pytest
import torch
from support import kernels_run_by
from torch import bfloat16, float32, int8


def operands(on, shapes):
    return [[on.whole(bfloat16, *(shape[i] for i in axes)) for shape in shapes] for axes in [(0, 2), (2, 1), (0, 1)]]


def assert_exact(results, a, b, c):
    for result, *each in zip(results, a, b, c, strict=True):
        assert torch.equal(result, (2 * each[0].double() @ each[1].double() - each[2]).bfloat16())


def test_each_item_has_its_own_sizes(on_each):
    a, b, c = operands(on_each, [(5, 7, 3), (130, 264, 200), (0, 8, 8), (9, 16, 0), (1, 1, 1), (64, 65, 136)])
    assert_exact(on_each.experts.gemm_list(a, b, c, 2, -1), a, b, c)


def test_more_items_than_a_launch_holds(on_each):
    rng = random.Random(0)
    a, b, c = operands(on_each, [[rng.choice([8, 24, 33, 136]) for _ in range(3)] for _ in range(250)])
    assert_exact(on_each.experts.gemm_list(a, b, c, 2, -1), a, b, c)


def test_large_items_share_one_launch(on_gpu, family):
    a, b, c = operands(on_gpu, [(900 + 77 * i, 2056 - 120 * i + i % 2 * 8, 72 + 64 * i) for i in range(12)])
    c[3] = c[3].T.contiguous().T  # its tiles end another way than its neighbours' do
    results = []
    assert len(kernels_run_by(lambda: results.extend(on_gpu.experts.gemm_list(a, b, c, 2, -1)))) == 1
    assert_exact(results, a, b, c)


def test_a_graph_replays_with_new_inputs(on_gpu, family):
    a, b, c = operands(on_gpu, [(40, 72, 136), (33, 35, 37), (300, 8, 16)])
    on_gpu.experts.gemm_list(a, b)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = on_gpu.experts.gemm_list(a, b, c, 2, -1)
    for each in a:
        each.copy_(on_gpu.whole(bfloat16, *each.shape))
    on_gpu.experts.gemm_list(*operands(on_gpu, [(8, 8, 8)]))
    graph.replay()
    assert_exact(results, a, b, c)


def test_a_lazily_negated_item_of_an_optional_list(on):
    x, w = on.random(int8, 3, 4), on.random(int8, 6, 4)
    shift = torch.randn(3, dtype=torch.complex64, device=on.device).conj().imag
    assert shift.is_neg()
    on.check("fused.listed", [x], [w], on.random(float32), [shift])


def test_empty_lists_beside_a_shared_tensor(on):
    assert on.fused.listed([], [], on.random(float32)) == ([], [])


def test_errors_name_the_item(on):
    a, b, c = operands(on, [(5, 7, 3), (4, 6, 2)])
    with pytest.raises(RuntimeError, match=r"gemm_list: c must have 2 tensors \(as a has\), got 1"):
        on.experts.gemm_list(a, b, c[:1])
    with pytest.raises(RuntimeError, match=r"in item 1 of the lists, b must be bfloat16\[K, N\] with K = 2 \(from a\)"):
        on.experts.gemm_list(a, [b[0], b[0]])
    with pytest.raises(RuntimeError, match=r"in item 1 of the lists, a must be bfloat16\[M, K\], got int8"):
        on.experts.gemm_list([a[0], a[1].to(int8)], b)
    with pytest.raises(RuntimeError, match=r"b must have 2 tensors \(as a has\), got 1"):
        on.experts.gemm_list([each.to("meta") for each in a], [b[0].to("meta")])


def test_items_on_two_devices_are_refused(on_gpu):
    a, b, _ = operands(on_gpu, [(5, 7, 3), (4, 6, 2)])
    with pytest.raises(
        RuntimeError, match="in item 1 of the lists, the tensors must be on the same device as in item 0"
    ):
        on_gpu.experts.gemm_list([a[0], a[1].cpu()], [b[0], b[1].cpu()])


def test_compiles_whole(on):
    a, b, c = operands(on, [(5, 7, 3), (4, 6, 2)])
    gemm_list = on.experts.gemm_list
    torch.compiler.reset()
    compiled = torch.compile(
        lambda a, b, c: gemm_list(a, b, c, 2, -1), backend="aot_eager", fullgraph=True, dynamic=True
    )
    assert_exact(compiled(a, b, c), a, b, c)
