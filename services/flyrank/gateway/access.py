"""The access token, and the signatures that let an <img> load one thing without it."""

import hashlib
import hmac
import secrets
from pathlib import Path

from flyrank.core import files
from flyrank.core.runtime import logs


class Access:
    def __init__(self, folder: Path) -> None:
        """The token is kept in the folder, so that an open page outlives a restart."""
        path = folder / "token"
        self.token = path.read_text().strip() if path.exists() else ""
        if not self.token:
            self.token = secrets.token_urlsafe(24)
            files.replace(path, self.token.encode())
        logs.conceal(self.token)
        self._key = hashlib.sha256(self.token.encode()).digest()

    def sign(self, subject: int | str) -> str:
        """An item, or a live query."""
        text = str(subject).encode(errors="replace")
        return hashlib.blake2b(text, key=self._key, digest_size=16).hexdigest()

    def admits(self, token: str) -> bool:
        return _equal(token, self.token)

    def admits_to(self, subject: str, signature: str) -> bool:
        return _equal(signature, self.sign(subject))


def _equal(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
