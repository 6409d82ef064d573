"""Checksums for cache files. Damaged machine code may load without an error, and crash later."""

import hashlib
import os
from pathlib import Path


def add_checksum(content: bytes, version: str = "") -> bytes:
    """Prefix `content` with a line that holds its digest, and is a comment in PTX."""
    digest = hashlib.sha256(version.encode() + content).hexdigest()
    return f"// sha256 {digest}\n".encode() + content


def read_verified(path: str | os.PathLike[str], version: str = "") -> bytes | None:
    """Return the content, or None if the file is unreadable, damaged or of another `version`."""
    try:
        stored = Path(path).read_bytes()
    except OSError:
        return None
    content = stored.partition(b"\n")[2]
    return content if add_checksum(content, version) == stored else None
