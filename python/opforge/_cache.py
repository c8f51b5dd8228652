"""Keeps built files, each named for a hash of all that went into it. Any process may be killed at any moment."""

import contextlib
import fcntl
import hashlib
import os
import re
import secrets
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ._errors import BuildError
from ._files import replace_file

_DEFAULT_MEGABYTES = 2000
_ABANDONED_SECONDS = 3600

# The directory may be one that holds other files too.
_OWN_NAME = re.compile(r"(\w+)-[0-9a-f]{24}\.(so|o|log|draft|lock)")


@dataclass(frozen=True)
class Entry:
    path: Path
    library: str
    size: int
    last_used: float


def cache_directory() -> Path:
    chosen = os.environ.get("OPFORGE_CACHE_DIR") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "opforge")
    return Path(os.path.expanduser(chosen)).absolute()


def size_limit() -> int:
    chosen = os.environ.get("OPFORGE_CACHE_MB", "").strip() or str(_DEFAULT_MEGABYTES)
    if not chosen.isdecimal():
        raise BuildError(f"OPFORGE_CACHE_MB must be a whole number of megabytes, got '{chosen}'")
    return int(chosen) * 10**6


def place_of(library: str, suffix: str, *ingredients: object) -> Path:
    return cache_directory() / f"{library}-{hashlib.sha256(repr(ingredients).encode()).hexdigest()[:24]}{suffix}"


def _seal(content: bytes) -> bytes:
    """Ends each file, where loaders do not look, so that a damaged one is known."""
    return b"opforge%08x" % zlib.crc32(content)


def read(path: Path) -> bytes | None:
    """None unless it is there and whole."""
    try:
        sealed = path.read_bytes()
    except OSError:
        return None
    content = sealed[: -len(_seal(b""))]
    if sealed[len(content) :] != _seal(content):
        return None
    with contextlib.suppress(OSError):  # a cache that is read-only still serves
        os.utime(path)
    return content


def write(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{path.name.split('-')[0]}-{secrets.token_hex(12)}.draft")
    with _explaining_failure():
        replace_file(path, content + _seal(content), draft)


def write_log(library: str, text: str) -> Path | None:
    path = place_of(library, ".log", text)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, errors="replace")
        return path
    return None


@contextlib.contextmanager
def locked(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """One process at a time builds `path`. The kernel drops the lock when its holder dies."""
    lock_path = path.with_suffix(".lock")
    with _explaining_failure():
        while (descriptor := _try_lock(lock_path)) is None:
            on_wait()
            time.sleep(0.05)
    try:
        yield
    finally:
        _unlock(lock_path, descriptor)


def _try_lock(path: Path) -> int | None:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(descriptor), path.stat()):  # or its last holder has removed it since
            return descriptor
    except (BlockingIOError, FileNotFoundError):
        pass
    except OSError:  # a file system without locks: builds may repeat, but each still appears whole
        return descriptor
    os.close(descriptor)
    return None


def _unlock(path: Path, descriptor: int) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
    os.close(descriptor)


def entries() -> list[Entry]:
    """The least recently used first."""
    found = []
    with contextlib.suppress(OSError):
        for path in cache_directory().iterdir():
            if name := _OWN_NAME.fullmatch(path.name):
                with contextlib.suppress(FileNotFoundError):
                    status = path.lstat()
                    found.append(Entry(path, name[1], status.st_size, status.st_mtime))
    return sorted(found, key=lambda entry: entry.last_used)


def _remove(entry: Entry) -> bool:
    """Leaves what a running build holds."""
    if entry.path.suffix == ".lock":
        descriptor = _try_lock(entry.path)
        if descriptor is not None:
            _unlock(entry.path, descriptor)
        return descriptor is not None
    if entry.path.suffix == ".draft" and time.time() - entry.last_used < _ABANDONED_SECONDS:
        return False
    entry.path.unlink(missing_ok=True)
    return True


def trim(limit: int, keep: Path) -> None:
    found = entries()
    excess = sum(entry.size for entry in found) - limit
    newest_log = [entry.path for entry in found if entry.path.suffix == ".log"][-1:]  # an error may be naming it
    for entry in found:
        with contextlib.suppress(OSError):  # another user's
            if excess > 0 and entry.path not in (keep, *newest_log) and _remove(entry):
                excess -= entry.size


def clear(library: str | None = None) -> int:
    """Returns the bytes freed."""
    with _explaining_failure():
        return sum(entry.size for entry in entries() if library in (None, entry.library) and _remove(entry))


@contextlib.contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BuildError(
            f"cannot write to the cache, {cache_directory()}: {error.strerror}; set OPFORGE_CACHE_DIR to another place"
        ) from None
