"""Derived backward passes: against finite differences, in training, and where there is none."""

import copy

import opforge
import pytest
import torch
from opforge import _generator
from support import choices_of
from torch import bfloat16, float8_e4m3fn, float32, float64, int32
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode


@pytest.fixture
def on(on_stable):
    return on_stable


def leaves(on, *shapes):
    return [on.random(float64, *shape).requires_grad_() for shape in shapes]


class DerivedCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.kinds = []

    def __torch_dispatch__(self, op, types, positional=(), named=None):
        if "opforge_backward" in op.namespace:
            self.kinds.append(op.__name__.split("_")[0])
        return op(*positional, **named or {})


def test_gradcheck(on):
    ops, offs = on.training, on.tensor([2, 2, 5], int32)
    for function, shapes in [
        (ops.dense_relu, [(2, 3, 5), (4, 5), (4,)]),
        (ops.gated, [(3, 5), (6, 5), ()]),
        (lambda x, w, bias, gain: ops.experts(x, w, offs, bias, gain), [(7, 4), (3, 4, 2), (3, 2), (2,)]),
        (lambda x, w, bias: ops.conv(x, w, bias, 2), [(2, 2, 5, 4), (3, 2, 3, 2), (3,)]),
        (ops.same_conv, [(1, 2, 5, 4), (2, 2, 4, 3)]),
        (ops.norm, [(2, 3, 5), (5,), (5,)]),
        (lambda a: on.dense.bmm(a, a), [(2, 3, 3)]),
    ]:
        assert torch.autograd.gradcheck(function, leaves(on, *shapes))


@pytest.mark.parametrize("op", ["operators", "curves", "activations"])
def test_gradcheck_of_every_function(on, op):
    x, y = (torch.linspace(0.13, 6.4, 12, dtype=float64, device=on.device), on.random(float64, 12))
    x = x if op == "curves" else x * on.tensor([1, -1] * 6)  # all of its choices are computed, and one is a logarithm
    for which in choices_of(op):
        assert torch.autograd.gradcheck(getattr(on.functions, op), (x.requires_grad_(), y.requires_grad_(), which))


def test_at_a_kink_the_gradient_is_pytorchs(on):
    x, y = (
        on.tensor([0.0, 3, -3, 6, -1, 0.25], float64).requires_grad_(),
        on.tensor([1.0, 3, 2, 6, 5, 0.25], float64).requires_grad_(),
    )
    cases = {
        ("activations", i): getattr(functional, name)
        for i, name in [(0, "relu"), (1, "relu6"), (2, "leaky_relu"), (12, "hardswish"), (13, "hardsigmoid")]
    }
    cases |= {
        ("operators", 14): lambda x: torch.minimum(x, y),
        ("operators", 15): lambda x: torch.maximum(x, y),
        ("operators", 16): lambda x: x.clamp(x.new_tensor(-1), y),
        ("operators", 17): lambda x: x.clamp(min=y),
        ("operators", 18): lambda x: x.clamp(max=0.25),
    }
    for (op, which), theirs in cases.items():
        results = getattr(on.functions, op)(x, y, which), theirs(x)
        ours, theirs = (torch.autograd.grad(each.sum(), (x, y), materialize_grads=True) for each in results)
        torch.testing.assert_close(ours, theirs, msg=f"{op} {which}")


def test_an_integer_scalar_is_an_integer_in_backward_too(on):
    text = """
def f(a: int8[M, K], b: int8[K, N], scale: float32[N], ids: int32[N], chosen: Scalar, gain: Scalar) -> float32:
    return where(ids == chosen, (a @ b) * scale * (gain // 2), 0)
"""
    op = opforge.load_inline(f"integer_scalars_{on.device}", text).f
    a, b = on.tensor([[1, 2]], torch.int8), on.tensor([[3, 3], [4, 4]], torch.int8)
    chosen = 2**24 + 1  # float32 cannot tell it from the other id
    scale, ids = on.tensor([1, 1]).requires_grad_(), on.tensor([chosen - 1, chosen], int32)
    for function in (op, torch.compile(lambda *given: op(*given), backend="aot_eager", fullgraph=True)):
        (gradient,) = torch.autograd.grad(function(a, b, scale, ids, float(chosen), 5).sum(), scale)
        assert gradient.tolist() == [0, 22]


def test_the_gradient_of_a_sum_has_stride_0(on):
    a, b = (on.whole(bfloat16, *shape).requires_grad_() for shape in [(40, 24), (24, 56)])
    ours, theirs = (torch.autograd.grad(product(a, b).sum(), (a, b)) for product in (on.mylib.gemm, torch.mm))
    assert all(map(torch.equal, ours, theirs))


def test_a_small_model_trains_to_its_eager_twins_loss(on):
    def fused(x, p):
        y = on.training.conv(x, p[0], p[1], 2).flatten(1)
        y = on.training.gated(on.training.norm(y, p[2], p[3]), p[4], p[5])[0]
        return on.training.dense(y, p[6], p[7])

    def eager(x, p):
        y = functional.gelu(functional.conv2d(x, p[0], p[1], 2, 1)).flatten(1)
        gate, up = functional.linear(functional.layer_norm(y, [64], p[2], p[3]), p[4]).chunk(2, -1)
        return functional.linear(functional.silu(gate * p[5]) * up, p[6], p[7])

    x, labels = on.random(float64, 32, 3, 8, 8), torch.randint(5, (32,), device=on.device)
    start = [
        (each.detach() / 4).requires_grad_()
        for each in leaves(on, (4, 3, 3, 3), (4,), (64,), (64,), (32, 64), (), (5, 16), (5,))
    ]
    losses = []
    for model in (fused, eager):
        parameters = copy.deepcopy(start)
        optimiser = torch.optim.SGD(parameters, lr=0.2, momentum=0.5)
        losses.append([])
        for _ in range(60):
            optimiser.zero_grad()
            loss = functional.cross_entropy(model(x, parameters), labels)
            loss.backward()
            optimiser.step()
            losses[-1].append(loss.item())
    assert losses[0] == pytest.approx(losses[1], rel=1e-8)
    assert losses[0][-1] < losses[0][0] / 10


def test_only_what_is_asked_for_is_computed_and_saved(on):
    x, w, bias = (on.random(float64, *shape) for shape in [(3, 5), (4, 5), (4,)])
    for op, wanted, kinds, saves in [
        (on.training.dense, x, ["product"], [w]),
        (on.training.dense, bias, ["product"], []),
        (on.training.dense_relu, w, ["chain", "product"], [bias, w, x]),
    ]:
        saved = []
        wanted.requires_grad_()
        with torch.autograd.graph.saved_tensors_hooks(
            lambda each, saved=saved: saved.append(each) or each, lambda each: each
        ):
            result = op(x, w, bias)
        with DerivedCalls() as calls:
            result.sum().backward()
        wanted.requires_grad_(False)
        assert calls.kinds == kinds
        assert [each.data_ptr() for each in saved] == [each.data_ptr() for each in saves]


def test_inference_builds_no_backward(on, monkeypatch):
    library = opforge.load_inline(f"unbuilt_{on.device}", "def f(x: float32[N]) -> float32: return x * x * 1.2345")
    monkeypatch.setenv("CXX", "/no/compiler")
    result = library.f(on.random(float32, 3).requires_grad_())
    with pytest.raises(opforge.BuildError, match="/no/compiler"):
        result.sum().backward()


def test_a_long_column_sum_repeats_bit_for_bit(on):
    x, bias = on.random(bfloat16, 20000, 72), on.random(bfloat16, 72).requires_grad_()
    grad, result = on.random(bfloat16, 20000, 72), on.pointwise.bias_gelu(x, bias)
    first, *others = (torch.autograd.grad(result, bias, grad, retain_graph=True)[0] for _ in range(4))
    assert all(torch.equal(first, each) for each in others)


def test_where_there_is_no_derivative_backward_names_the_op(on):
    x, w = on.random(float8_e4m3fn, 4, 16).requires_grad_(), on.random(float8_e4m3fn, 8, 16)
    result = on.quantised.linear_fp8(x, w, on.random(float32, 4, 1), on.random(float32, 8))
    with pytest.raises(RuntimeError, match="quantised::linear_fp8 has no derivative for x: it is an fp8 operand"):
        result.sum().backward()
    table, rows = on.random(bfloat16, 9, 8).requires_grad_(), on.tensor([1, 1], torch.int64)
    result = on.windows.routed(table, rows, on.random(bfloat16, 4, 8), on.random(float32, 2, 1))
    with pytest.raises(RuntimeError, match="windows::routed has no derivative for x: it is a gathered table"):
        result.sum().backward()


@pytest.mark.parametrize("name", ["my_opforge_backward", "opforge_backward_mine"])
def test_a_library_named_like_a_derived_one_gives_no_silent_zeros(name):
    library = opforge.load_inline(name, "def f(x: float32[N]) -> float32: return 3 * x")
    with pytest.raises(RuntimeError, match="has no derivative for x: its library's name"):
        library.f(torch.ones(2, requires_grad=True)).sum().backward()


def test_the_generator_knows_a_derived_library_by_the_name_that_load_gives_it():
    text = "def f(x: float32[N]) -> float32: return x * x"
    assert _generator.bundle(_generator.Description("lib", "lib.op", text.encode()), "stable").derived
    assert not _generator.bundle(_generator.Description.of_derived("f", text), "stable").derived


def test_other_derivatives_are_refused(on):
    x, w = leaves(on, (3, 5), (4, 5))
    with pytest.raises(NotImplementedError, match="training::dense has no forward-mode derivative"):
        torch.func.jvp(lambda x: on.training.dense(x, w), (x,), (x,))
    for power in (1, 2):  # with 1, the gradient that comes in is a constant
        (first,) = torch.autograd.grad((on.training.dense(x, w) ** power).sum(), x, create_graph=True)
        with pytest.raises(RuntimeError, match="training::dense has no second derivative"):
            (first.sum() + w.sum()).backward()


def test_a_saved_argument_that_changes_is_noticed(on):
    x, w = leaves(on, (3, 5), (4, 5))
    result = on.training.dense(x, w)
    with torch.no_grad():
        w += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_gradients_for_each_sample_under_torch_func(on):
    x, w = on.random(float64, 6, 5), on.random(float64, 4, 5)

    def per_sample(layer):
        return torch.vmap(torch.func.grad(lambda w, x: layer(x, w).sum()), (None, 0))(w, x)

    torch.testing.assert_close(per_sample(on.training.dense_relu), per_sample(lambda x, w: (w @ x).relu()))
