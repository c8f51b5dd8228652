"""Writes a file so that a reader, or a crash, finds the old one or the whole new one."""

import contextlib
import secrets
from pathlib import Path


def replace_file(path: Path, content: bytes, draft: Path | None = None) -> None:
    draft = draft or path.with_name(f".opforge-{secrets.token_hex(8)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
