"""Ops that write into an argument."""

import pytest
import torch
from torch import bfloat16, float16, float32, uint8


@pytest.mark.parametrize(
    "view",
    [lambda x: x[8:80, 16:152], lambda x: x[3:75, 5:141], lambda x: x[:144:2, :272:2], lambda x: x.T[8:80, :136]],
    ids=["aligned", "unaligned", "strided", "transposed"],
)
def test_nothing_outside_the_view_is_touched(on_each, view):
    buffer = on_each.whole(float16, 288, 288)
    expected = buffer.clone()
    a, b = on_each.whole(float16, 72, 48), on_each.whole(float16, 48, 136)
    view(expected).copy_(a.float() @ b.float() - view(buffer))
    assert on_each.products.update(view(buffer), a, b, view(buffer)) is None
    assert torch.equal(buffer, expected)


def test_elementwise_writes_only_its_view(on):
    buffer = torch.zeros(9, 70, dtype=uint8, device=on.device)
    on.language.fill(buffer[1:-1, 16:51], 300)
    assert buffer.sum() == buffer[1:-1, 16:51].sum() == 7 * 35 * 255


def test_interleaved_views_of_one_buffer_do_not_overlap(on):
    buffer, y = on.random(float32, 6, 16), on.random(float32, 8)
    on.check("language.axpy", buffer[:, :8], buffer[:, 8:], y)
    on.check("language.axpy", buffer[:, ::2], buffer[:, 1::2], y)


def test_other_overlap_is_refused_and_nothing_is_written(on):
    buffer, y = on.random(float32, 8, 8), on.random(float32, 8)
    half = buffer.half()
    before, version = buffer.clone(), buffer._version
    for arguments in [(buffer[1:], buffer[:-1], y), (buffer, buffer.T, y), (buffer, before, buffer[3])]:
        with pytest.raises(RuntimeError, match=r"language::axpy: out shares memory with [xy]"):
            on.language.axpy(*arguments)
    with pytest.raises(RuntimeError, match="out has elements that share memory"):
        on.language.axpy(buffer[:1].expand(8, 8), before, y)
    with pytest.raises(RuntimeError, match="out shares memory with b, which the product still reads"):
        on.products.update(half, half.clone(), half, half.clone())
    assert torch.equal(buffer, before)
    assert buffer._version == version


def test_backward_raises_once_a_saved_tensor_is_overwritten(on):
    weight, saved = on.random(float32, 4, 4).requires_grad_(), on.random(float32, 4, 4)
    loss = (weight * saved).sum()
    on.dense.accumulate(saved, on.random(bfloat16, 4, 2), on.random(bfloat16, 2, 4))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_write_moves_the_version_in_every_mode(on, mode):
    out = torch.zeros((), dtype=uint8, device=on.device)
    with mode():
        on.language.fill(out, 7)
    assert (out.item(), out._version) == (7, 1)


@pytest.mark.parametrize("which", range(3))
def test_a_write_refuses_gradients(on, which):
    arguments = [on.random(float32, 4) for _ in range(3)]
    arguments[which].requires_grad_()
    with pytest.raises(RuntimeError, match="no argument may require a gradient"):
        on.language.axpy(*arguments)
    with torch.no_grad():
        on.check("language.axpy", *arguments)


def test_a_negated_view_is_refused(on):
    x = on.random(float32, 4)
    with pytest.raises(RuntimeError, match="none may be a negated or conjugated view"):
        on.language.axpy(x.clone()._neg_view(), x, x)


def test_a_lazy_clone_is_not_written_through(on):
    original = torch.zeros(5, dtype=uint8, device=on.device)
    clone = original._lazy_clone()
    on.language.fill(clone, 1)
    assert (original.sum(), clone.sum()) == (0, 5)
