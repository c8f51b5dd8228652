"""Tells PyTorch all that it needs to know of a library's ops besides their kernels."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .autocast import autocast_kernel
from .autograd import FindOps, autograd_kernel
from .batching import batching_rule
from .calling import call_directly
from .flops import register_flops
from .imports import when_imported
from .model import Match, Op
from .sharding import forget_sharding, register_sharding


class Registrations:
    """They last as long as this does. The ops must be defined already; derived ones are given no `find_derived`."""

    def __init__(self, ops: Sequence[Op], find_derived: FindOps | None) -> None:
        self._library: Any = torch.library.Library(ops[0].name.partition("::")[0], "FRAGMENT")  # type: ignore[no-untyped-call]
        for op in ops:
            call_directly(op.overload.overloadpacket)
            torch.library.register_fake(op.name, _fake_kernel(op), lib=self._library)
            if hasattr(torch.library, "register_vmap"):
                torch.library.register_vmap(op.name, batching_rule(op), lib=self._library)
            if find_derived is not None:
                self._register_dispatch_keys(op, find_derived)

        def for_each_op(register: Callable[[Op], None]) -> Callable[[], None]:
            def action() -> None:
                for op in ops:
                    register(op)

            return action

        self._cancellations = [
            when_imported("torch.distributed.tensor", for_each_op(register_sharding)),
            when_imported("torch.utils.flop_counter", for_each_op(register_flops)),
        ]
        if find_derived is not None:  # a derived op's name tells its contents
            self._cancellations.append(when_imported("torch._inductor.config", for_each_op(_key_compiler_cache)))

    def withdraw(self) -> None:
        self._library._destroy()
        for cancel in self._cancellations:
            cancel()
        _forget_traces()

    def _register_dispatch_keys(self, op: Op, find_derived: FindOps) -> None:
        name = op.name.partition("::")[2]
        self._library.impl(name, autograd_kernel(op, find_derived), "Autograd", with_keyset=True)
        for device_type, key in (("cpu", "AutocastCPU"), ("cuda", "AutocastCUDA")):
            self._library.impl(name, autocast_kernel(op, device_type, key), key)
        if not all(op.lists.values()):
            self._library.impl(name, _resolving_optional_lists(op), "BackendSelect", with_keyset=True)
        # PyTorch's own handling of these crashes on an op that returns nothing.
        for key in ("Negative", "Conjugate") if op.written else ():
            self._library.impl(name, _refusing_lazy_views(op), key)


def _key_compiler_cache(op: Op) -> None:
    """On disk, it would know the op by its name alone, and serve code made for another description."""
    keys = getattr(sys.modules["torch._inductor.config"], "unsafe_marked_cacheable_functions", {})
    keys[op.name] = hashlib.sha256(repr(op.definitions).encode()).hexdigest()


def _forget_traces() -> None:
    """PyTorch remembers an op's result shapes, its compiled backward and its sharding."""
    torch._subclasses.FakeTensorMode.cache_clear()
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()
    if "torch.distributed.tensor" in sys.modules:
        forget_sharding()


def _fake_kernel(op: Op) -> Callable[..., Any]:
    def results_of(match: Match, device: torch.device) -> list[torch.Tensor]:
        last = torch.channels_last if len(match.shapes[0]) == 4 else torch.channels_last_3d
        layout = last if match.channels_last else torch.contiguous_format
        pairs = [] if op.written else zip(match.shapes, match.variant.results, strict=True)
        return [torch.empty(shape, dtype=dtype, device=device, memory_format=layout) for shape, dtype in pairs]

    def kernel(*positional: Any, **named: Any) -> Any:
        problems = op.problems(op.bind(positional, named))
        matches = [op.match(**problem) for problem in problems]
        devices = [
            next(each.device for each in problem.values() if isinstance(each, torch.Tensor)) for problem in problems
        ]
        for item, (match, device) in enumerate(zip(matches, devices, strict=True)):
            if match.variant is not matches[0].variant or device != devices[0]:
                raise RuntimeError(
                    f"{op.name}: item {item} of the lists must have the dtypes, definition and device of item 0"
                )
        return op.pack(list(map(results_of, matches, devices)))

    return kernel


def _refusing_lazy_views(op: Op) -> Callable[..., None]:
    def kernel(*positional: Any, **named: Any) -> None:
        raise RuntimeError(f"{op.name} writes into an argument, so none may be a negated or conjugated view")

    return kernel


def _resolving_optional_lists(op: Op) -> Callable[..., Any]:
    """The dispatcher does not look inside an optional list, so a lazily negated item would reach the kernel."""
    overload = op.overload
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

    def resolved(name: str, item: torch.Tensor) -> torch.Tensor:
        if item.layout != torch.strided:
            raise RuntimeError(f"{op.name}: {name} must hold dense tensors, got {item.layout}")
        return item.resolve_neg()

    def kernel(keyset: Any, /, *positional: Any, **named: Any) -> Any:
        values = (
            [resolved(name, item) for item in value] if op.lists.get(name) is False and value else value
            for name, value in zip(op.parameters, positional, strict=False)
        )
        return overload.redispatch(keyset & below, *values, **named)

    return kernel
