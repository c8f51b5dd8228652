"""Random tensors, laid out in the ways that break kernels."""

import math

import torch

LAYOUTS = ("contiguous", "transposed", "offset", "padded", "strided")


def random_tensor(shape: tuple[int, ...], dtype: torch.dtype, device: str | torch.device) -> torch.Tensor:
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=torch.float64 if dtype == torch.float64 else None, device=device).to(dtype)
    if dtype == torch.bool:
        return torch.rand(shape, device=device) < 0.5
    limits = torch.iinfo(dtype)
    return torch.randint(max(limits.min, -(2**15)), min(limits.max + 1, 2**15), shape, dtype=dtype, device=device)


def random_index(shape: tuple[int, ...], dtype: torch.dtype, device: str, rows: int) -> torch.Tensor:
    """Some of them are out of range."""
    count = math.prod(shape)
    order = torch.randperm(max(count, rows) + 4, device=device)[:count] - 2
    return order.reshape(shape).to(dtype)


def uneven_offsets(groups: int, length: int, dtype: torch.dtype, device: str | torch.device) -> torch.Tensor:
    """The groups cover the whole length, the largest has about three times its share, and every eighth is empty."""
    seeded = torch.Generator().manual_seed(groups)
    shares = (0.5 * torch.randn(groups, generator=seeded, dtype=torch.float64)).exp() * (torch.arange(groups) % 8 != 5)
    return (shares.cumsum(0) / shares.sum() * length).round().to(device, dtype)


def awkward_offsets(groups: int, length: int, dtype: torch.dtype, device: str, *, in_order: bool) -> torch.Tensor:
    """They may stop short of the length. Out of order, they may also be negative or too large."""
    if in_order:
        return torch.randint(length + 1, (groups,), device=device).sort().values.to(dtype)
    jitter = torch.randint(-length // 4 - 2, length // 4 + 2, (groups,), device=device)
    return uneven_offsets(groups, length, dtype, device) + jitter.to(dtype)


def quietened(tensor: torch.Tensor) -> torch.Tensor:
    """Mostly zeros and small numbers, so that a narrow result shows more than which way it saturates."""
    if tensor.dtype.is_floating_point or tensor.dtype == torch.bool:
        return tensor
    small = tensor % 5 - (2 if tensor.dtype.is_signed else 0)
    return small * (torch.rand(tensor.shape, device=tensor.device) < 0.5)


def with_layout(tensor: torch.Tensor, layout: str) -> torch.Tensor:
    """The same values, inside a buffer whose other elements are random."""
    if layout == "transposed" and tensor.dim() >= 2:
        return tensor.mT.contiguous().mT
    if layout == "channels_last" and tensor.dim() >= 3:
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    if layout == "offset":
        view = random_tensor((tensor.numel() + 1,), tensor.dtype, tensor.device)[1:].view(tensor.shape)
    elif layout in ("padded", "strided") and tensor.dim() >= 1:
        *rows, length = tensor.shape
        buffer = random_tensor((*rows, (2 * length + 16) // 16 * 16), tensor.dtype, tensor.device)
        view = buffer[..., :length] if layout == "padded" else buffer[..., : 2 * length : 2]
    else:
        return tensor
    return view.copy_(tensor)
