"""The way into a Ray cluster that is already running."""

import logging
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flyrank.core import files
from flyrank.core.runtime.extras import needs_extra
from flyrank_protocol.errors import BadInput, Unavailable

_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DEDUP_LOGS": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # whoever was given no GPU sees none
}


@contextmanager
def joined(address: str) -> Iterator[Any]:
    """Yields the `ray` module."""
    if not (found := re.fullmatch(r"auto|\[?([\w.:-]+?)\]?:([0-9]{1,5})", address)):
        raise BadInput("--ray takes a running cluster's HOST:PORT, or auto, on one of its nodes.")
    os.environ.update(_SETTINGS)
    with needs_extra("ray", "--ray"):
        import ray
    try:
        if found[1]:  # Ray itself goes on trying a wrong address for many minutes
            socket.create_connection((found[1], int(found[2])), timeout=10).close()
        ray.init(address, logging_level=logging.ERROR, runtime_env={"env_vars": _SETTINGS})
    except (OSError, ValueError, OverflowError, RuntimeError, ray.exceptions.RayError) as error:
        why = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise Unavailable(f"The Ray cluster at {address} cannot be joined ({why}).") from error
    try:
        yield ray
    finally:
        ray.shutdown()


def gpus_by_node(ray: Any, device: str) -> list[int]:
    """Of those that may be used."""
    alive = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return [int(each.get("GPU", 0)) * (device != "cpu") for each in alive]


def cause(error: Exception) -> str:
    """Ray's errors hold the remote traceback, which ends with it."""
    return str(error).strip().rpartition("\n")[2].rstrip(".")


def not_shared(node: str, path: bytes) -> Unavailable:
    return Unavailable(
        f"The node {node} has no {files.readable(path)}: "
        "every node needs the collection and the photos, at the same paths."
    )
