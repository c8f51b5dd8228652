"""Registers built libraries with PyTorch, and swaps them when a description changes."""

import ctypes
import functools
import os
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from . import _generator
from ._build import built_library
from ._capacity import job_limit
from ._errors import BuildError
from ._support.autograd import FindOps
from ._support.registration import Registrations
from ._toolchain import default_binding, find_toolchain


@dataclass
class _Namespace:
    """A schema lasts as long as the process, because callers hold on to operators; the kernels under it change."""

    definitions: torch.library.Library
    schemas: dict[str, str] = field(default_factory=dict)
    path: Path | None = None
    kernels: ctypes.CDLL | None = None
    registrations: Registrations | None = None
    refusals: torch.library.Library | None = None  # for the ops that only an earlier description had


_namespaces: dict[str, _Namespace] = {}
_derived: dict[str, Any] = {}  # their names tell their contents, so all libraries share them
_lock = threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def load_description(description: _generator.Description, binding: _generator.Binding | None = None) -> Any:
    bundle = _generator.bundle(description, binding or default_binding())
    return _load(bundle, functools.partial(_load_derived, bundle.derived))


def _load(bundle: _generator.Bundle, find_derived: FindOps | None) -> Any:
    with _lock:
        _check_names_are_free(bundle)
    path, kernels = _open(bundle)  # may take long, so other threads go on
    with _lock:
        _check_names_are_free(bundle)
        if bundle.library not in _namespaces:
            _namespaces[bundle.library] = _Namespace(torch.library.Library(bundle.library, "FRAGMENT"))  # type: ignore[no-untyped-call]
        if _namespaces[bundle.library].path != path:
            _swap_in(_namespaces[bundle.library], bundle, path, kernels, find_derived)
    return getattr(torch.ops, bundle.library)


def native_library(library: str) -> ctypes.CDLL:
    """Of one that is loaded."""
    kernels = _namespaces[library].kernels
    assert kernels is not None
    return kernels


def _check_names_are_free(bundle: _generator.Bundle) -> None:
    ours = _namespaces[bundle.library].schemas if bundle.library in _namespaces else {}
    for op in bundle.ops:
        qualified = f"{bundle.library}::{op.name}"
        if ours.get(op.name, op.schema) != op.schema:
            raise BuildError(
                f"{qualified} is already loaded as {ours[op.name]}, and PyTorch cannot change that to {op.schema}; "
                "restart Python, or rename the op"
            )
        if op.name not in ours and hasattr(getattr(torch.ops, bundle.library), op.name):
            raise BuildError(f"{qualified} is already defined by another library; rename the description or the op")


def _open(bundle: _generator.Bundle) -> tuple[Path, ctypes.CDLL]:
    toolchain = find_toolchain()
    while True:
        path = built_library(bundle, toolchain).path
        try:
            return path, ctypes.CDLL(str(path))
        except OSError as error:
            if path.exists():  # otherwise another process has just cleared the cache
                raise BuildError(f"cannot load the build of {bundle.library}: {error}; try opforge doctor") from None


def _swap_in(
    namespace: _Namespace, bundle: _generator.Bundle, path: Path, kernels: ctypes.CDLL, find_derived: FindOps | None
) -> None:
    for op in bundle.ops:
        if op.name not in namespace.schemas:
            namespace.definitions.define(op.schema, tags=(torch.Tag.pt2_compliant_tag,))  # type: ignore[no-untyped-call]
            namespace.schemas[op.name] = op.schema
    if namespace.kernels is not None and namespace.registrations is not None:
        namespace.kernels.opforge_attach(ctypes.c_bool(False))
        _attach_gate(namespace.kernels, bundle.library, None)
        namespace.registrations.withdraw()

    source = f"{bundle.library}/_ops.py"
    module: dict[str, Any] = {"__name__": f"opforge.{bundle.library}", "__package__": "opforge"}
    exec(compile(bundle.files[source], f"<{source}>", "exec"), module)
    kernels.opforge_attach(ctypes.c_bool(True))
    namespace.path, namespace.kernels = path, kernels
    namespace.registrations = Registrations(module["_OPS"], find_derived)
    for op in bundle.ops:
        _attach_gate(kernels, bundle.library, op.name)
    _refuse_dropped_ops(namespace, bundle)


def _refuse_dropped_ops(namespace: _Namespace, bundle: _generator.Bundle) -> None:
    def refuse(op: str, /, *_positional: Any, **_named: Any) -> None:
        raise RuntimeError(f"{bundle.library}::{op} is not in the description that was loaded last")

    if namespace.refusals is not None:
        namespace.refusals._destroy()  # type: ignore[no-untyped-call]
    namespace.refusals = torch.library.Library(bundle.library, "FRAGMENT")  # type: ignore[no-untyped-call]
    for name in namespace.schemas.keys() - {op.name for op in bundle.ops}:
        namespace.refusals.impl(name, functools.partial(refuse, name), "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]


def _attach_gate(kernels: ctypes.CDLL, library: str, op: str | None) -> None:
    """With no op, takes it from all. Derived libraries have none, nor have builds without GPU kernels."""
    if hasattr(kernels, "opforge_attach_gate"):
        kernels.opforge_attach_gate(library.encode(), op and op.encode())


def _load_derived(descriptions: Mapping[str, str], names: list[str]) -> Mapping[str, Any]:
    """Each is a library of its own, so a backward pass builds only what the gradients asked for need."""

    def load(name: str) -> Any:
        bundle = _generator.bundle(_generator.Description.of_derived(name, descriptions[name]), default_binding())
        return getattr(_load(bundle, None), name).default

    if missing := [name for name in names if name not in _derived]:
        with ThreadPoolExecutor(max(job_limit() // 2, 1)) as pool:
            _derived.update(zip(missing, pool.map(load, missing), strict=True))
    return _derived
