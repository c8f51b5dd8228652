"""Keeps built libraries, each named for a hash of everything that went into it."""

import fcntl
import hashlib
import os
from pathlib import Path

from ._build import build, compiler_flags
from ._errors import BuildError
from ._generator import Bundle
from ._toolchain import Toolchain


def cache_directory() -> Path:
    chosen = os.environ.get("OPFORGE_CACHE_DIR") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "opforge")
    return Path(chosen).expanduser().absolute()


def built_library(bundle: Bundle, toolchain: Toolchain) -> Path:
    compiled = sorted(item for item in bundle.files.items() if item[0].endswith((".cpp", ".h", ".cu", ".cuh")))
    key = hashlib.sha256(repr((compiled, toolchain.versions, compiler_flags(toolchain))).encode()).hexdigest()
    library = cache_directory() / f"{bundle.library}-{key[:24]}.so"
    if not library.exists():
        try:
            _build_once(bundle, toolchain, library)
        except OSError as error:
            raise BuildError(
                f"cannot write {error.filename or library}: {error.strerror}; set OPFORGE_CACHE_DIR to another place"
            ) from None
    return library


def _build_once(bundle: Bundle, toolchain: Toolchain, library: Path) -> None:
    library.parent.mkdir(parents=True, exist_ok=True)
    # The kernel drops the lock when its holder dies, and the rename makes the library appear whole.
    with library.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if library.exists():
            return
        draft = library.with_suffix(".draft")
        build(bundle, toolchain, draft, log=library.with_suffix(".log"))
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(library)
