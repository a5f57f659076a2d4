"""Finds a server: by its collection, or by its link."""

import fcntl
import os
from pathlib import Path
from urllib.parse import parse_qs

from msgspec import json
from platformdirs import user_data_path

from flyrank_protocol.api import Announcement
from flyrank_protocol.errors import BadInput

ANNOUNCEMENT = "gateway.json"
DEFAULT_COLLECTION = user_data_path("flyrank") / "collection"


def find_server(folder: Path) -> Announcement | None:
    """The server announced in a folder, if it still runs."""
    try:
        with (folder / ANNOUNCEMENT).open("rb") as file:
            # A gateway locks the file for life. A dead one's port may be a stranger's by now.
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return json.decode(file.read(), type=Announcement)
    except FileNotFoundError, NotADirectoryError:
        pass
    return None


def from_link(link: str, token: str | None = None) -> Announcement:
    url, _, fragment = link.strip().partition("#")
    token = token or parse_qs(fragment).get("token", [os.environ.get("FLYRANK_TOKEN")])[0]
    if not token:
        raise BadInput(f"The address {url} needs its #token=…, which `flyrank status` prints.")
    if not (token.isascii() and token.isprintable()):
        raise BadInput("The token has characters that no token has.")
    return Announcement(url.rstrip("/"), token)
