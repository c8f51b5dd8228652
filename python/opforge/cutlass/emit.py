"""Writes a plan's operation as a PyTorch extension."""

import os
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import _generator
from .._loader import load_description
from .._toolchain import default_binding
from . import _entry
from ._operation import Operation, refuse_name

_OWNER = "opforge.cutlass"  # scripts emit one module after another into the same directory


def pytorch(
    op: Operation, name: str, cc: int | None = None, jit: bool = False, sourcedir: str | os.PathLike[str] = ""
) -> ModuleType | None:
    """Writes a project that pip installs. With `jit`, also builds it and returns the module. The GPU decides `cc`."""
    if not isinstance(op, Operation):
        raise TypeError(f"op must be what plan.construct() gives, got {type(op).__name__}")
    description = _generator.Description(
        name, f"<{name}>", op.description(name if name.isidentifier() else "op").encode()
    )
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        _generator.generate(description, default_binding(), project)
        (project / ".opforge-files").unlink()
        (project / f"{name}.op").write_bytes(description.text)
        _add_run(project / name, name, op.kind)
        _generator.place(_OWNER, project, Path(sourcedir))
    if not jit:
        return None
    module: Any = ModuleType(name)
    module.run = _entry.make_run(getattr(load_description(description), name), op.kind)
    return module  # type: ignore[no-any-return]


def _add_run(package: Path, name: str, kind: str) -> None:
    (package / "_entry.py").write_bytes(Path(_entry.__file__).read_bytes())
    with open(package / "__init__.py", "a") as file:
        file.write(
            f'\nfrom ._entry import make_run as _make_run\n\nrun = _make_run(_torch.ops.{name}.{name}, "{kind}")\n'
        )
    with open(package / "__init__.pyi", "a") as file:
        file.write("\n\nfrom typing import Any as _Any\n\ndef run(*positional: _Any, **named: _Any) -> _Any: ...\n")


def __getattr__(name: str) -> Any:
    refuse_name(f"cutlass.emit.{name}")
