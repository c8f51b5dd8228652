"""The gradients that PyTorch's own autograd gives for a description's body, in float64."""

import functools

import torch
from opforge._reference import convolution, eager, grouped
from opforge._reference.description import as_list, match_each
from torch.utils._pytree import tree_flatten, tree_map_only


def _to(value, dtype):
    value = torch.as_tensor(value)
    if dtype == torch.bool or not dtype.is_floating_point:
        return eager._to(value.detach(), dtype)
    return value + (value.detach().to(dtype).double() - value.detach())


def _extreme(function, x, dim, keepdim=False):
    """PyTorch refuses an empty row."""
    return (function if x.shape[-1] else torch.sum)(x, dim, keepdim).to(x.dtype)


def _convolve(name, *positional, **named):
    """An absent bias may have one element for all channels."""
    call = convolution.Convolution.bind(name, *positional, **named)
    result = call.function(**call.operands, **call.settings)
    return result if call.bias is None else result + call.bias.reshape(-1, *[1] * call.rank)


def _evaluate(call, arguments):
    definition = call.definition
    ragged = grouped.find_raggedness(definition, call.sizes, call.choices) if definition.offsets else None
    own = {
        "to": _to,
        "dtype": call.argument_dtype,
        "matmul": torch.matmul,
        "convolve": _convolve,
        "amax": functools.partial(_extreme, torch.amax),
        "amin": functools.partial(_extreme, torch.amin),
        "gather": lambda table, index: convolution.gather(table, index.long()),
        "grouped_mm": lambda a, b, offs: grouped.product(a, b, grouped.bounds(offs.long(), ragged.length)),
        "group_index": lambda offs: grouped.group_index(offs, ragged.length),
    }
    values = {**call.sizes, **call.choices, **call.arguments, **arguments}
    like = next(value for value in arguments.values() if torch.is_tensor(value))
    for p in (p for p in definition.tensors() if values[p.name] is None):
        values[p.name] = torch.full(call.shape_of(p), p.default or 0, dtype=torch.float64, device=like.device)
    results = as_list(
        definition.body(
            lambda name, *a, **k: own[name](*a, **k) if name in own else eager._apply(name, *a, **k), **values
        )
    )
    if ragged is None:
        return results
    unused = ragged.unused(values[definition.offsets])
    return [each.masked_fill(unused, 0) for each in results]


def expected_gradients(definitions, name, arguments, grads):
    """For each tensor that requires one. `grads` has a list for each problem, with None for an integer result."""
    wide = tree_map_only(
        torch.Tensor,
        lambda x: x if x.dtype == torch.bool else x.detach().double().requires_grad_(x.requires_grad),
        arguments,
    )
    calls = match_each(definitions, name, **arguments)
    loss = 0
    for item, (call, own) in enumerate(zip(calls, grads, strict=True)):
        items = {key: value[item] if key in call.definition.lists() else value for key, value in wide.items()}
        for result, grad in zip(_evaluate(call, items), own, strict=True):
            loss = loss if grad is None else loss + (result * grad.double()).sum()
    leaves = [each for each in tree_flatten(wide)[0] if torch.is_tensor(each) and each.requires_grad]
    loss = loss + sum(0 * each.flatten()[:0].sum() for each in leaves)
    return torch.autograd.grad(loss, leaves)
