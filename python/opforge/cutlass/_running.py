"""The tensors and the stream of a plan's run."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack


@dataclass(frozen=True)
class Launched:
    """What `run` gives."""

    device: torch.device

    def sync(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


def _can_be_viewed(array: Any) -> bool:
    return bool(getattr(array.flags, "writeable", True) and min(array.strides, default=0) >= 0)


def as_tensor(value: Any, *, is_image: bool = False) -> Tensor:
    """A view, if it is another library's array. Their images have the channels last in their shape too."""
    if isinstance(value, Tensor):
        return value.detach()
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"expected a tensor of PyTorch, NumPy or CuPy, got {type(value).__name__}")
    tensor = from_dlpack(value if _can_be_viewed(value) else value.copy())
    return tensor.movedim(-1, 1) if is_image and tensor.dim() == 4 else tensor


def as_result(value: Any, *, is_image: bool = False) -> Tensor:
    if not isinstance(value, Tensor) and hasattr(value, "__dlpack__") and not _can_be_viewed(value):
        raise ValueError("D must be writeable, and have no negative stride")
    return as_tensor(value, is_image=is_image)


@contextlib.contextmanager
def running(device: torch.device, stream: Any, sync: bool) -> Iterator[Launched]:
    if stream is not None and not isinstance(stream, torch.cuda.Stream) and device.type == "cuda":
        stream = torch.cuda.ExternalStream(int(stream), device) if int(stream) else torch.cuda.default_stream(device)  # type: ignore[no-untyped-call]
    with torch.cuda.stream(stream) if stream is not None and device.type == "cuda" else contextlib.nullcontext():
        yield Launched(device)
    if sync:
        Launched(device).sync()
