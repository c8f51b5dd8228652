"""The derived backward of every op, beside PyTorch's autograd in float64."""

import pytest
import torch
from gradients import expected_gradients
from opforge._reference.awkward import awkward_calls
from opforge._reference.description import match_each, results_by_item
from support import DEFINITIONS, ROOT, differentiable, is_narrow_operand
from torch.utils._pytree import tree_flatten

# Each derived op is a build, so a definition is tried in its last dtype combination alone.
CASES = [
    pytest.param(library, definition, id=f"{library}.{definition.name}-{number}")
    for library, definitions in DEFINITIONS.items()
    for number, definition in enumerate(definitions)
    if definition.written is None and library != "functions"
]
READY_MADE = [case for case in CASES if (ROOT / "ops" / f"{case.values[0]}.op").exists()]


@pytest.fixture
def on(on_stable):
    return on_stable


def round_coarse_operands(definition, arguments):
    """How fp8 and tf32 sums round depends on the kernel; sums of small whole numbers are exact on all."""
    for tensor in filter(torch.is_tensor, tree_flatten(arguments)[0]):
        if tensor.is_floating_point() and (is_narrow_operand(definition, tensor) or definition.precision == "tf32"):
            stored = tensor.new_empty(0).set_(tensor.untyped_storage())
            stored.copy_(stored.float().round())


def calls_of(library, definition, device):
    for arguments in awkward_calls(definition, list(definition.variants())[-1], device):
        if all(
            call.definition is definition for call in match_each(DEFINITIONS[library], definition.name, **arguments)
        ):
            round_coarse_operands(definition, arguments)
            yield differentiable(definition, arguments)


@pytest.mark.parametrize(("library", "definition"), CASES)
def test_gradients(on, library, definition):
    checked = 0
    for arguments in calls_of(library, definition, on.device):
        leaves = [each for each in tree_flatten(arguments)[0] if torch.is_tensor(each) and each.requires_grad]
        returned = getattr(getattr(on, library), definition.name)(**arguments)
        problems = results_by_item(definition, returned)
        results = [each for problem in problems for each in problem if each.is_floating_point()]
        if not leaves or not results:
            assert not any(each.requires_grad for each in results)
            checked += 1
            continue

        grads = [
            [on.random(each.dtype, *each.shape) if each.is_floating_point() else None for each in problem]
            for problem in problems
        ]
        ours = torch.autograd.grad(results, leaves, [each for problem in grads for each in problem if each is not None])
        theirs = expected_gradients(DEFINITIONS[library], definition.name, arguments, grads)
        # A term may be rounded to the dtype of any tensor on its way, and tf32 is as fine as float16.
        dtypes = [each.dtype for each in (*leaves, *results) if each.dtype.itemsize > 1] + [torch.float16] * (
            definition.precision is not None
        )
        for leaf, got, wanted in zip(leaves, ours, theirs, strict=True):
            assert (got.dtype, got.shape) == (leaf.dtype, leaf.shape)
            step = max(torch.finfo(dtype).eps for dtype in [leaf.dtype, *dtypes])
            finite = wanted.isfinite() & (wanted.abs() < torch.finfo(leaf.dtype).max / 2)
            error, size = (got.double() - wanted)[finite].norm(), wanted[finite].norm()
            assert error <= max(4 * step, 2e-5 if step > 1e-10 else 1e-12) * (size + finite.sum().sqrt()), (
                list(leaf.shape),
                error,
                size,
            )
        checked += 1
    assert checked > 3


@pytest.mark.parametrize(("library", "definition"), READY_MADE)
def test_opcheck(on, library, definition, monkeypatch):
    # opcheck compares arguments with allclose and adds up results with sum, and PyTorch has neither for fp8.
    def widened(tensor):
        return tensor.float() if tensor.element_size() == 1 else tensor

    allclose, total = torch.allclose, torch.Tensor.sum
    monkeypatch.setattr(torch, "allclose", lambda a, b, **options: allclose(widened(a), widened(b), **options))
    monkeypatch.setattr(torch.Tensor, "sum", lambda self, *rest, **options: total(widened(self), *rest, **options))

    arguments = list(calls_of(library, definition, on.device))[1]
    op = getattr(getattr(on, library), definition.name).default
    assert set(torch.library.opcheck(op, (), arguments).values()) == {"SUCCESS"}
