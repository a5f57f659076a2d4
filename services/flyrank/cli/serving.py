"""`flyrank serve`, and the private server behind a lone `flyrank search`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from flyrank.cli.indexing import fill_any_pool
from flyrank.cli.samples import with_samples
from flyrank.cli.supervisor import supervise
from flyrank.cli.wiring import claim_collection, listen
from flyrank.core.collection.rows import Follower
from flyrank.core.models import towers
from flyrank.core.models.spec import ModelSpec
from flyrank.core.runtime import logs
from flyrank.core.runtime.device import choose_device
from flyrank.core.runtime.settings import Settings
from flyrank.indexer import opening
from flyrank.indexer.folders import locate
from flyrank.indexer.survey import Request
from flyrank_protocol.api import Announcement
from flyrank_protocol.errors import BadInput


def serve(settings: Settings, request: Request, *, samples: bool) -> None:
    # Set outright, because a shell starts background jobs with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    logs.start("supervisor", settings.log_format, settings.log_level)
    settings.check_provider()
    if samples:
        if request.folders:
            raise BadInput(
                "Give either folders or --samples: samples stay in their own collection."
            )
        settings, folder = with_samples(settings)
        request = request._replace(folders=[locate(folder)])
    with suppress(KeyboardInterrupt):
        device = choose_device(settings.device)
        with listen(settings) as listeners:
            spec = opening.open_for_request(settings, request)
            # Damage is said once here, and not by each process that meets it.
            Follower(settings.collection)
            with claim_collection(settings):
                _prepare(spec, device)
                fill_any_pool(settings)
                with supervise(settings, listeners, request) as supervisor:
                    print(f"Search at {supervisor.wait_until_ready().link}", flush=True)
                    while True:
                        supervisor.tend()


@contextmanager
def private_server(settings: Settings) -> Iterator[Announcement]:
    settings.check_provider()
    prepare(settings)
    fill_any_pool(settings)
    settings = replace(settings, host="127.0.0.1", port=0, log_level="warning")
    with listen(settings) as listeners, supervise(settings, listeners, None) as supervisor:
        announcement = supervisor.wait_until_ready()
        done = threading.Event()

        def tend() -> None:
            while not done.is_set():
                supervisor.tend()

        keeper = threading.Thread(target=tend)
        keeper.start()
        try:
            yield announcement
        finally:
            done.set()
            keeper.join()


def prepare(settings: Settings, *, with_model: bool = True) -> None:
    """For processes of our own, on a collection that exists."""
    spec, device = opening.open_existing(settings).model, choose_device(settings.device)
    _prepare(spec if with_model else None, device)


def _prepare(spec: ModelSpec | None, device: str) -> None:
    """Here and not in the workers, so that there is one download and one progress bar."""
    if spec:
        towers.prepare(spec, device)
