"""Replaces a model's float layers with quantised ones."""

import contextlib
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn

from ._layers import Conv2d, Linear, even_padding
from ._quantised import QuantisedModule, check_dtype


def convert(
    model: nn.Module,
    dtype: torch.dtype = torch.int8,
    *,
    calibration: Iterable[Any] | None = None,
    skip: Iterable[str] = (),
) -> nn.Module:
    """Converts each `torch.nn.Linear`, and for int8 each `torch.nn.Conv2d`, in place. Returns the model.

    `calibration` holds batches, each a tensor, or a tuple or a dict of arguments; a lone tensor or dict is one batch.
    They fix the convolutions' input scales, which is faster than finding one at each call. `skip` holds fnmatch
    patterns of modules to leave alone.
    """
    check_dtype(dtype)
    modules = list(model.named_modules(remove_duplicate=False))
    skipped: set[nn.Module] = set()
    for pattern in [skip] if isinstance(skip, str) else skip:
        named = [module for name, module in modules if fnmatchcase(name, pattern)]
        if not named:
            raise ValueError(f"skip has '{pattern}', which names no module of this model")
        skipped.update(each for module in named for each in module.modules())
    chosen = {module: name for name, module in modules if module not in skipped and _is_convertible(module, dtype)}
    ranges = _find_input_ranges(model, [each for each in chosen if isinstance(each, nn.Conv2d)], calibration)

    # All are made before any is put in, so that an error leaves the model as it was.
    made: dict[nn.Module, nn.Module] = {}
    for layer, name in chosen.items():
        try:
            made[layer] = (
                Linear.from_float(layer, dtype)
                if isinstance(layer, nn.Linear)
                else Conv2d.from_float(layer, ranges.get(layer))
            )
        except ValueError as error:
            raise ValueError(f"{name or 'the model'}: {error}") from None
        made[layer].train(layer.training)
    for name, module in modules:
        if name and module in made:
            parent, _, own = name.rpartition(".")
            setattr(model.get_submodule(parent), own, made[module])
    for module in model.modules():
        _leave_fast_path(module)
    return made.get(model, model)


def _is_convertible(module: nn.Module, dtype: torch.dtype) -> bool:
    """A subclass may compute something else, and a hook or a layer's own forward would be lost."""
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        return False
    if type(module) is nn.Conv2d:
        return dtype == torch.int8 and even_padding(module) is not None
    return type(module) is nn.Linear


def _leave_fast_path(module: nn.Module) -> None:
    """PyTorch's own encoder would hand its layers' weights to a fused float kernel."""
    if isinstance(module, nn.TransformerEncoderLayer) and _holds_quantised(module):
        module.activation_relu_or_gelu = 0
    if isinstance(module, nn.TransformerEncoder) and _holds_quantised(module):
        module.use_nested_tensor = False


def _holds_quantised(module: nn.Module) -> bool:
    return any(isinstance(each, QuantisedModule) for each in module.modules())


def _find_input_ranges(
    model: nn.Module, layers: list[nn.Conv2d], batches: Iterable[Any] | None
) -> dict[nn.Module, Tensor]:
    ranges: dict[nn.Module, Tensor] = {}

    def note(layer: nn.Module, positional: tuple[Any, ...], named: dict[str, Any]) -> None:
        largest = next(iter([*positional, *named.values()])).abs().movedim(-3, 0).flatten(1).amax(1).float()
        ranges[layer] = torch.maximum(largest, ranges.get(layer, largest))

    if batches is None or not layers:
        return ranges
    with torch.no_grad(), contextlib.ExitStack() as undo:
        for layer in layers:
            undo.enter_context(layer.register_forward_pre_hook(note, with_kwargs=True))
        for module in model.modules():  # or a batch norm would learn from the batches
            undo.callback(setattr, module, "training", module.training)
        model.eval()
        for batch in [batches] if isinstance(batches, Tensor | Mapping) else batches:
            if isinstance(batch, Mapping):
                model(**batch)
            else:
                model(*batch if isinstance(batch, tuple | list) else [batch])
    if not ranges:
        raise ValueError("calibration reached no convolution; it needs at least one batch")
    return ranges
