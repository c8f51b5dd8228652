"""What every plan has: elements, an activation, settings that only tune, and a way to run."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from .. import _generator
from .._errors import DescriptionError
from .._loader import load_description
from . import epilogue
from ._kinds import DataType, MathOperation, OpcodeClass, element_name
from ._operation import Operation, UnsupportedError, explain, refuse_name

_TUNING = ("opclass", "tile_description", "swizzling_functor", "iterator_algorithm", "stride_support")
_SETTABLE = (*_TUNING, "activation", "alpha", "beta", "cc", "current_cc", "math_operation")
_loaded: dict[Operation, Any] = {}


class Plan:
    def __init__(
        self,
        kind: str,
        tensors: Mapping[str, Any],
        elements: Mapping[str, Any],
        element: Any,
        accumulator: Any,
        cc: int | None,
    ) -> None:
        names = {key.lower(): _element_of(key, tensor, elements[key], element) for key, tensor in tensors.items()}
        self._has_c = names["c"] != "?void"
        self._operation = Operation(kind, names["a"], names["b"], names["c" if self._has_c else "d"], names["d"])
        self._tensors = dict(tensors)
        self._activation: Any = epilogue.identity
        self._check_elements(None if accumulator is None else element_name(accumulator))

        self.cc = self.current_cc = cc if cc is not None else _capability()
        for name in _TUNING:
            setattr(self, name, OpcodeClass.TensorOp if name == "opclass" else None)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse_name(f"plan.{name}", self._operation)

    def __setattr__(self, name: str, value: Any) -> None:
        """Any other setting would be taken and have no effect."""
        if name == "math_operation" and value != MathOperation.multiply_add:
            raise UnsupportedError(
                explain(f"a plan only multiplies and adds, so it cannot take {value}", self._operation)
            )
        if name == "opclass" and value == OpcodeClass.SparseTensorOp:
            raise UnsupportedError(explain("a plan's operands are dense", self._operation))
        if not name.startswith("_") and name not in _SETTABLE:
            raise UnsupportedError(explain(f"plan.{name} cannot be set", self._operation))
        super().__setattr__(name, value)

    @property
    def activation(self) -> Any:
        return self._activation

    @activation.setter
    def activation(self, value: Any) -> None:
        given, *arguments = value if isinstance(value, tuple) and value else (value,)
        known = next((each for each in self.activations() if given in (each, each.name)), None)
        if known is None:
            names = ", ".join(each.name for each in self.activations())
            raise UnsupportedError(explain(f"the activations are {names}, not {given!r}", self._operation))
        self._operation = replace(self._operation, activation=known.around(*arguments))
        self._activation = known

    @property
    def description(self) -> str:
        """The text of a .op file that computes the same."""
        return self._operation.description(self._operation.kind)

    def activations(self) -> list[Any]:
        return epilogue.get_activations()

    def tile_descriptions(self) -> list[dict[str, Any]]:
        """Tiles are chosen at each call, so there is one description, which says nothing."""
        return [{}]

    def construct(self, *_tuning: Any, **_named_tuning: Any) -> Operation:
        return self._operation

    def compile(self, *_tuning: Any, print_module: bool = False, **_named_tuning: Any) -> Operation:
        self._load(print_module)
        return self._operation

    def _check_elements(self, accumulator: str | None) -> None:
        own = self._operation
        nearest = Operation.example(own.kind)
        unknown = [each[1:] for each in (own.a, own.b, own.c, own.d, accumulator or "") if each.startswith("?")]
        if unknown:
            raise UnsupportedError(explain(f"there is no element {unknown[0]}", nearest))
        if accumulator == "float64" and own.a != "float64":
            raise UnsupportedError(
                explain("only float64 operands are summed in float64", Operation.example(own.kind, "float64"))
            )
        try:
            _generator.check(_generator.Description("plan", "plan", self.description.encode()))
        except DescriptionError as error:
            raise UnsupportedError(explain(str(error).splitlines()[0].partition("error: ")[2], nearest)) from None

    def _load(self, print_module: bool) -> Any:
        text = self._operation.description("run", writes=self._operation.kind != "grouped")
        if print_module:
            print(text)
        if self._operation not in _loaded:
            library = f"opforge_cutlass_{hashlib.sha256(text.encode()).hexdigest()[:12]}"
            _loaded[self._operation] = load_description(_generator.Description(library, "<plan>", text.encode())).run
        return _loaded[self._operation]

    def _arguments(self, tensors: Mapping[str, Any], alpha: Any, beta: Any) -> tuple[dict[str, Any], float, float]:
        """Whatever `run` is not given is the plan's own. With beta 0, C is left out."""
        given = {key: self._tensors[key] if tensor is None else tensor for key, tensor in tensors.items()}
        alpha, beta = float(self.alpha if alpha is None else alpha), float(self.beta if beta is None else beta)
        if beta == 0 or not self._has_c:
            given["C"] = None
        for key in ("A", "B", "D", *(["C"] if beta != 0 and self._has_c else [])):
            if given[key] is None:
                raise ValueError(f"{key} must be given, to the plan or to run")
        return given, alpha, beta


def _element_of(key: str, tensor: Any, own: Any, common: Any) -> str:
    """A tensor's dtype comes before the plan's common element, but must agree with its own."""
    sample = tensor[0] if isinstance(tensor, list | tuple) and tensor else tensor
    dtype, asked = getattr(sample, "dtype", None), common if own is None else own
    if dtype is None and asked is None:
        raise ValueError(f"{key} needs a dtype: give the tensor, element_{key} or element")
    if dtype is None or (asked == DataType.tf32 and element_name(dtype) == "float32"):
        return element_name(asked)
    if own is not None and element_name(own) != element_name(dtype):
        raise ValueError(f"element_{key} is {element_name(own).removeprefix('?')}, but the tensor {key} is {dtype}")
    return element_name(dtype)


def _capability() -> int:
    major, minor = torch.cuda.get_device_capability() if torch.cuda.is_available() else (8, 0)
    return 10 * major + minor
