"""The loop that every worker runs around its socket-free service."""

import gc
import logging
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import zmq

from flyrank.core.runtime import logs, usage
from flyrank.core.runtime.turns import Turns
from flyrank_protocol import messages
from flyrank_protocol.messages import Cancel, EmbedPixels, Failed, Heartbeat, Job, Message
from flyrank_protocol.roles import role_of
from flyrank_protocol.sockets import Bus, drain

HEARTBEAT_SECONDS = 1.0

Send = Callable[[Message], None]

log = logging.getLogger(__name__)


class Service[J: Job]:
    """A worker's logic. Once it is constructed, it is warm and ready."""

    accepts: tuple[type[Job], ...] = ()

    def device(self) -> str:
        return "cpu"

    def choose(self, waiting: list[J]) -> list[J]:
        """The jobs to do now, given those that wait, in the order of their turns."""
        return waiting

    def fault(self, job: J) -> str | None:
        """What is wrong with a job that its type does not show, such as an array's size."""

    def handle(self, jobs: list[J]) -> None:
        raise NotImplementedError

    def notice(self, message: Message) -> None:
        """Take a message that is not a job. It arrives on another thread."""

    def tick(self) -> None:
        """Called with every heartbeat."""


@contextmanager
def timed(stage: str, *jobs: Job) -> Iterator[None]:
    started = time.perf_counter()
    try:
        yield
    finally:
        for job in jobs:
            job.seconds[stage] = time.perf_counter() - started


def end_on_bug(error: BaseException | None) -> NoReturn:
    """A bug on any thread ends the process, which the supervisor then replaces."""
    log.critical("stopping because of a bug", exc_info=error)
    os._exit(70)


def run_worker(
    name: str, bus: Bus, build: Callable[[Send], Service[Any]], pulse: Callable[[], None]
) -> NoReturn:
    sending = threading.Lock()

    def send(message: Message) -> None:
        with sending:
            if isinstance(message, messages.Select | messages.Selected):
                bus.publish(message)
            else:
                bus.push(
                    message.featurizer if isinstance(message, EmbedPixels) else "gateway", message
                )

    def is_sound(job: Job) -> bool:
        if fault := service.fault(job):
            send(Failed(f"the {name} refused a job, because {fault}", **job.envelope()))
        return not fault

    threading.excepthook = lambda failure: end_on_bug(failure.exc_value)
    # Libraries make a million objects that live for ever. Searching them for garbage would slow
    # the start, and later stall a query now and then.
    gc.disable()
    service = build(send)
    gc.freeze()
    gc.enable()
    with sending:
        bus.wait_for_subscriber()
    queue = Turns(f"queue_wait_{role_of(name)}")
    instance = secrets.token_hex(8)
    threading.Thread(target=_receive, args=(bus, service, queue, instance), daemon=True).start()
    while True:
        # Heartbeats come from the thread that works, so that one that is stuck falls silent.
        send(Heartbeat(name, instance, os.getpid(), service.device(), usage.measure()))
        pulse()
        service.tick()
        next_beat = time.monotonic() + HEARTBEAT_SECONDS
        while (left := next_beat - time.monotonic()) > 0:
            if jobs := [job for job in queue.take(service.choose, left) if is_sound(job)]:
                with logs.about(" ".join({job.query for job in jobs})):
                    try:
                        service.handle(jobs)
                    except Exception as error:
                        end_on_bug(error)


def _receive(bus: Bus, service: Service[Any], queue: Turns, instance: str) -> None:
    poller = zmq.Poller()
    for socket in bus.inboxes:
        poller.register(socket, zmq.POLLIN)
    while True:
        for message in (each for socket, _ in poller.poll() for each in drain(socket)):
            if isinstance(message, service.accepts):
                if message.instance in (None, instance):
                    queue.add(message)
                continue
            if isinstance(message, Cancel):
                queue.drop(message.job, message.query)
            service.notice(message)
