"""Options that several commands share, each from its one table."""

from dataclasses import fields
from typing import Annotated

from flyrank.core.runtime.flags import Option
from flyrank.core.runtime.settings import Settings

ALL = tuple(field.name for field in fields(Settings))
INDEXING = "sample_seconds", "decode_seconds"
FINDING = "provider", "provider_url", "contact", "allow_host", "negatives", "pool_images"
SERVING = tuple(name for name in ALL if name not in ("bus", "peer"))
_ONLY_SERVING = (
    *("host", "port", "tcp_port", "idle_seconds", "rescan_seconds", "thumbnail_megabytes"),
    *("stuck_seconds", "log_format", "log_level", "ray"),
)
QUERYING = tuple(name for name in SERVING if name not in (*_ONLY_SERVING, *INDEXING))

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Encoding = Annotated[str, Option(help="Of the text file, such as cp1252 or utf-16.")]
Force = Annotated[bool, Option("--force", help="Replace the file if it exists.")]
