"""What only a GPU can show: large and chained calls, huge tensors, fp8 accuracy and memory safety."""

import itertools
import re
import shutil

import pytest
import torch
from opforge._reference.inputs import with_layout
from support import ROOT, Libraries, kernels_run_by, run_python
from torch import bfloat16, float8_e4m3fn, float16, float32, int8, int32, uint8

pytestmark = pytest.mark.gpu

# Between them these take every instance, with clusters, odd tile counts, several waves, split K, and a B that stays.
SHAPES = [
    (4224, 4104, 520),
    (2900, 2817, 264),
    (520, 3848, 2056),
    (6304, 768, 1024),
    (1000, 1000, 1000),
    (1, 4096, 4104),
    (40, 520, 9000),
    (90001, 72, 136),
]
INSTANCES = {"sm90": {"128, 256", "192, 192"}, "sm80": {"128, 128", "64, 128"}, "simt": {"32, 128"}}


@pytest.fixture
def gpu():
    return Libraries("stable", "cuda")


def test_forcing_a_family_runs_all_of_its_instances_and_no_other(gpu, family):
    operands = [(gpu.whole(bfloat16, m, k), gpu.whole(bfloat16, n, k).T) for m, n, k in SHAPES]
    names = " ".join(kernels_run_by(lambda: [gpu.mylib.gemm(a, b) for a, b in operands]))
    assert set(re.findall(r"opforge::(\w+)::Layout<(\d+, \d+)>", names)) == {
        (family, tile) for tile in INSTANCES[family]
    }
    assert "ReduceSplits" in names


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_large_products_are_exact(gpu, family, shape):
    m, n, k = shape
    cases = [
        (int8, lambda a, b, c: gpu.mylib.gemm(a, b, c.int()), int32),
        (bfloat16, lambda a, b, c: gpu.mylib.gemm(a, b, c.bfloat16()), bfloat16),
        (float8_e4m3fn, lambda a, b, c: gpu.products.wide(a, b) + c, float32),
        (float32, lambda a, b, c: gpu.dense.bmm_tf32(a[None], b[None])[0] + c, float32),
        (float32, lambda a, b, c: gpu.dense.bmm(a[None], b[None])[0] + c, float32),
    ]
    for dtype, op, result_dtype in cases:
        a, b, c = gpu.whole(dtype, m, k), gpu.whole(dtype, k, n), gpu.whole(float32, m, n)
        expected = (a.double() @ b.double() + c).to(result_dtype)
        for a_layout, b_layout in itertools.product(["contiguous", "transposed"], repeat=2):
            assert torch.equal(op(with_layout(a, a_layout), with_layout(b, b_layout), c), expected), (
                dtype,
                a_layout,
                b_layout,
            )


@pytest.mark.parametrize("dtype", [int8, bfloat16, float32], ids=str)
def test_large_operands_are_repacked_from_every_alignment(gpu, family, dtype):
    """At these sizes a thread copies several rows. What lies between the rows must not reach a sum."""
    m, n, k = 2001, 4004, 1027
    op = gpu.dense.bmm_tf32 if dtype == float32 else gpu.mylib.gemm if dtype == int8 else gpu.products.wide
    batch = (2,) if dtype == float32 else ()
    for skew in (0, 1, 4):
        memory = [
            torch.full((*batch, *shape), 99 if dtype == int8 else torch.nan, device="cuda").to(dtype)
            for shape in ((m, k + 4), (k + 1, n + 4))
        ]
        a, b = memory[0][..., skew : skew + k], memory[1][..., :k, skew : skew + n]
        for operand in (a, b):
            operand.copy_(gpu.whole(dtype, *operand.shape))
        assert torch.equal(op(a, b).double(), a.double() @ b.double()), skew


@pytest.mark.parametrize("shape", [(2100, 2064, 272), (300, 3856, 1040)], ids=str)
def test_large_products_with_vectors_and_narrow_results(gpu, family, shape):
    m, n, k = shape
    x, w, scale = gpu.random(int8, m, k), gpu.random(int8, n, k), gpu.random(float32, n) / 4096
    gpu.check("quantised.linear_w8a8", x, w, gpu.random(float32, m, 1), scale, gpu.random(bfloat16, n))
    gpu.check("quantised.linear_requantise", x.view(uint8), w, scale, gpu.random(int32, n))
    gpu.check("products.wide", x.view(uint8), w.view(uint8).T)
    x, w = gpu.random(bfloat16, 2, m // 2, k), gpu.random(bfloat16, n, k) / 16
    gpu.check("dense.linear_gelu", x, w, gpu.random(bfloat16, n), gpu.random(bfloat16, 2, m // 2, n))


def test_the_same_inputs_give_the_same_bits(gpu, family):
    for m, n, k in SHAPES:
        a, b = gpu.random(bfloat16, m, k), gpu.random(bfloat16, k, n)
        first = gpu.products.wide(a, b)
        assert all(torch.equal(gpu.products.wide(a, b), first) for _ in range(5))


def test_a_chain_of_calls_sees_each_earlier_result(gpu, family):
    """Each kernel is launched while the one before it still runs."""
    x = start = gpu.random(bfloat16, 1024, 1024)
    shift = torch.eye(1024, dtype=bfloat16, device="cuda").roll(1, 1)
    for _ in range(100):
        x = gpu.mylib.gemm(x, shift)
    assert torch.equal(x, start.roll(100, 1))


@pytest.mark.parametrize("shape", [(4096, 4288), (4232, 4096)], ids=str)
def test_a_tail_adds_once_and_is_seen_by_the_next_call(gpu, shape):
    """The last columns, or rows, are a second launch that starts before the first has ended."""
    if torch.cuda.get_device_properties().multi_processor_count != 132:
        pytest.skip("these shapes have a tail on 132 multiprocessors")
    m, n = shape
    a, b = gpu.whole(bfloat16, m, 4096), gpu.whole(bfloat16, n, 4096).T
    out = torch.zeros(m, n, device="cuda")
    assert len(kernels_run_by(lambda: gpu.dense.accumulate(out, a, b))) == 2
    assert torch.equal(out.double(), a.double() @ b.double())

    x = start = gpu.random(bfloat16, m, n)
    shift = torch.eye(n, dtype=bfloat16, device="cuda").roll(5, 1)
    for _ in range(20):
        x = gpu.mylib.gemm(x, shift)
    assert torch.equal(x, start.roll(100, 1))


def test_few_unaligned_results_take_one_launch(gpu):
    a, b = gpu.whole(bfloat16, 100, 1002), gpu.whole(bfloat16, 12, 1002).T
    (name,) = kernels_run_by(lambda: gpu.mylib.gemm(a, b))
    assert "dot::Gemm" in name


def test_a_chain_of_strided_gradients_sees_every_phase(gpu, family):
    """A later phase starts to load before the one before it has ended."""
    channels, taps = 64, 2
    w = (
        torch.eye(channels, dtype=float16, device="cuda")
        .roll(1, 1)[:, None, None]
        .repeat(1, taps, taps, 1)
        .movedim(-1, 1)
    )
    for _ in range(20):
        x = start = gpu.whole(float16, 2, 3, 3, channels).movedim(-1, 1)
        for _ in range(5):
            x = gpu.conv.conv2d_input([2, channels, taps * x.shape[2], taps * x.shape[3]], w, x, taps)
        assert torch.equal(x, start.roll(5, 1).repeat_interleave(32, 2).repeat_interleave(32, 3))


def test_fp8_is_as_accurate_as_scaled_mm(gpu, family):
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("torch._scaled_mm needs fp8 hardware")
    one = torch.ones((), device="cuda")
    for size in (256, 2048):
        a, b = (torch.rand(size, 16384, device="cuda").to(float8_e4m3fn) for _ in range(2))
        exact = a.double() @ b.T.double()
        theirs = torch._scaled_mm(a, b.T, one, one, out_dtype=float32, use_fast_accum=False)
        ours_error, their_error = ((each - exact).abs().max() for each in (gpu.products.wide(a, b.T), theirs))
        # The two may add the same float32 partial sums in another order, which moves the last bits.
        assert ours_error <= their_error + 8 * torch.finfo(float32).eps * exact.max()


@pytest.fixture
def room():
    if torch.cuda.mem_get_info()[0] < 12e9:
        pytest.skip("needs 12 GB of GPU memory")
    yield
    torch.cuda.empty_cache()


def sampled_rows(count):
    edges = torch.arange(200, device="cuda")
    return torch.cat([edges, torch.randint(count, (200,), device="cuda"), count - 1 - edges])


@pytest.mark.parametrize("shape", [(2**21 + 77, 32, 1040), (2**21 + 77, 32, 1031), (66000, 32784, 16)], ids=str)
def test_products_of_more_than_2_to_the_31_elements(gpu, family, room, shape):
    m, n, k = shape
    x, w, scale = gpu.random(uint8, m, k), gpu.random(int8, n, k), torch.full((n,), 2**-11, device="cuda")
    rows = sampled_rows(m)
    expected = (x[rows].double() @ w.T.double()).float().mul(scale).round().clamp(0, 255)
    assert torch.equal(gpu.quantised.linear_requantise(x, w, scale)[rows].float(), expected)


def test_a_product_with_more_than_2_to_the_31_rows(gpu, room):
    x = gpu.random(uint8, 2**31 + 5, 1)
    assert torch.equal(gpu.quantised.linear_requantise(x, gpu.tensor([[2]], int8), gpu.tensor([0.5])), x)


def test_elementwise_on_more_than_2_to_the_31_elements(gpu, room):
    x = torch.empty(2**19 + 3, 4099, dtype=bfloat16, device="cuda").uniform_(-100, 100)
    result = gpu.pointwise.quantise(x, torch.full((len(x), 1), 0.5, device="cuda"))
    rows = sampled_rows(len(x))
    assert torch.equal(result[rows].float(), (2 * x[rows].float()).round().clamp(-128, 127))


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_is_silent(family, tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=opforge"]
    code = (ROOT / "tests" / "ops" / "sanitized_calls.py").read_text()
    done = run_python(code, prefix=command, PYTORCH_NO_CUDA_MEMORY_CACHING=1, PYTHONPATH=ROOT / "tests")
    assert "all calls made" in done.stdout
    assert re.search(r"SUMMARY: 0 (errors|hazards)", done.stdout), done.stdout[-4000:]
