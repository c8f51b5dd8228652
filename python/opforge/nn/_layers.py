"""The layers. Under torch.compile they quantise their input in plain PyTorch, which fuses into whatever made it."""

import torch
from torch import Tensor

from ._quantised import LARGEST, LEAST_RANGE, QuantisedModule, check_dtype, to_eight_bits

_Pair = int | tuple[int, ...]


class Linear(QuantisedModule):
    """As `torch.nn.Linear`, in int8 or float8_e4m3fn. Each row of the input gets a scale of its own at each call."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: torch.dtype = torch.int8,
        device: torch.device | str | None = None,
    ) -> None:
        check_dtype(dtype)
        super().__init__(torch.zeros(out_features, in_features, dtype=dtype, device=device), bias)
        self.in_features, self.out_features = in_features, out_features

    @classmethod
    def from_float(cls, layer: torch.nn.Linear, dtype: torch.dtype = torch.int8) -> "Linear":
        made = cls(
            layer.in_features, layer.out_features, layer.bias is not None, dtype=dtype, device=layer.weight.device
        )
        made._take_values(layer.weight, layer.bias)
        return made

    def forward(self, input: Tensor) -> Tensor:
        x, dtype = input.detach(), self.weight.dtype
        if torch.compiler.is_compiling():
            scale = _scale_over(x, -1, dtype)
            narrow = to_eight_bits(x.float() * (1 / scale), dtype)
        else:
            narrow, scale = torch.ops.opforge_nn.quantise_rows(x, LARGEST[dtype], out_dtype=dtype)
        result = torch.ops.opforge_nn.linear(
            narrow, self.weight, scale, self.weight_scale, self.bias, out_dtype=self._result_dtype(x)
        )
        return self._without_gradient(result, input)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, bias={self.bias is not None}, dtype={self.weight.dtype}"


class Conv2d(QuantisedModule):
    """As `torch.nn.Conv2d`, in int8. A fixed `input_scale` has an item for each channel, which the weight makes up for.

    Without one, each image gets a scale at each call.
    """

    input_scale: Tensor | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Pair,
        stride: _Pair = 1,
        padding: _Pair | str = 0,
        dilation: _Pair = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        device: torch.device | str | None = None,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"groups must divide {in_channels} and {out_channels} channels, got {groups}")
        if padding_mode != "zeros":
            raise ValueError(f'padding_mode must be "zeros", got "{padding_mode}"; pad before the layer instead')
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = map(_as_pair, (kernel_size, stride, dilation))
        self.padding = self._padding_named(padding) if isinstance(padding, str) else _as_pair(padding)
        weight = torch.zeros(out_channels, *self.kernel_size, in_channels // groups, dtype=torch.int8, device=device)
        super().__init__(weight.movedim(-1, 1), bias)
        self.register_buffer("input_scale", None)

    @classmethod
    def from_float(cls, layer: torch.nn.Conv2d, input_range: Tensor | float | None = None) -> "Conv2d":
        """`input_range` is the largest magnitude of the inputs, or of each of their channels; more may saturate."""
        padding = even_padding(layer)
        if padding is None:
            raise ValueError("only a convolution that pads with as many zeros on both sides can be quantised")
        sizes = layer.in_channels, layer.out_channels, layer.kernel_size, layer.stride, padding, layer.dilation
        made = cls(*sizes, layer.groups, layer.bias is not None, device=layer.weight.device)
        weight = layer.weight.detach().float()
        if input_range is not None:
            made.input_scale = _channel_scales(torch.as_tensor(input_range).detach().to(weight), layer.in_channels)
            by_filter = made.input_scale.view(layer.groups, -1).repeat_interleave(len(weight) // layer.groups, 0)
            weight = weight * by_filter[:, :, None, None]
        made._take_values(weight, layer.bias)
        return made

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() not in (3, 4) or input.shape[-3] != self.in_channels:  # one channel would broadcast
            expected = f"[N, {self.in_channels}, H, W] or [{self.in_channels}, H, W]"
            raise RuntimeError(f"opforge.nn.Conv2d: the input must be {expected}, got {list(input.shape)}")
        if input.dim() == 3:
            return self.forward(input[None])[0]
        x = input.detach()
        if self.input_scale is None:
            scale = by_image = _scale_over(x, (1, 2, 3), torch.int8)
        else:
            scale, by_image = self.input_scale.view(1, -1, 1, 1), None
        if torch.compiler.is_compiling():
            narrow = to_eight_bits(x.float() * (1 / scale), torch.int8)
        else:
            narrow = torch.ops.opforge_nn.quantise_images(x, scale.expand(len(x), self.in_channels, 1, 1))
        settings = self.stride, self.padding, self.dilation, self.groups
        result = torch.ops.opforge_nn.conv2d(
            narrow, self.weight, self.weight_scale, by_image, self.bias, *settings, out_dtype=self._result_dtype(x)
        )
        return self._without_gradient(result, input)

    def _padding_named(self, name: str) -> tuple[int, ...]:
        if name == "valid":
            return (0, 0)
        if name != "same":
            raise ValueError(f'padding must be numbers, "same" or "valid", got "{name}"')
        if self.stride != (1, 1):
            raise ValueError(f'with padding="same", stride must be 1, got {self.stride}')
        totals = [step * (size - 1) for size, step in zip(self.kernel_size, self.dilation, strict=True)]
        if any(total % 2 for total in totals):
            raise ValueError(
                f'with kernel_size={self.kernel_size}, padding="same" would pad one side more than the other; '
                "pad before the layer instead"
            )
        return tuple(total // 2 for total in totals)

    def _shapes_to_load(self) -> dict[str, tuple[int, ...]]:
        return super()._shapes_to_load() | {"input_scale": (self.in_channels,)}

    def _prepare_to_load(self, stored: dict[str, Tensor]) -> None:
        """What was saved decides whether the input's scale is fixed."""
        if "weight" in stored and ("input_scale" in stored) != (self.input_scale is not None):
            self.input_scale = self.weight_scale.new_ones(self.in_channels) if "input_scale" in stored else None

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "groups")
        return ", ".join(
            [f"{self.in_channels}, {self.out_channels}", *(f"{name}={getattr(self, name)}" for name in names)]
        )


def _scale_over(x: Tensor, dims: int | tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return x.abs().amax(dims, keepdim=True).float().clamp(min=LEAST_RANGE) / LARGEST[dtype]


def _as_pair(value: _Pair) -> tuple[int, ...]:
    return (value, value) if isinstance(value, int) else tuple(value)


def _channel_scales(ranges: Tensor, channels: int) -> Tensor:
    """Scaled alike, the quiet channels would round to nothing; scaled each to its range, their weights would."""
    if ranges.shape not in ((), (channels,)) or not (ranges.isfinite() & (ranges >= 0)).all():
        raise ValueError(f"the input's range must be finite and at least 0, and be one number or {channels}")
    largest = ranges.max().clamp(min=LEAST_RANGE)
    return (largest * (ranges / largest).clamp(min=2**-8) ** 0.75 / LARGEST[torch.int8]).expand(channels).clone()


def even_padding(layer: torch.nn.Conv2d) -> tuple[int, ...] | None:
    left, right, top, bottom = layer._reversed_padding_repeated_twice
    return (top, left) if (left, top) == (right, bottom) and (layer.padding_mode == "zeros" or not left + top) else None
