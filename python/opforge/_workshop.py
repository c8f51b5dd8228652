"""The temporary directory of a build."""

import contextlib
import fcntl
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from ._errors import BuildError

_IN_USE = ".opforge-build"


@contextlib.contextmanager
def workshop(files: Mapping[str, str]) -> Iterator[Path]:
    """A temporary directory that holds the files. Its path is plain, because nvcc puts it into shell commands."""
    try:
        usual = tempfile.gettempdir()
        parent = usual if re.fullmatch(r"[\w/.+-]+", os.path.realpath(usual), re.ASCII) else "/tmp"
        _sweep(Path(parent))
        with (
            tempfile.TemporaryDirectory(prefix="opforge-", dir=parent, ignore_cleanup_errors=True) as name,
            Path(name, _IN_USE).open("w") as mark,
        ):
            with contextlib.suppress(OSError):
                fcntl.flock(mark, fcntl.LOCK_EX)
            for path, text in files.items():
                Path(name, path).parent.mkdir(parents=True, exist_ok=True)
                Path(name, path).write_text(text, encoding="utf-8")
            yield Path(name)
    except OSError as error:
        place = error.filename or "the temporary directory"
        raise BuildError(f"cannot build in {place}: {error.strerror}; set TMPDIR to another place") from None


def _sweep(parent: Path) -> None:
    """Removes what killed builds left. A mark that is new may be about to be locked."""
    for path in parent.glob(f"opforge-*/{_IN_USE}"):
        with contextlib.suppress(OSError), path.open("r+") as mark:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.time() - path.stat().st_mtime > 60:
                shutil.rmtree(path.parent)
