"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from pathlib import Path

from emfdsl.errors import EmfError


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> Path:
    """Make any missing folders and replace the file in one step, so that a failure leaves the old one."""
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        mend = "Check the folder and its permissions, and close any program that has the file open."
        raise EmfError(f"{path} cannot be written: {error.strerror}.", mend=mend) from error
    return target
