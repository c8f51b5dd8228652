"""The function table and the conversions, on ordinary values and on the edges of each dtype."""

import math

import pytest
import torch
from support import choices_of
from torch import bfloat16, float8_e4m3fn, float8_e5m2, float16, float32, float64, int32, int64

EDGES = [0.0, -0.0, 0.5, 1.5, -2.5, 1e-30, 1e-42, 3.0, -3.0, 6.0, 20.0, 90.0, -110.0, 1e30, -1e30, math.inf, math.nan]


@pytest.mark.parametrize("dtype", [float32, float64])
@pytest.mark.parametrize("op", ["operators", "curves", "activations"])
def test_floats(on, op, dtype):
    x = torch.cat([on.random(dtype, 3000) * 3, on.random(dtype, 500) / 1000, on.tensor(EDGES, dtype)])
    y = on.random(dtype, len(x)) * 2
    y[:3] = math.nan
    for which in choices_of(op):
        on.check(f"functions.{op}", x, y, which)


def test_integers_are_exact_as_in_int64(on):
    x, y = (torch.randint(-(2**31), 2**31, (2000,), dtype=int32, device=on.device) for _ in range(2))
    x[:1000] //= 2**27
    for which in choices_of("integers"):
        on.check("functions.integers", x, y, which)


def every_value(dtype, device):
    bits = torch.int16 if dtype.itemsize == 2 else torch.int8
    return torch.arange(65536, device=device).to(bits).view(dtype)


def test_every_narrow_float_is_read_exactly(on):
    tensors = [every_value(dtype, on.device) for dtype in (float16, bfloat16, float8_e4m3fn, float8_e5m2)]
    for which, tensor in enumerate(tensors):
        torch.testing.assert_close(on.functions.widen(*tensors, which), tensor.float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [float32, float64, int64])
def test_conversions_round_once_to_even_and_saturate(on, dtype):
    """At, just below and just above the midpoints of every narrow dtype."""
    grid = torch.cat([every_value(each, on.device).double() for each in (float16, bfloat16)])
    values = torch.cat([grid, grid * (1 + 2**-11), grid * (1 + 2**-8), on.tensor([65520.0, 464.0, 61440.0], float64)])
    if dtype == int64:
        values = values[values.abs() < 2**52].long()
        values = torch.cat([values - 1, values, values + 1, on.tensor([2**63 - 1, -(2**63)], int64)])
    else:
        values = values.to(dtype)
        values = torch.cat([values, *(values.nextafter(on.tensor(end, dtype)) for end in (math.inf, -math.inf))])
    for which in choices_of("narrow"):
        on.check("functions.narrow", values, which)


def test_conversion_to_int8(on):
    x = on.tensor([2.5, 3.5, 300, -300, math.nan, math.inf, -0.5])
    assert on.language.to_int8(x).tolist() == [2, 4, 127, -128, 0, 127, 0]


def test_fp8_saturates_even_at_infinity(on):
    x = on.tensor([1e6, -math.inf])
    assert [on.functions.narrow(x, which).tolist() for which in (2, 3)] == [[448, -448], [57344, -57344]]


def test_relu_and_clamp_keep_nan(on):
    nan, one = on.tensor([math.nan]), on.tensor([1.0])
    assert on.functions.activations(nan, one, 0).isnan()
    assert all(on.functions.operators(nan, one, which).isnan() for which in (16, 17, 18))
