"""Draws the headline results as an SVG: a bar for each geometric mean, and a line from worst shape to best."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from results import Result


@dataclass(frozen=True)
class Bar:
    label: str
    peer: str
    case: str
    groups: tuple[str, ...]


_LAYERS = ("resnet", "unet")
BARS = (
    Bar("bf16, large", "cuBLAS", "bf16", ("large",)),
    Bar("bf16, medium", "cuBLAS", "bf16", ("medium",)),
    Bar("bf16, decode", "cuBLAS", "bf16", ("decode",)),
    Bar("bf16, ragged", "torch.compile", "bf16", ("ragged",)),
    Bar("bias, GELU, residual", "torch.compile", "gelu-residual", ("large",)),
    Bar("SwiGLU", "torch.compile", "swiglu", ("large",)),
    Bar("int8 to int32", "torch._int_mm", "int8", ("large",)),
    Bar("int8, scales, bias", "torch.compile", "w8a8", ("large", "medium")),
    Bar("fp8, scales, bias", "torch._scaled_mm", "fp8", ("large", "medium", "decode")),
    Bar("tf32", "cuBLAS", "tf32", ("large",)),
    Bar("true float32", "cuBLAS", "float32", ("large",)),
    Bar("grouped bf16", "torch._grouped_mm", "grouped", ("moe",)),
    Bar("convolution", "cuDNN", "conv", _LAYERS),
    Bar("its input gradient", "cuDNN", "conv-input", _LAYERS),
    Bar("its weight gradient", "cuDNN", "conv-weight", _LAYERS),
    Bar("convolution of RGB", "cuDNN", "conv", ("rgb",)),
    Bar("int8 convolution", "cuDNN float16", "conv-int8", (*_LAYERS, "rgb")),
)

_WIDTH, _LEFT, _TOP, _ROW = 760, 300, 62, 22
_UNIT, _MOST = 160, 2.5  # pixels for a ratio of 1, and the longest ratio drawn
_INK, _FAINT, _AHEAD, _BEHIND = "#1f2328", "#656d76", "#54aeff", "#f0b37e"


def draw(results: Sequence[Result], machine: str) -> str:
    rows = [(bar, ratios) for bar in BARS if (ratios := _ratios(bar, results))]
    bottom = _TOP + _ROW * len(rows)
    parts = [
        f'<rect width="{_WIDTH}" height="{bottom + 28}" fill="white"/>',
        _text(16, 24, "How many times as fast as the peer opforge is", style='font-weight="bold" font-size="15"'),
        _text(16, 44, f"{machine}. Geometric means; the lines run from the worst shape to the best.", _FAINT),
    ]
    for number, (bar, ratios) in enumerate(rows):
        parts += _draw_row(bar, ratios, _TOP + _ROW * number + _ROW // 2)
    parts.append(f'<path d="M{_x(1)} {_TOP}V{bottom}" stroke="{_INK}" stroke-dasharray="3 3"/>')
    parts += [_text(_x(tick), bottom + 16, str(tick), _FAINT, 'text-anchor="middle"') for tick in (0, 1, 2)]
    size = f'width="{_WIDTH}" height="{bottom + 28}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, *parts, "</svg>\n"])


def _ratios(bar: Bar, results: Sequence[Result]) -> list[float]:
    return [each.ratio for each in results if each.case == bar.case and each.group in bar.groups and each.ratio]


def _draw_row(bar: Bar, ratios: list[float], y: int) -> list[str]:
    mean = statistics.geometric_mean(ratios)
    colour = _AHEAD if round(mean, 2) >= 1 else _BEHIND
    return [
        _text(16, y + 4, bar.label),
        _text(_LEFT - 10, y + 4, bar.peer, _FAINT, 'text-anchor="end"'),
        f'<rect x="{_LEFT}" y="{y - 7}" width="{_x(mean) - _LEFT}" height="14" fill="{colour}"/>',
        f'<path d="M{_x(min(ratios))} {y}H{_x(max(ratios))}" stroke="{_INK}"/>',
        _text(_WIDTH - 16, y + 4, f"{mean:.2f}", style='text-anchor="end"'),
    ]


def _x(ratio: float) -> int:
    return _LEFT + round(_UNIT * min(ratio, _MOST))


def _text(x: int, y: int, words: str, colour: str = _INK, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" fill="{colour}" {style}>{escape(words)}</text>'
