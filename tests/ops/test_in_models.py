"""Ops under the compiler, export, autocast, vmap, the FLOP counter and the profiler."""

import pytest
import torch
from support import ROOT, run_python
from torch import bfloat16, float16, float32, float64, int8, int32
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode


@pytest.fixture
def on(on_stable):
    torch.compiler.reset()
    return on_stable


class Block(torch.nn.Module):
    def __init__(self, on, channels):
        super().__init__()
        self.ops = on.training
        self.filters = torch.nn.Parameter(on.random(float64, 4, 3, 3, channels).movedim(-1, 1))
        self.bias = torch.nn.Parameter(on.random(float64, 4))
        self.weight = torch.nn.Parameter(on.random(float64, 6, 4))

    def forward(self, x):
        y = torch.ops.training.conv(x * 2, self.filters, self.bias)
        return torch.ops.training.dense_relu(y.movedim(1, -1), self.weight) + 1


def image(on, batch, channels, size):
    return on.random(float64, batch, size, size + 1, channels).movedim(-1, 1)


@pytest.mark.parametrize("channels", [1, 5])
def test_one_compiled_graph_trains_at_every_size(on, channels):
    model, counter = Block(on, channels), CompileCounterWithBackend("inductor")
    compiled = torch.compile(model, backend=counter, fullgraph=True, dynamic=True)
    for batch, size in [(2, 7), (9, 11), (13, 20)]:
        x = image(on, batch, channels, size).requires_grad_()
        results = compiled(x), model(x)
        torch.testing.assert_close(*results, check_stride=True)
        torch.testing.assert_close(
            *(torch.autograd.grad(each.square().sum(), [x, *model.parameters()]) for each in results)
        )
    assert counter.frame_count == 1


def test_a_cached_compile_follows_an_edited_body(tmp_path):
    code = """
import sys, torch, opforge
f = opforge.load_inline("edited", f"def f(x: float32[N]) -> float32: return x ** {sys.argv[1]}").f
x = torch.tensor([2.0, 2.0], requires_grad=True)
torch.compile(lambda x: f(x), fullgraph=True)(x).backward(torch.ones(2))
print(x.grad[0].item())
"""
    printed = [run_python(code, power, TORCHINDUCTOR_CACHE_DIR=tmp_path).stdout for power in (2, 2, 3)]
    assert list(map(float, printed)) == [4, 4, 12]


def test_cached_inference_follows_an_edited_result(tmp_path):
    code = """
import sys, torch, opforge
f = opforge.load_inline("retyped", f"def f(x: float32[N]) -> {sys.argv[1]}: return {sys.argv[2]}").f
result = torch.compile(lambda x: f(x).double() + 1, fullgraph=True)(torch.ones(2))
print(result.tolist(), torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])
"""
    edits = [("float32", "2 * x"), ("float32", "2 * x"), ("int32", "2 * x"), ("int32", "2 * x[None]")]
    printed = [run_python(code, *edit, TORCHINDUCTOR_CACHE_DIR=tmp_path).stdout.strip() for edit in edits]
    assert printed == ["[3.0, 3.0] 0", "[3.0, 3.0] 1", "[3.0, 3.0] 0", "[[3.0, 3.0]] 0"]


def test_reduce_overhead_replays_forward_and_backward(on):
    if on.device == "cpu":
        pytest.skip("CUDA graphs need a GPU")
    model = Block(on, 3)
    compiled = torch.compile(model, mode="reduce-overhead", fullgraph=True)
    skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    for _ in range(4):
        x = image(on, 2, 3, 9)
        torch.testing.assert_close(
            *(torch.autograd.grad(each(x).square().sum(), [*model.parameters()]) for each in (compiled, model))
        )
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == skips


def test_export_and_aot_inductor(on, tmp_path):
    model = Block(on, 3)
    program = torch.export.export(
        model, (image(on, 2, 3, 9),), dynamic_shapes=({0: torch.export.Dim("batch", max=999)},)
    )
    assert "training.dense_relu" in str(program.graph)
    torch.export.save(program, tmp_path / "model.pt2")
    package = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "compiled.pt2"))
    x = image(on, 5, 3, 9)
    torch.testing.assert_close(torch.export.load(tmp_path / "model.pt2").module()(x), model(x))
    torch.testing.assert_close(torch._inductor.aoti_load_package(package)(x), model(x))


@pytest.mark.parametrize("target", [float16, bfloat16])
def test_autocast_chooses_a_dtype_that_the_op_has(on, target):
    x, w = on.random(float32, 5, 16), on.random(float32, 8, 16).requires_grad_()
    picture, filters = on.random(float32, 1, 2, 5, 5), on.random(float32, 3, 2, 3, 3)
    x8, w8, scales = on.random(int8, 5, 16), on.random(int8, 8, 16), (on.random(float32, 5, 1), on.random(float32, 8))
    bias, wide = on.random(float32, 8), on.random(float64, 1, 4, 4)
    with torch.autocast(on.device, target):
        layer = on.dense.linear_gelu(x, w)
        assert torch.equal(layer, on.dense.linear_gelu(x.to(target), w.to(target)))
        assert on.mylib.gemm(x, w.T.half()).dtype == target
        assert on.conv.conv2d(picture, filters).dtype == float16
        assert on.dense.bmm(wide.float(), wide.float()).dtype == float32
        assert on.dense.bmm(wide, wide).dtype == float64
        assert on.pointwise.gelu(x).dtype == float32
        assert on.rows.rms_norm(layer, bias).dtype == target
        assert on.experts.gemm_list([x], [w.T])[0].dtype == bfloat16
        quantised = on.quantised.linear_w8a8(x8, w8, *scales, bias)
        with pytest.raises(RuntimeError, match="out must be float32"):
            on.dense.accumulate(x[:, :8].half(), x, w.detach().T)
    assert torch.equal(quantised, on.quantised.linear_w8a8(x8, w8, *scales, bias.bfloat16()))
    if target == bfloat16:
        layer.sum().backward()
        assert w.grad.dtype == float32


def calls_made(name, function):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
        result = function()
    return result, sum(
        event.name == name and not any(child.name == name for child in event.cpu_children) for event in profile.events()
    )


@pytest.mark.parametrize(
    ("op", "shapes", "in_dims", "calls"),
    [
        ("dense_relu", [(2, 3, 5), (4, 5), (4,)], (1, None, None), 1),
        ("dense_relu", [(2, 5), (4, 5, 3), (4,)], (None, 2, None), 1),
        ("dense_relu", [(3, 5), (3, 4, 5), (4,)], (0, 0, None), 3),
        ("gated", [(3, 2, 5), (6, 5), ()], (0, None, None), 1),
        ("conv", [(2, 3, 2, 5, 5), (4, 2, 3, 3), (4,)], (1, None, None), 1),
        ("conv", [(2, 2, 5, 5), (3, 4, 2, 3, 3), (3, 4)], (None, 0, 0), 1),
        ("norm", [(2, 5), (3, 5), (5,)], (None, 0, None), 3),
    ],
    ids=str,
)
def test_vmap_is_one_call_where_the_op_comes_apart(on, op, shapes, in_dims, calls):
    function, tensors = getattr(on.training, op), [on.random(float64, *shape) for shape in shapes]
    result, count = calls_made(f"training::{op}", lambda: torch.vmap(function, in_dims)(*tensors))
    each = [
        function(*(x if dim is None else x.select(dim, i) for x, dim in zip(tensors, in_dims, strict=True)))
        for i in range(3)
    ]
    torch.testing.assert_close(
        result, tuple(map(torch.stack, zip(*each, strict=True))) if op == "gated" else torch.stack(each)
    )
    assert count == calls


def test_vmap_over_sizes_that_the_body_reads_lists_and_writes(on):
    x, scale = on.random(float32, 4, 5), on.random(bfloat16, 3, 5)
    shift = on.random(float32, 4)
    result = torch.vmap(lambda each: on.language.affine(x, each, shift))(scale)
    assert torch.equal(result, torch.stack([on.language.affine(x, each, shift) for each in scale]))
    a, b = on.whole(bfloat16, 3, 4, 8), on.whole(bfloat16, 8, 2)
    assert torch.equal(torch.vmap(lambda each: on.experts.gemm_list([each, b.T], [b, b])[0])(a), a @ b)
    out = torch.ones(3, 4, 2, device=on.device)
    torch.vmap(lambda out, a: on.dense.accumulate(out, a, b) or out)(out, a)
    assert torch.equal(out, 1 + (a @ b).float())
    with pytest.raises(RuntimeError, match="writes into out, so vmap must map over that too"):
        torch.vmap(lambda a: on.dense.accumulate(out[0], a, b) or a)(a)


def flops_of(function):
    with FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops()


def test_flops_of_a_backward_pass_that_is_loaded_while_they_are_counted():
    code = """
import sys, torch, opforge
from torch.utils.flop_counter import FlopCounterMode
dense = opforge.load(sys.argv[1]).dense
x, w = (torch.ones(rows, 5, dtype=torch.float64, requires_grad=True) for rows in (6, 4))
with FlopCounterMode(display=False) as counter:
    dense(x, w).sum().backward()
print(counter.get_total_flops())
"""
    assert int(run_python(code, ROOT / "tests/ops/descriptions/training.op").stdout) == 3 * 2 * 6 * 4 * 5


def test_flops_are_counted_as_pytorchs_are(on):
    x, w, bias = (
        on.random(float64, 2, 3, 5).requires_grad_(),
        on.random(float64, 4, 5).requires_grad_(),
        on.random(float64, 4),
    )
    assert flops_of(lambda: on.training.dense(x, w).sum().backward()) == flops_of(
        lambda: functional.linear(x, w).sum().backward()
    )
    picture, filters = on.random(float64, 2, 3, 9, 9), on.random(float64, 4, 3, 3, 2)
    assert flops_of(lambda: on.training.conv(picture, filters, bias, 2)) == flops_of(
        lambda: functional.conv2d(picture, filters, bias, 2, 1)
    )
    x, w, offs = on.random(bfloat16, 7, 8), on.random(bfloat16, 3, 10, 8), on.tensor([1, 4, 6], int32)
    assert flops_of(lambda: on.experts.routed_swiglu(x, torch.arange(6, device=on.device), w, offs)) == 2 * 6 * 10 * 8
    assert flops_of(lambda: on.experts.experts_weight_grad(x, x, offs)) == 2 * 8 * 8 * 7
    assert flops_of(lambda: on.experts.gemm_list([x, w[0]], [x.T, x.T])) == 2 * (7 + 10) * 7 * 8
    assert flops_of(lambda: on.rows.softmax(x)) == 0


def test_the_counter_may_be_imported_after_the_ops():
    code = """
import sys, torch
from support import Libraries
gemm = Libraries("stable", "cpu").mylib.gemm
assert "torch.utils.flop_counter" not in sys.modules and "torch.distributed.tensor" not in sys.modules
from torch.utils.flop_counter import FlopCounterMode
with FlopCounterMode(display=False) as counter:
    gemm(torch.ones(2, 3).half(), torch.ones(3, 5).half())
assert counter.get_total_flops() == 60
"""
    run_python(code, PYTHONPATH=ROOT / "tests")


def test_the_profiler_names_the_op_and_its_backward(on):
    x, w = on.random(float64, 3, 5).requires_grad_(), on.random(float64, 4, 5)
    on.training.dense(x, w).sum().backward()
    with torch.profiler.profile(acc_events=True) as profile:
        on.training.dense(x, w).sum().backward()
        if on.device == "cuda":
            torch.cuda.synchronize()
    names = {event.name for event in profile.events()}
    assert {"training::dense", "training_denseBackward"} <= names
    assert on.device == "cpu" or any("training_library::dense_op" in name for name in names)
