"""What is timed: an op of ops/, its inputs, and the PyTorch code that it competes with."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from opforge._reference.inputs import random_tensor, uneven_offsets
from torch import Tensor, bfloat16, float8_e4m3fn, float32, int8, int32
from torch.nn import functional


@dataclass(frozen=True)
class Case:
    name: str
    peer_name: str
    library: str
    op: str
    make: Callable[..., dict[str, Any]]  # from a workload's sizes, by the op's argument names
    peer: Callable[..., Any]
    groups: tuple[str, ...] = ("large", "medium", "decode", "ragged")
    compiled_groups: tuple[str, ...] = field(default=(), kw_only=True)  # where torch.compile is the peer to beat
    tf32: bool = field(default=False, kw_only=True)
    suite: str = field(default="gemm", kw_only=True)


def _random(dtype: torch.dtype, *shape: int) -> Tensor:
    return random_tensor(shape, dtype, "cuda")


def _operands(dtype: torch.dtype, *batch: int) -> Callable[..., dict[str, Tensor]]:
    return lambda m, n, k: {"a": _random(dtype, *batch, m, k), "b": _random(dtype, *batch, n, k).mT}


def _row_major(dtype: torch.dtype, *batch: int) -> Callable[..., dict[str, Tensor]]:
    return lambda m, n, k: {"a": _random(dtype, *batch, m, k), "b": _random(dtype, *batch, k, n)}


def _across_k(m: int, n: int, k: int) -> dict[str, Tensor]:
    return {"a": _random(bfloat16, k, m).T, "b": _random(bfloat16, k, n)}


def _scaled(dtype: torch.dtype) -> Callable[..., dict[str, Tensor]]:
    return lambda m, n, k: {
        "x": _random(dtype, m, k),
        "w": _random(dtype, n, k),
        "x_scale": _random(float32, m, 1),
        "w_scale": _random(float32, n),
        "bias": _random(bfloat16, n),
    }


def _layer(m: int, n: int, k: int) -> dict[str, Tensor]:
    shapes = {"x": (m, k), "w": (n, k), "bias": (n,), "residual": (m, n)}
    return {name: _random(bfloat16, *shape) for name, shape in shapes.items()}


def _w8a8(x: Tensor, w: Tensor, x_scale: Tensor, w_scale: Tensor, bias: Tensor) -> Tensor:
    return (torch._int_mm(x, w.T) * x_scale * w_scale + bias).to(bfloat16)


def _fp8(x: Tensor, w: Tensor, x_scale: Tensor, w_scale: Tensor, bias: Tensor) -> Tensor:
    return torch._scaled_mm(x, w.T, x_scale, w_scale[None], bias, out_dtype=bfloat16)


def _linear_gelu(x: Tensor, w: Tensor, bias: Tensor, residual: Tensor) -> Tensor:
    return functional.gelu(functional.linear(x, w, bias)) + residual


def _gated(m: int, n: int, k: int) -> dict[str, Tensor]:
    """Gate and up have N columns between them."""
    return {"x": _random(bfloat16, m, k), "w_gate": _random(bfloat16, n // 2, k), "w_up": _random(bfloat16, n // 2, k)}


def _stacked(m: int, n: int, k: int) -> dict[str, Tensor]:
    return {"x": _random(bfloat16, m, k), "w": _random(bfloat16, n, k)}


def _swiglu(x: Tensor, w_gate: Tensor, w_up: Tensor) -> Tensor:
    return functional.silu(functional.linear(x, w_gate)) * functional.linear(x, w_up)


def _silu_of_halves(y: Tensor) -> Tensor:
    gate, up = y.chunk(2, -1)
    return functional.silu(gate) * up


def _swiglu_stacked(x: Tensor, w: Tensor) -> Tensor:
    return _silu_of_halves(functional.linear(x, w))


def _experts(e: int, m: int, n: int, k: int) -> dict[str, Tensor]:
    offsets = uneven_offsets(e, m, int32, "cuda")
    return {"x": _random(bfloat16, m, k), "w": _random(bfloat16, e, n, k).mT, "offs": offsets}


def _gradients(e: int, m: int, n: int, k: int) -> dict[str, Tensor]:
    offsets = uneven_offsets(e, m, int32, "cuda")
    return {"x": _random(bfloat16, m, k), "grad": _random(bfloat16, m, n), "offs": offsets}


def _routed(e: int, m: int, n: int, k: int) -> dict[str, Tensor]:
    """Each token goes to two experts."""
    tensors = _experts(e, m, n, k)
    return tensors | {
        "x": tensors["x"][: m // 2],
        "w": tensors["w"].mT,
        "tokens": torch.randperm(m, device="cuda") // 2,
    }


def _listed(e: int, m: int, n: int, k: int) -> dict[str, list[Tensor]]:
    x, w, offsets = _experts(e, m, n, k).values()
    return {"a": list(x.tensor_split(offsets[:-1].tolist())), "b": list(w)}


def _routed_swiglu(x: Tensor, tokens: Tensor, w: Tensor, offs: Tensor) -> Tensor:
    return _silu_of_halves(torch._grouped_mm(x[tokens], w.mT, offs))


def _grouped_case(
    name: str, peer_name: str, op: str, make: Callable[..., Any], peer: Callable[..., Any], *, compiled: bool = False
) -> Case:
    case = Case(name, peer_name, "experts", op, make, peer, ("moe",), suite="grouped_gemm")
    return replace(case, compiled_groups=case.groups) if compiled else case


_LARGE = ("large",)
_DENSE = ("large", "medium")
PRODUCTS = (
    Case("bf16", "torch.mm", "mylib", "gemm", _operands(bfloat16), lambda a, b: a @ b, compiled_groups=("ragged",)),
    Case("bf16-row-major", "torch.mm", "mylib", "gemm", _row_major(bfloat16), lambda a, b: a @ b, _LARGE),
    Case("int8", "torch._int_mm", "mylib", "gemm", _operands(int8), lambda a, b: torch._int_mm(a, b)),
    Case("w8a8", "torch.compile", "quantised", "linear_w8a8", _scaled(int8), _w8a8, _DENSE, compiled_groups=_DENSE),
    Case("fp8", "torch._scaled_mm", "quantised", "linear_fp8", _scaled(float8_e4m3fn), _fp8),
    Case(
        "gelu-residual", "torch.compile", "dense", "linear_gelu", _layer, _linear_gelu, _LARGE, compiled_groups=_LARGE
    ),
    Case("tf32", "torch.bmm", "dense", "bmm_tf32", _operands(float32, 1), lambda a, b: a @ b, _LARGE, tf32=True),
    Case("float32", "torch.bmm", "dense", "bmm", _operands(float32, 1), lambda a, b: a @ b, _LARGE),
    Case("swiglu", "torch.compile", "gated", "swiglu", _gated, _swiglu, _LARGE, compiled_groups=_LARGE),
    Case(
        "swiglu-stacked",
        "torch.compile",
        "gated",
        "swiglu_stacked",
        _stacked,
        _swiglu_stacked,
        _LARGE,
        compiled_groups=_LARGE,
    ),
    _grouped_case(
        "grouped", "torch._grouped_mm", "experts", _experts, lambda x, w, offs: torch._grouped_mm(x, w, offs)
    ),
    _grouped_case(
        "grouped-weight",
        "torch._grouped_mm",
        "experts_weight_grad",
        _gradients,
        lambda x, grad, offs: torch._grouped_mm(x.T, grad, offs),
    ),
    _grouped_case("routed-swiglu", "torch.compile", "routed_swiglu", _routed, _routed_swiglu, compiled=True),
    _grouped_case("list", "torch.mm on each", "gemm_list", _listed, lambda a, b: list(map(torch.mm, a, b))),
)

# Those that are also timed on random shapes: on how many, and with which values of M, N and K.
_NAMED = {case.name: case for case in PRODUCTS}
_WIDTHS = range(256, 16385, 64)
_LAYERS = (range(1, 12001), _WIDTHS, _WIDTHS)
_SHORT = (range(128, 32769), range(128, 4097, 64), range(8, 257, 8))
_LONG = (range(64, 4097, 64), range(64, 4097, 64), range(1024, 32769, 8))
RANDOM_PRODUCTS = {
    "random": (_NAMED["bf16"], 150, _LAYERS),
    "random-short": (replace(_NAMED["bf16"], name="bf16-short"), 40, _SHORT),
    "random-gradient": (replace(_NAMED["bf16"], name="bf16-weight-gradient", make=_across_k), 40, _LONG),
    "random-float32": (_NAMED["float32"], 40, _LAYERS),
    "random-tf32": (replace(_NAMED["tf32"], name="tf32-row-major", make=_row_major(float32, 1)), 40, _LAYERS),
}


@dataclass(frozen=True)
class Map:
    """An op without a product. Its peer is a copy that moves as many bytes."""

    name: str
    op: str
    make: Callable[[int, int], dict[str, Tensor]]
    library: str = "pointwise"


MAPS = (
    Map("gelu-bf16", "gelu", lambda m, n: {"x": _random(bfloat16, m, n)}),
    Map("gelu-float32", "gelu", lambda m, n: {"x": _random(float32, m, n)}),
    Map("bias-gelu-bf16", "bias_gelu", lambda m, n: {"x": _random(bfloat16, m, n), "bias": _random(bfloat16, n)}),
    Map("silu-mul-bf16", "silu_mul", lambda m, n: {"gate": _random(bfloat16, m, n), "up": _random(bfloat16, m, n)}),
    Map("quantise-bf16", "quantise", lambda m, n: {"x": _random(bfloat16, m, n), "scale": _random(float32, m, 1)}),
)


def _rows(*names: str) -> Callable[[int, int], dict[str, Tensor]]:
    return lambda m, n: {name: _random(bfloat16, *((m, n) if name in ("x", "residual") else (n,))) for name in names}


ROW_OPS = (
    Map("softmax-bf16", "softmax", _rows("x"), "rows"),
    Map("rms-norm-bf16", "rms_norm", _rows("x", "weight"), "rows"),
    Map("layer-norm-bf16", "layer_norm", _rows("x", "weight", "bias"), "rows"),
    Map("quantise-tokens-bf16", "quantise", _rows("x"), "rows"),
    Map("add-norm-int8", "add_norm_int8", _rows("x", "residual", "weight"), "rows"),
    Map("add-norm-fp8", "add_norm_fp8", _rows("x", "residual", "weight"), "rows"),
)
