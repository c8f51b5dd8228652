"""Spares a call of `torch.ops.library.op` its one Python frame, a twentieth of a small call's time."""

import inspect
import operator
from typing import Any

import torch

from .release import TORCH_RELEASE

# Up to this release, that frame does nothing for an op without a TorchBind argument. A later one's may do more.
_LAST_KNOWN_RELEASE = (2, 11)


class _DirectPacket(torch._ops.OpOverloadPacket):
    __call__ = property(operator.attrgetter("_op"))
    __signature__ = inspect.signature(lambda *args, **kwargs: None)  # which inspect cannot find in a property


def call_directly(packet: Any) -> None:
    if TORCH_RELEASE <= _LAST_KNOWN_RELEASE:
        packet.__class__ = _DirectPacket
