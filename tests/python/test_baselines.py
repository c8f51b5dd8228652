"""The arguments that a --shape gives, and the eager PyTorch that `opforge bench` times on them."""

import pytest
import torch
from opforge import _generator
from opforge._bench import accepts
from opforge._errors import OpforgeError
from opforge._reference.description import as_list, match_each, read_definitions
from opforge._reference.eager import eager_function
from opforge._shapes import Workload, plan_workloads
from support import DEFINITIONS
from torch.nn import functional

OTHERS = read_definitions(
    b"""
def by_keyword(x: float32[M, K], w: float32[K, N]) -> float32:
    return mm(x, mat2=w)

def long_offsets(x: bfloat16[M, K], w: bfloat16[E, K, N], offs: int64[E]) -> bfloat16:
    return grouped_mm(x, w, offs)

def listed(x: list[float32[..., K]], w: list[float32[N, K]]) -> list[float32]:
    return linear(x, w)
""",
    "others.op",
)
LIBRARIES = DEFINITIONS | {"others": OTHERS}
SIZES = {"M": (24,), "N": (16,), "K": (32,), "E": (3,), "P": (12,)}


def make_inputs(qualified, given):
    library, op = qualified.split(".")
    definition = next(each for each in LIBRARIES[library] if each.name == op)
    return Workload(definition, given).inputs(next(iter(definition.variants())), "cpu")


def by_expert(x, w, offs):
    parts = x.tensor_split(offs.tolist())[:-1]
    return torch.cat([part @ weight for part, weight in zip(parts, w, strict=True)])


def silu_of_halves(y):
    gate, up = y.chunk(2, -1)
    return functional.silu(gate) * up


EXPECTED = {
    "dense.linear_gelu": lambda x, w, bias, residual: functional.gelu(functional.linear(x, w, bias)) + residual,
    "experts.experts": by_expert,
    "experts.routed_swiglu": lambda x, tokens, w, offs: silu_of_halves(by_expert(x[tokens], w.mT, offs)),
    "experts.gemm_list": lambda a, b, c: [each[0] @ each[1] + each[2] for each in zip(a, b, c, strict=True)],
    "gated.swiglu_stacked": lambda x, w, bias: silu_of_halves(functional.linear(x, w, bias)),
    "rows.statistics": lambda x: (x.mean(-1).float(), x.square().sum(-1).sqrt().float(), x.amin(-1), x.amax(-1)),
    "others.by_keyword": lambda x, w: x @ w,
    "others.long_offsets": by_expert,
}


@pytest.mark.parametrize("qualified", EXPECTED)
def test_the_baseline_computes_the_body(qualified):
    library, op = qualified.split(".")
    inputs = make_inputs(qualified, SIZES)
    baseline = eager_function(*match_each(LIBRARIES[library], op, **inputs))
    torch.testing.assert_close(as_list(baseline(**inputs)), as_list(EXPECTED[qualified](**inputs)))


BY_KEYWORD = {
    **{
        f"{name}(other=x.T, input=x)": lambda x, name=name: getattr(torch, name)(x, x.T)
        for name in ("add", "sub", "mul", "div", "lt", "le", "gt", "ge", "eq", "ne", "minimum", "matmul")
    },
    "neg(input=x)": torch.neg,
    "x.maximum(other=0)": torch.relu,
    "x * sqrt(input=N)": lambda x: x * 2,
    "where(condition=x > 0, input=x, other=0)": torch.relu,
    "permute(input=x, dims=(1, 0))": torch.t,
    "x.permute(dims=(1, 0))": torch.t,
    "x.permute(1, 0)": torch.t,
    "contiguous(input=x)": torch.clone,
}


@pytest.mark.parametrize("value", BY_KEYWORD)
def test_the_baseline_takes_the_keywords_that_the_generator_does(value):
    text = f"def f(x: float32[N, N]) -> float32: return {value}".encode()
    _generator.check(_generator.Description("lib", "lib.op", text))
    x = torch.randn(4, 4)
    baseline = eager_function(*match_each(read_definitions(text, "lib.op"), "f", x=x))
    torch.testing.assert_close(baseline(x=x), BY_KEYWORD[value](x).float())


@pytest.mark.parametrize(("qualified", "name"), [("experts.gemm_list", "a"), ("others.listed", "x")])
def test_a_list_has_an_item_for_each_value(qualified, name):
    items = make_inputs(qualified, SIZES | {"M": (5, 9, 2)})[name]
    assert [each.shape for each in items] == [(5, 32), (9, 32), (2, 32)]


def test_a_spare_m_is_refused_where_it_stands_for_nothing():
    given = {"M": (64,), "K": (4,)}
    assert plan_workloads(DEFINITIONS["rows"], DEFINITIONS["rows"][:1], [given], transposed=())
    with pytest.raises(OpforgeError, match="gives M, which no op here has"):
        plan_workloads(DEFINITIONS["rows"], DEFINITIONS["rows"][:1], [given | {"...": (8,)}], transposed=())


def test_a_transposed_matrix_keeps_its_shape_and_no_other_is_touched():
    definition = next(each for each in OTHERS if each.name == "listed")
    inputs = Workload(definition, SIZES, ["w"]).inputs({}, "cpu")
    assert {(tuple(w.shape), w.stride()) for w in inputs["w"]} == {((16, 32), (1, 16))}
    assert all(x.is_contiguous() for x in inputs["x"])


def test_a_required_list_of_ints_is_not_invented():
    definition = next(each for each in DEFINITIONS["windows"] if each.name == "square_block")
    given = dict.fromkeys("NCHWRSP", (3,))
    assert Workload(definition, given | {"padding": (1,)}).scalars({}) == {"padding": [1, 1]}
    with pytest.raises(OpforgeError, match="needs a value for padding, as in padding=1x1"):
        Workload(definition, given)


def test_a_peer_that_runs_out_of_memory_has_not_refused_its_inputs():
    def fail(error):
        raise error

    assert not accepts(fail, {"error": RuntimeError("mat2 must be a matrix")})
    with pytest.raises(torch.OutOfMemoryError):
        accepts(fail, {"error": torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")})
