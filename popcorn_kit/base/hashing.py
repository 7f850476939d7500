"""Keys for caches."""

import hashlib


def hash_of(*parts: object) -> str:
    """The SHA-256 of the parts' reprs. It is the key of stored searches, so it must not change."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
