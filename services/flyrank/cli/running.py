"""`flyrank run`: one process of the pipeline."""

import asyncio
import os
import shutil
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NoReturn

from flyrank.cli import vitals, wiring
from flyrank.core import files
from flyrank.core.runtime import children, logs
from flyrank.core.runtime.settings import Settings
from flyrank.core.runtime.worker import Send, Service, run_worker
from flyrank.indexer.survey import Request
from flyrank_protocol.errors import BadInput, FlyrankError
from flyrank_protocol.roles import role_of
from flyrank_protocol.sockets import Bus


def run(
    settings: Settings,
    service: str,
    request: Request,
    listeners: list[int] | None,
    relay: str | None,
    *,
    private: bool,
) -> None:
    name, folder = wiring.service_name(service), wiring.bus_folder(settings)
    logs.start(name, settings.log_format, settings.log_level)
    supervised = children.exit_with_parent(lambda: shutil.rmtree(folder, ignore_errors=True))

    def already_running() -> NoReturn:
        raise BadInput(f"A {name} is already running on the bus in {folder}.")

    try:
        if not supervised:
            _check_collection(settings, name, request)
        # A second bind to an ipc path succeeds, and quietly takes the first one's place.
        with files.lock(folder / f"{name}.lock", already_running):
            # A command in a container has its peers in the environment, and its own are not those.
            network = None if supervised else wiring.network(settings)
            place = wiring.relayed(settings, relay) if relay else network or folder
            bus, pulse = Bus(place, name, settings.named("ranker")), vitals.pulse(settings, name)
            if name == "gateway":
                home = folder if private else settings.collection
                _run_gateway(settings, bus, listeners, home, pulse)
            else:
                run_worker(name, bus, lambda send: _build(name, settings, send, request), pulse)
    except (FlyrankError, OSError) as error:
        if not supervised:
            raise
        with suppress(OSError):  # the supervisor may be gone, and its folder with it
            vitals.refusal_note(folder, name).write_text(str(error))
        os._exit(vitals.REFUSED)


def _check_collection(settings: Settings, name: str, request: Request) -> None:
    from flyrank.indexer import opening

    if (role := role_of(name)) in ("featurizer", "ranker") and name not in settings.workers:
        raise BadInput(f"With these settings, there is only {', '.join(settings.named(role))}.")
    if name == "indexer":
        opening.open_for_request(settings, request)
    else:
        opening.open_existing(settings)


def _run_gateway(
    settings: Settings, bus: Bus, inherited: list[int] | None, home: Path, pulse: Callable[[], None]
) -> None:
    from flyrank.gateway.server import Listeners, serve

    with ExitStack() as stack:
        if inherited:
            # Until it serves it has nothing to tidy, and an exception would break into its start.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            listeners = [socket.socket(fileno=each) for each in inherited]
        else:
            settings.check_provider()
            stack.enter_context(wiring.claim_collection(settings))
            listeners = stack.enter_context(wiring.listen(settings))
        asyncio.run(serve(settings, bus, Listeners(*listeners), home, pulse))


def _build(name: str, settings: Settings, send: Send, request: Request) -> Service[Any]:
    """Each process imports only its own libraries."""
    match role_of(name):
        case "featurizer":
            from flyrank.featurizer.service import Featurizer

            return Featurizer(settings, send, name)
        case "trainer":
            from flyrank.trainer.service import Trainer

            return Trainer(settings, send)
        case "ranker":
            from flyrank.ranker.service import Ranker

            return Ranker(settings, send, name)
        case "indexer":
            from flyrank.indexer.service import Indexer

            return Indexer(settings, send, request)
        case _:
            from flyrank.fetcher.service import Fetcher

            return Fetcher(settings, send)
