"""Reductions over the last dimension, on ranges."""

import math
from dataclasses import replace

import torch

from .intervals import Interval, Number


def summation_share(terms: int, number: Number) -> float:
    """The most that a row's sum may be off, as a share of its terms' magnitudes: half an ulp for each addition that
    a term passes through. Those are a thread's own, one for each stretch of a long row, and the tree above them."""
    depth = min(terms, 56 + math.log2(terms + 1) + terms / 4096)
    return depth * number.finfo.eps * (1 if number == Number.FLOAT64 else 0.5)


def total(rows: Interval) -> Interval:
    low, high = rows.low.sum(-1, keepdim=True), rows.high.sum(-1, keepdim=True)
    result = _from_ends(rows, low, high)
    if rows.number < Number.FLOAT32:
        return replace(result, number=Number.INTEGER)
    return result.widened(summation_share(rows.low.shape[-1], rows.number) * rows.magnitude().sum(-1, keepdim=True))


def extreme(rows: Interval, *, largest: bool) -> Interval:
    ends = {Number.BOOL: (0, 1), Number.INTEGER: (-(2**63), 2**63 - 1)}.get(rows.number, (-math.inf, math.inf))
    start = rows.low.new_full((*rows.low.shape[:-1], 1), ends[0 if largest else 1])
    pick = torch.amax if largest else torch.amin
    low, high = (pick(torch.cat([start, end], -1), -1, keepdim=True) for end in (rows.low, rows.high))
    return _from_ends(rows, low, high)


def _from_ends(rows: Interval, low: torch.Tensor, high: torch.Tensor) -> Interval:
    undecided = rows.undecided.any(-1, keepdim=True) | (low.isnan() != high.isnan())
    return replace(rows, low=low, high=high, undecided=undecided)
