"""Fused tensor-core kernels for PyTorch, from typed PyTorch expressions."""

import importlib
import os
import textwrap
from typing import Any

from ._errors import BuildError, DescriptionError
from ._generator import Description as _Description

__all__ = ["BuildError", "DescriptionError", "load", "load_inline"]


def load(path: str | os.PathLike[str]) -> Any:
    """Builds a description, or finds it in the cache, and returns `torch.ops.<the file's stem>`."""
    from ._loader import load_description  # imports torch, which `opforge generate` must not need

    return load_description(_Description.from_file(path))


def load_inline(name: str, source: str) -> Any:
    """As `load`, for a description given as text. The text may be indented as a whole."""
    from ._loader import load_description

    text = textwrap.dedent(source).encode(errors="surrogatepass")
    return load_description(_Description(name, f"<{name}>", text))


def __getattr__(name: str) -> Any:
    if name == "nn":  # imports torch, so it waits to be asked for
        return importlib.import_module(".nn", __name__)
    raise AttributeError(f"module 'opforge' has no attribute '{name}'")
