"""An op among PyTorch's streams, graphs, threads, devices and tracing."""

from concurrent.futures import ThreadPoolExecutor

import opforge
import pytest
import torch
from opforge._reference.awkward import awkward_calls
from support import DEFINITIONS
from torch import bfloat16, float32, int8
from torch.utils._pytree import tree_map_only


def split_operands(on):
    """Few tiles and a long, unaligned K: the call repacks, splits and reduces, all through its workspace."""
    return on.random(bfloat16, 33, 9001), on.random(bfloat16, 9001, 300)


def test_follows_the_current_stream_without_a_sync(on_gpu):
    a, b = split_operands(on_gpu)
    expected = on_gpu.mylib.gemm(a, b)
    late = torch.zeros_like(a)
    on_gpu.pointwise.gelu(a)
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for cycles in (0, 2_000_000_000):  # the first turn fills the allocator's pool for this stream
            torch.cuda._sleep(cycles)
            results = None
            late.zero_().copy_(a)
            results = on_gpu.mylib.gemm(late, b), on_gpu.pointwise.gelu(late)
            late.zero_()
        assert not side.query()
    side.synchronize()
    assert torch.equal(results[0], expected)
    assert torch.equal(results[1], on_gpu.pointwise.gelu(a))


@pytest.mark.gpu
def test_a_library_may_launch_its_first_kernel_while_a_graph_is_captured():
    triple = opforge.load_inline("first_in_graph", "def triple(x: float32[N]) -> float32: return 3 * x").triple
    x = torch.arange(5.0, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = triple(x)
    graph.replay()
    assert result.tolist() == [0, 3, 6, 9, 12]


def test_a_graph_replays_with_new_inputs_between_other_calls(on_gpu, family):
    a, b = split_operands(on_gpu)
    gemm, gelu = on_gpu.mylib.gemm, on_gpu.pointwise.gelu
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = gelu(gemm(a, b))
    for _ in range(3):
        a.normal_()
        graph.replay()
        gemm(*split_operands(on_gpu))
        assert torch.equal(result, gelu(gemm(a, b)))


@pytest.mark.parametrize("kind", ["plain", "paired", "grouped"])
def test_threads_and_streams_share_no_workspace(on, kind):
    problems = [split_operands(on) for _ in range(4)]
    gemm = on.mylib.gemm
    if kind == "paired":
        gemm, problems = on.gated.swiglu_stacked, [(a, b.T) for a, b in problems]
    if kind == "grouped":
        gemm = on.experts.experts
        problems = [
            (a, b.view(3, 9001, 100), on.tensor([i, 5 * i, 30], torch.int32)) for i, (a, b) in enumerate(problems)
        ]
    serial = [gemm(*problem).cpu() for problem in problems]

    def repeat(problem):
        if on.device == "cpu":
            return [gemm(*problem) for _ in range(2)]
        with torch.cuda.stream(torch.cuda.Stream()):
            return [result.cpu() for result in [gemm(*problem) for _ in range(50)]]

    with ThreadPoolExecutor(4) as pool:
        for expected, results in zip(serial, pool.map(repeat, problems), strict=True):
            assert all(torch.equal(result, expected) for result in results)


def test_runs_on_its_tensors_device_and_leaves_the_current_one(on_gpu):
    """With one GPU this shows that a thread which never touched CUDA works; with two, the rest."""
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    a = on_gpu.random(int8, 256, 256).to(device)
    gemm = on_gpu.mylib.gemm
    with ThreadPoolExecutor(1) as pool:
        result, current = pool.submit(lambda: (gemm(a, a.T), torch.cuda.current_device())).result()
    assert (result.device, current) == (device, 0)
    assert torch.equal(result.double(), a.double() @ a.T.double())


@pytest.mark.parametrize("library", DEFINITIONS)
def test_fake_kernels_agree_with_real_ones(on, library):
    def layout(tensor):
        if isinstance(tensor, tuple | list):
            return [layout(each) for each in tensor]
        return tensor if tensor is None else (tensor.dtype, tensor.shape, tensor.stride(), tensor.device)

    mode = torch._subclasses.FakeTensorMode()
    for definition in DEFINITIONS[library]:
        op = getattr(getattr(on, library), definition.name)
        for choices in definition.variants():
            for arguments in list(awkward_calls(definition, choices, on.device))[::3]:
                fakes = tree_map_only(torch.Tensor, mode.from_tensor, arguments)
                assert layout(op(**fakes)) == layout(op(**arguments)), definition.name


def test_a_fake_kernel_refuses_what_the_real_one_would(on):
    a = torch.empty(4, 5, dtype=int8, device="meta")
    with pytest.raises(RuntimeError, match=r"mylib::gemm: the arguments \(a: int8\[4, 5\], b: int8\[4, 5\]\) fit none"):
        on.mylib.gemm(a, a)
    with pytest.raises(RuntimeError, match="b must be on meta"):
        on.mylib.gemm(a, on.random(int8, 5, 4))


def test_a_fake_kernel_checks_scalars(on):
    x = torch.empty(4, dtype=torch.int32, device="meta")
    with pytest.raises(RuntimeError, match="offsets must have 2 values, got 3"):
        on.language.counted(x, 1, [1, 2, 3])
    with pytest.raises(RuntimeError, match="divisor must be positive, got 0"):
        on.language.thirds(x.float().expand(4, 4), x.float(), 0)


def test_opcheck(on):
    torch.library.opcheck(on.mylib.gemm, (on.random(int8, 5, 7), on.random(int8, 7, 3)))
    torch.library.opcheck(on.language.axpy, tuple(on.random(float32, 6) for _ in range(3)))


def test_one_compiled_graph_serves_every_size(on):
    graphs = []
    gemm, gelu = on.mylib.gemm, on.pointwise.gelu

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    compiled = torch.compile(lambda a, b: gelu(gemm(a, b)), backend=backend, fullgraph=True, dynamic=True)
    for m in (5, 9, 40):
        a, b = on.random(bfloat16, m, 16), on.random(bfloat16, 16, m + 2)
        assert torch.equal(compiled(a, b), gelu(gemm(a, b)))
    assert len(graphs) == 1
