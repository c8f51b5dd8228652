"""What the layers share: a weight in 8 bits with a scale for each output channel, and how that is stored."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .._generator import Description
from .._loader import load_description

LARGEST = {torch.int8: 127.0, torch.float8_e4m3fn: 448.0}
LEAST_RANGE = 1e-12  # keeps a scale above 0


@functools.cache
def _load_ops() -> None:
    load_description(replace(Description.from_file(Path(__file__).with_name("layers.op")), library="opforge_nn"))


def check_dtype(dtype: torch.dtype) -> None:
    if dtype not in LARGEST:
        raise ValueError(f"dtype must be torch.int8 or torch.float8_e4m3fn, got {dtype}")


def to_eight_bits(scaled: Tensor, dtype: torch.dtype) -> Tensor:
    """As the ops convert."""
    largest = LARGEST[dtype]
    if dtype == torch.int8:
        return scaled.round().clamp(-largest - 1, largest).to(dtype)
    return scaled.clamp(-largest, largest).to(dtype)


class QuantisedModule(torch.nn.Module):
    _version = 1  # of the state dict

    weight: Tensor
    weight_scale: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: bool) -> None:
        super().__init__()
        _load_ops()
        self.register_buffer("weight", weight)
        self.register_buffer("weight_scale", torch.ones(len(weight), dtype=torch.float32, device=weight.device))
        self.register_buffer("bias", torch.zeros_like(self.weight_scale) if bias else None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        _load_ops()
        super().__setstate__(state)  # type: ignore[no-untyped-call]

    @torch.no_grad()
    def _take_values(self, weight: Tensor, bias: Tensor | None) -> None:
        if not weight.is_meta and not weight.isfinite().all():
            raise ValueError("a weight that holds NaN or infinity cannot be quantised")
        if 0 in weight.shape[1:]:
            raise ValueError("a layer with no inputs cannot be quantised")
        wide = weight.float()
        self.weight_scale.copy_(wide.abs().flatten(1).amax(1).clamp(min=LEAST_RANGE**2) / LARGEST[self.weight.dtype])
        self.weight.copy_(to_eight_bits(wide / self.weight_scale.view(-1, *[1] * (wide.dim() - 1)), self.weight.dtype))
        if self.bias is not None and bias is not None:
            self.bias.copy_(bias)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`model.half()` would round the scales and widen an fp8 weight, so floats pass through it as integers."""

        def keeping_dtype(tensor: Tensor) -> Tensor:
            bits = torch.int8 if tensor.element_size() == 1 else torch.int32
            moved = fn(tensor.view(bits))
            return moved.view(tensor.dtype) if moved.dtype == bits else tensor.to(moved.device)

        return super()._apply(keeping_dtype, recurse)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any) -> None:
        """All or nothing: a weight is of no use with another's scales."""
        errors: list[str] = rest[-1]
        shapes = self._shapes_to_load()
        stored = {name: state[prefix + name] for name in shapes if prefix + name in state}
        misfits = [name for name, value in stored.items() if getattr(value, "shape", None) != shapes[name]]
        if (metadata.get("version") or 1) > self._version:
            errors.append(f"{prefix}weight was saved by a newer opforge; upgrade it")
        elif misfits:
            errors.extend(
                f"size mismatch for {prefix}{name}: expected {list(shapes[name])}, "
                f"got {list(stored[name].shape) if isinstance(stored[name], Tensor) else type(stored[name]).__name__}"
                for name in misfits
            )
        elif (dtype := stored.get("weight", self.weight).dtype) != self.weight.dtype:  # PyTorch would cast it silently
            errors.append(
                f"{prefix}weight must be {self.weight.dtype}, got {dtype}; "
                "load float weights before converting, and quantised ones into a model converted the same way"
            )
        else:
            self._prepare_to_load(stored)
            super()._load_from_state_dict(state, prefix, metadata, *rest)

    def _shapes_to_load(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(buffer.shape) for name, buffer in self._buffers.items() if buffer is not None}

    def _prepare_to_load(self, stored: dict[str, Tensor]) -> None:
        """For a layer whose buffers depend on what was saved."""

    def _result_dtype(self, x: Tensor) -> torch.dtype:
        return (
            torch.get_autocast_dtype(x.device.type)
            if x.device.type != "meta" and torch.is_autocast_enabled(x.device.type)
            else x.dtype
        )

    def _without_gradient(self, result: Tensor, x: Tensor) -> Tensor:
        if not (torch.is_grad_enabled() and x.requires_grad):
            return result
        return _NoDerivative.apply(result, x, type(self).__name__)  # type: ignore[no-any-return, no-untyped-call]


class _NoDerivative(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: Tensor, _x: Tensor, name: str) -> Tensor:
        ctx.layer = name
        ctx.mark_dirty(result)
        return result

    @staticmethod
    def backward(ctx: Any, *_grads: Tensor) -> None:
        raise RuntimeError(
            f"opforge.nn.{ctx.layer} rounds its input, and has no derivative; run it under torch.no_grad()"
        )
