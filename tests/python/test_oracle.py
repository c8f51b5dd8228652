"""The oracle must accept what PyTorch computes, and reject what is slightly wrong."""

import pytest
import torch
from opforge._reference import oracle
from opforge._reference.awkward import awkward_calls
from opforge._reference.description import match, read_definitions
from opforge._reference.intervals import convert
from torch.nn import functional

DEFINITIONS = read_definitions(
    b"""
import this_module_does_not_exist
T = float16 | float32
def layer(x: T[M, K], w: T[N, K], bias: T[N] = None) -> T:
    return F.gelu(linear(x, w, bias))
def exact(a: int8[M, K], b: int8[K, N]) -> int32:
    return a @ b
def normalised(x: float32[M, K]) -> float32:
    return layer_norm(x, [K])
def weights(x: float32[M, K]) -> float32:
    return x.softmax(-1)
""",
    "test",
)


def fault(name, result, *arguments):
    call = match(DEFINITIONS, name, *arguments)
    return oracle.find_fault(result, oracle.expected(call)[0], call.result_dtypes[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_small_errors_are_caught(dtype):
    x, w, bias = (torch.randn(shape).to(dtype).float() for shape in [(20, 64), (30, 64), (30,)])

    def check(result):
        return fault("layer", result.to(dtype), x.to(dtype), w.to(dtype), bias.to(dtype))

    right = functional.gelu(x @ w.T + bias)
    assert check(right) is None
    assert check(functional.gelu(x[:, 1:] @ w[:, 1:].T + bias))
    assert check(functional.gelu(x @ w.T + bias, approximate="tanh"))
    assert check(right * (1 + max(2 * torch.finfo(dtype).eps, 1e-5)))
    assert "1 of 600 elements are wrong; [0, 0] is nan" in check(
        right.index_put((torch.tensor(0),) * 2, torch.tensor(torch.nan))
    )
    assert "the result is" in check(right.T)


def test_small_errors_in_a_reduction_are_caught():
    x = torch.randn(4, 1000)
    assert fault("normalised", functional.layer_norm(x, [1000]), x) is None
    assert fault("normalised", (x - x.mean(-1, keepdim=True)) / x.std(-1, keepdim=True), x)  # divides by K - 1
    constant = torch.full((1, 1000), 100.1)
    assert fault("normalised", torch.zeros(1, 1000), constant) is None
    assert fault("normalised", torch.full((1, 1000), 0.002), constant)  # from a mean that is off by one ulp
    assert fault("weights", x.softmax(-1), x) is None
    assert fault("weights", x.exp() / x[:, 1:].exp().sum(-1, keepdim=True), x)


def test_integers_have_no_tolerance():
    a = torch.full((1, 1041), 127, dtype=torch.int8)
    assert fault("exact", torch.tensor([[16790289]], dtype=torch.int32), a, a.T) is None
    assert fault("exact", torch.tensor([[16790288]], dtype=torch.int32), a, a.T)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_its_rounding_is_pytorchs_within_range(dtype):
    values = torch.randn(100000) * 10.0 ** torch.randint(-9, 2, (100000,))
    assert torch.equal(convert(values.double(), dtype), values.to(dtype).double())


def test_a_large_weight_of_fixed_size_still_meets_many_rows():
    text = b"def f(x: float16[M, 1024], w: float16[1040, 1024]) -> float16: return linear(x, w)"
    (definition,) = read_definitions(text, "fixed.op")
    calls = awkward_calls(definition, next(iter(definition.variants())), "cpu")
    assert max(len(call["x"]) for call in calls) > 256


def test_a_stack_of_large_weights_meets_many_rows_in_several_groups():
    text = b"""
def f(x: float16[M, 1024], w: float16[E, 1024, 1040], offs: int32[E]) -> float16:
    return grouped_mm(x, w, offs)
"""
    (definition,) = read_definitions(text, "stacked.op")
    calls = awkward_calls(definition, next(iter(definition.variants())), "cpu")
    sizes = [(len(call["x"]), len(call["w"])) for call in calls]
    assert any(rows > 256 and groups > 1 for rows, groups in sizes)
    assert max(groups for _, groups in sizes) <= 3
