"""Puts each op into autograd's graph, when an argument asks for a gradient."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .backward import Backward, find_refusal, keys_behind
from .flops import tell_running_counters
from .model import Arguments, Match, Op

FindOps = Callable[[list[str]], Mapping[str, Any]]  # derived ops, by their names

_BELOW_AUTOGRAD = torch._C._after_autograd_keyset
_any_requires_grad = torch._C._any_requires_grad
_BEFORE_TENSORS = 4  # of the arguments of _Node.forward


class _Problem(NamedTuple):
    match: Match
    places: dict[str, int]  # of its tensors among the node's inputs
    wanted: dict[str, tuple[torch.Size, torch.dtype]]
    saved: list[str]
    ops: list[str]


def autograd_kernel(op: Op, find_ops: FindOps) -> Callable[..., Any]:
    overload = op.overload
    redispatch = overload._handle.redispatch_boxed  # what overload.redispatch calls, without its frame
    # The class's name is what grad_fn shows.
    node: Any = type(op.name.replace("::", "_"), (_Node,), {})

    def kernel(keyset: Any, /, *positional: Any, **named: Any) -> Any:
        if forward_ad._current_level >= 0:
            _refuse_tangents(op, positional)
        if not (torch.is_grad_enabled() and _any_requires_grad(*positional)):
            return redispatch(keyset & _BELOW_AUTOGRAD, *positional, **named)
        if op.written:
            raise RuntimeError(
                f"{op.name} writes into an argument, so no argument may require a gradient; "
                "call it under torch.no_grad()"
            )

        def run() -> Any:
            # Autograd has just turned gradients off, but a transform further out may still record them.
            with torch.enable_grad(), torch._C._AutoDispatchBelowAutograd():
                return redispatch(keyset & _BELOW_AUTOGRAD, *positional, **named)

        arguments = op.bind(positional, named)
        with _within_one_transform():
            flat = super(torch.autograd.Function, node).apply(op, find_ops, run, arguments, *_tensors_in(arguments))
        return op.pack([flat[i : i + op.result_count] for i in range(0, len(flat), op.result_count)])

    return kernel


def _tensors_in(arguments: Arguments) -> Iterator[Tensor]:
    for value in arguments.values():
        yield from (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, Tensor))


def _refuse_tangents(op: Op, positional: tuple[Any, ...]) -> None:
    if any(forward_ad.unpack_dual(each).tangent is not None for each in _tensors_in(op.bind(positional, {}))):  # type: ignore[no-untyped-call]
        raise NotImplementedError(f"{op.name} has no forward-mode derivative; use backward, grad or vjp")


def _within_one_transform() -> contextlib.AbstractContextManager[Any]:
    """Under torch.func, this kernel runs once for each level."""
    if not torch._C._are_functorch_transforms_active():
        return contextlib.nullcontext()
    return torch._functorch.utils.enable_single_level_autograd_function()


def _plan(op: Op, arguments: Arguments, tensors: tuple[Tensor, ...]) -> Iterator[_Problem]:
    places = {id(tensor): place for place, tensor in enumerate(tensors)}
    for problem in op.problems(arguments):
        match = op.match(**problem)
        own = {name: value for name, value in problem.items() if isinstance(value, Tensor)}
        wanted = {name: (tensor.shape, tensor.dtype) for name, tensor in own.items() if tensor.requires_grad}
        keys = keys_behind(match, wanted)
        saved = {read.name for key, read in match.definition.reads.items() if key in keys and read.name in own}
        ops = {step.op for key, step in match.variant.steps.items() if key in keys}
        yield _Problem(
            match, {name: places[id(tensor)] for name, tensor in own.items()}, wanted, sorted(saved), sorted(ops)
        )


def _prepare_for_compiler(find_ops: FindOps, problems: list[_Problem]) -> None:
    """A compiled backward may come from PyTorch's cache. Its ops must then exist."""
    if getattr(torch.compiler, "is_exporting", bool)() or torch._guards.TracingContext.try_get() is None:
        return
    find_ops(sorted({name for problem in problems for name in problem.ops}))


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, op: Op, find_ops: FindOps, run: Callable[[], Any], arguments: Arguments, *tensors: Tensor
    ) -> Any:
        results = op.unpack(run())  # first, because the binding's errors say more than the match's
        ctx.op, ctx.find_ops, ctx.problems = op, find_ops, list(_plan(op, arguments, tensors))
        ctx.save_for_backward(*(tensors[each.places[name]] for each in ctx.problems for name in each.saved))
        ctx.set_materialize_grads(False)
        _prepare_for_compiler(find_ops, ctx.problems)
        return tuple(result for problem in results for result in problem)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> Any:
        op, problems = ctx.op, ctx.problems
        like = next((each for each in given if each is not None), None)
        if like is None:
            return (None,) * len(ctx.needs_input_grad)
        # Autograd's own zeros for an unused result would be a plain tensor, even beside a DTensor.
        results = (
            pair for each in problems for pair in zip(each.match.shapes, each.match.variant.results, strict=True)
        )
        grads = tuple(
            like.new_zeros((), dtype=dtype).expand(shape) if grad is None else grad
            for grad, (shape, dtype) in zip(given, results, strict=True)
        )
        for name, reason in ((name, find_refusal(each.match, name)) for each in problems for name in each.wanted):
            if reason is not None:
                raise RuntimeError(f"{op.name} has no derivative for {name}: {reason}")
        names = sorted({name for problem in problems for name in problem.ops})
        ops = ctx.find_ops(names)
        tell_running_counters([ops[name] for name in names])

        saved = ctx.saved_tensors
        with torch.no_grad():
            gradients = _compute_gradients(problems, saved, grads, ops, len(ctx.needs_input_grad) - _BEFORE_TENSORS)
        if torch.is_grad_enabled():  # a graph of this pass is wanted
            sources = [each for each in (*saved, *grads) if each.requires_grad]
            gradients = [
                each if each is None or not sources else _NoSecondDerivative.apply(op.name, each, *sources)  # type: ignore[no-untyped-call]
                for each in gradients
            ]
        return *[None] * _BEFORE_TENSORS, *gradients


def _compute_gradients(
    problems: list[_Problem], saved: tuple[Tensor, ...], grads: tuple[Tensor, ...], ops: Mapping[str, Any], count: int
) -> list[Tensor | None]:
    remaining, each = iter(saved), len(grads) // max(len(problems), 1)
    gradients: list[Tensor | None] = [None] * count
    for number, problem in enumerate(problems):
        backward = Backward(
            problem.match, {name: next(remaining) for name in problem.saved}, grads[number * each :][:each], ops
        )
        for name, (shape, dtype) in problem.wanted.items():
            earlier, gradient = gradients[problem.places[name]], backward.gradient(name, shape, dtype)
            gradients[problem.places[name]] = gradient if earlier is None else earlier + gradient
    return gradients


class _NoSecondDerivative(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(name: str, gradient: Tensor, *sources: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.op_name = inputs[0]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> None:
        raise RuntimeError(f"{ctx.op_name} has no second derivative")
