"""`serve --ray`: each worker runs under a Ray actor, which Ray places and restarts."""

import logging
import math
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import json

from flyrank.cli import vitals, wiring
from flyrank.core.collection.manifest import Layout
from flyrank.core.runtime import capacity, children, cluster
from flyrank.core.runtime.settings import Settings
from flyrank_protocol.errors import FlyrankError, Unavailable
from flyrank_protocol.relay import relay
from flyrank_protocol.roles import role_of

_CPUS = 0.1  # a worker is idle most of the time, and a reservation would keep other jobs waiting

log = logging.getLogger(__name__)


class Placed:
    def __init__(self, ray: Any, settings: Settings, arguments: list[str]) -> None:
        self.arguments, self._ray = arguments, ray
        nodes = len(gpus := cluster.gpus_by_node(ray, settings.device))
        on_gpus = [name for name in settings.workers if role_of(name) != "fetcher"]
        # As large as can be, since Ray packs them, but so that all still fit with a node lost.
        left = sum(gpus) - max(gpus) or sum(gpus)
        share = 1 / math.ceil(len(on_gpus) / left) if left else 0
        actor = ray.remote(max_restarts=-1, max_task_retries=-1, scheduling_strategy="SPREAD")(
            _Keeper
        )
        self._actors = {
            name: actor.options(num_cpus=_CPUS, num_gpus=share * (name in on_gpus)).remote()
            for name in settings.workers
        }
        self._runs = {
            each.run.remote(
                name, settings, arguments, math.ceil(settings.count_of(name) / nodes)
            ): name
            for name, each in self._actors.items()
        }

    def check(self) -> None:
        """A run ends only if its process could never start."""
        for run in self._ray.wait([*self._runs], timeout=0)[0]:
            try:
                cause = self._ray.get(run)
            except self._ray.exceptions.RayError as error:
                cause = cluster.cause(error)
            raise Unavailable(f"The {self._runs[run]} could not start: {cause.rstrip('.')}.")


@contextmanager
def place(settings: Settings) -> Iterator[Placed]:
    """Every process connects to a relay on this machine, so none needs to know where others are."""
    names = ["gateway", "indexer", *settings.workers]
    with cluster.joined(settings.ray or "") as ray:
        host, secret = ray.util.get_node_ip_address(), wiring.bus_secret(settings)
        with relay(host, names, secret) as ports:
            yield Placed(ray, settings, [f"--relay={json.encode((host, ports)).decode()}"])


class _Keeper:
    def run(self, name: str, settings: Settings, arguments: list[str], alike: int) -> str:
        """It dies with its process, so that Ray sees that."""
        import ray

        bus = Path(tempfile.mkdtemp(prefix="flyrank-", dir=wiring.short_temporary_folder()))
        try:
            if not (manifest := Layout(settings.collection).manifest).exists():
                raise cluster.not_shared(os.uname().nodename, bytes(manifest))
            environment = replace(settings, bus=bus).as_environment() | capacity.divided(
                name, alike
            )
            code = children.spawn("flyrank", ["run", name, *arguments], environment).wait()
            cause, worked = vitals.cause_of_death(bus, name, code), vitals.has_worked(bus, name)
        except FlyrankError as error:
            cause, worked = str(error), False
        finally:
            shutil.rmtree(bus, ignore_errors=True)
        if not (worked or ray.get_runtime_context().was_current_actor_reconstructed):
            return cause
        log.warning("The %s died (%s), and Ray restarts it.", name, cause)
        time.sleep(0.1 if worked else 5)
        os._exit(1)
