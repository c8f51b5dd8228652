"""An emitted module's `run`, over its op. Each emitted package holds a copy, so this imports no opforge."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def batched_alike(*tensors: Tensor | None) -> list[Any]:
    """A matrix serves every batch."""
    leading = max((tuple(each.shape[:-2]) for each in tensors if each is not None), key=len)
    return [
        each.expand(*leading, *each.shape) if each is not None and leading and each.dim() == 2 else each
        for each in tensors
    ]


def check_split(mode: str, slices: int) -> None:
    if mode not in ("serial", "parallel") or slices < 1:
        raise ValueError(f"split-K takes 'serial' or 'parallel', and at least 1 slice; got {mode!r} and {slices}")


def make_run(op: Any, kind: str) -> Callable[..., Any]:
    def gemm(A: Tensor, B: Tensor, C: Tensor | None = None, alpha: float = 1.0, beta: float = 0.0) -> Any:
        return op(*batched_alike(A, B, C if beta else None), alpha, beta)

    def grouped(
        A: Sequence[Tensor],
        B: Sequence[Tensor],
        C: Sequence[Tensor] | None = None,
        alpha: float = 1.0,
        beta: float = 0.0,
    ) -> Any:
        return op(list(A), list(B), list(C) if C is not None and beta else None, alpha, beta) if A or B else []

    def convolution(*sizes: Sequence[int]) -> Callable[..., Any]:
        def run(
            A: Tensor,
            B: Tensor,
            C: Tensor | None = None,
            stride: Sequence[int] = (1, 1),
            padding: Sequence[int] = (1, 1),
            dilation: Sequence[int] = (1, 1),
            alpha: float = 1.0,
            beta: float = 0.0,
            split_k_mode: str = "serial",
            split_k_slices: int = 1,
        ) -> Any:
            check_split(split_k_mode, split_k_slices)
            result = op(*sizes, A, B, C if beta else None, stride, padding, dilation, alpha, beta)
            return result.contiguous(memory_format=torch.channels_last)

        return run

    def dgrad(input_size: Sequence[int], *positional: Any, **named: Any) -> Any:
        return convolution(input_size)(*positional, **named)

    def wgrad(weight_size: Sequence[int], *positional: Any, **named: Any) -> Any:
        return convolution(weight_size)(*positional, **named)

    runs: dict[str, Callable[..., Any]] = {
        "gemm": gemm,
        "grouped": grouped,
        "fprop": convolution(),
        "dgrad": dgrad,
        "wgrad": wgrad,
    }
    return runs[kind]
