"""`flyrank run`: one process of the pipeline."""

import asyncio
import hashlib
import logging
import os
import re
import shutil
import socket
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from flyrank.cli.supervisor import REFUSED, claim_collection, listen, short_temporary_folder
from flyrank.core import files
from flyrank.core.runtime import children
from flyrank.core.runtime.settings import Settings
from flyrank.core.runtime.worker import Send, Service, run_worker
from flyrank.indexer.survey import Request
from flyrank_protocol.errors import BadInput, FlyrankError
from flyrank_protocol.sockets import Bus


def run(
    settings: Settings,
    service: str,
    request: Request,
    listener: int | None,
    *,
    private: bool,
) -> None:
    name = "fetcher-1" if service == "fetcher" else service
    if not re.fullmatch(r"gateway|fetcher-[1-9][0-9]*|featurizer|trainer|ranker|indexer", name):
        raise BadInput(
            f"There is no service {service!r}: "
            "choose gateway, fetcher-N, featurizer, trainer, ranker or indexer."
        )
    logging.getLogger("flyrank").handlers[0].setFormatter(logging.Formatter(f"{name}: %(message)s"))
    folder = _bus_folder(settings)
    supervised = children.exit_with_parent(lambda: shutil.rmtree(folder, ignore_errors=True))

    def already_running() -> NoReturn:
        raise BadInput(f"A {name} is already running on the bus in {folder}.")

    try:
        if not supervised:
            _check_collection(settings, name, request)
        # A second bind to an ipc path succeeds, and quietly takes the first one's place.
        with files.lock(folder / f"{name}.lock", already_running):
            bus = Bus(folder, name)
            if name == "gateway":
                _run_gateway(settings, bus, listener, folder if private else settings.collection)
            else:
                run_worker(name, bus, lambda send: _build(name, settings, send, request))
    except (FlyrankError, OSError) as error:
        if not supervised:
            raise
        with suppress(OSError):  # the supervisor may be gone, and its folder with it
            (folder / f"{name}.refusal").write_text(str(error))
        os._exit(REFUSED)


def _check_collection(settings: Settings, name: str, request: Request) -> None:
    from flyrank.indexer import matching

    if name == "indexer":
        matching.open_for_request(settings, request)
    else:
        matching.open_existing(settings)


def _run_gateway(settings: Settings, bus: Bus, listener: int | None, home: Path) -> None:
    from flyrank.gateway.server import serve

    if listener is None:
        with claim_collection(settings):
            asyncio.run(serve(settings, bus, listen(settings), home))
    else:
        asyncio.run(serve(settings, bus, socket.socket(fileno=listener), home))


def _build(name: str, settings: Settings, send: Send, request: Request) -> Service[Any]:
    """Each process imports only its own libraries."""
    match name:
        case "featurizer":
            from flyrank.featurizer.service import Featurizer

            return Featurizer(settings, send)
        case "trainer":
            from flyrank.trainer.service import Trainer

            return Trainer(settings, send)
        case "ranker":
            from flyrank.ranker.service import Ranker

            return Ranker(settings, send)
        case "indexer":
            from flyrank.indexer.service import Indexer

            return Indexer(settings, send, request)
        case _:
            from flyrank.fetcher.service import Fetcher

            return Fetcher(settings, send)


def _bus_folder(settings: Settings) -> Path:
    """By default one that every process of a collection works out alike, with a short path."""
    digest = hashlib.sha256(os.fsencode(settings.collection.resolve())).hexdigest()[:12]
    folder = settings.bus or Path(short_temporary_folder(), f"flyrank-{os.getuid()}-{digest}")
    if len(os.fsencode(folder.absolute())) > 85:
        raise BadInput(
            f"The bus folder {folder} has too long a path for a socket: keep to 85 bytes."
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise BadInput(f"The bus folder {folder} must be yours alone, with mode 700.")
    return folder.absolute()
