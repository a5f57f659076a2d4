"""`flyrank load`: starts what it is to load, unless it is given an address."""

import asyncio
import gc
import math
import signal
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import msgspec
from yarl import URL

from flyrank.cli import serving
from flyrank.cli.load_command import Crowd, Stage, Work
from flyrank.cli.outputs import check_new, writing
from flyrank.cli.terminal import warn
from flyrank.cli.vitals import cause_of_death
from flyrank.cli.wiring import short_temporary_folder
from flyrank.core.collection.rows import Follower
from flyrank.core.runtime import capacity, children
from flyrank.core.runtime.extras import how_to_install
from flyrank.core.runtime.settings import Settings
from flyrank.load import report, stages
from flyrank.load.clients import Clients
from flyrank.load.links import open_link
from flyrank.load.pacing import Step, Target, climb, patiently
from flyrank.load.plan import Plan
from flyrank_protocol import servers
from flyrank_protocol.errors import BadInput, Unavailable

_WORK: dict[Stage, tuple[Work, ...]] = {  # the first is the default
    "fetcher": ("download", "image"),
    "featurizer": ("image", "text"),
    "trainer": ("item",),
    "ranker": ("item",),
    "gateway": ("item", "text", "image", "click"),
}
_PLOTS = "png", "svg", "pdf"
_START_SECONDS = 300

Tell = Callable[[str], None]


def load(
    settings: Settings,
    stage: Stage,
    work: Work | None,
    plan: Plan,
    crowd: Crowd,
    *,
    plot: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    work = work or ("click" if crowd.live else _WORK[stage][0])
    _check(stage, work, plan, crowd)
    if plot:
        _check_plot(plot, force=force)
    capacity.allow_open_files()
    tell: Tell = warn if as_json else partial(print, flush=True)
    with ExitStack() as stack:
        target: AbstractAsyncContextManager[Target]
        if stage != "gateway":
            target = _worker(settings, "fetcher-1" if stage == "fetcher" else stage, work)
        elif crowd.address:
            server = servers.from_link(crowd.address)
            target = _clients(_address(server.url, crowd), server.token, work, crowd, tell)
        else:
            server = stack.enter_context(serving.private_server(settings))
            url = URL(server.tcp or "") if crowd.tcp else URL(server.url)
            target = _clients(url, server.token, work, crowd, tell)
        steps = asyncio.run(_run(target, plan, tell))
    if as_json:
        print(msgspec.json.encode(steps).decode())
    else:
        print(f"\n{report.sketch(steps)}\n\n{report.summary(steps)}")
    if plot:
        with writing(plot) as file:
            report.plot(steps, f"{stage}: {work}", file, plot.suffix[1:].lower())


async def _run(opening: AbstractAsyncContextManager[Target], plan: Plan, tell: Tell) -> list[Step]:
    steps = []
    async with opening as target:
        async with asyncio.timeout(_START_SECONDS):  # an error here would be every request's
            await patiently(lambda: target.send(0))
        gc.freeze()
        tell(report.HEADING)
        async for step in climb(target, plan):
            tell(report.row(step))
            steps.append(step)
    return steps


@asynccontextmanager
async def _worker(settings: Settings, name: str, work: Work) -> AsyncIterator[Target]:
    serving.prepare(settings, with_model=name == "featurizer")
    if not (rows := Follower(settings.collection).latest()).count and work == "item":
        raise BadInput("The collection is empty, so there is nothing to search.")
    with tempfile.TemporaryDirectory(prefix="flyrank-", dir=short_temporary_folder()) as bus:
        own = replace(settings, bus=Path(bus), allow_host=["127.0.0.1"])
        own = replace(own, fetchers=1, featurizers=1, shards=1)
        async with stages.stand_in(name, work, Path(bus), rows) as stage:
            child = children.spawn("flyrank", ["run", name], own.as_environment())
            try:
                for _ in range(_START_SECONDS):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(stage.ready.wait(), 1)
                    if stage.ready.is_set() or child.poll() is not None:
                        break
                if not stage.ready.is_set():
                    cause = cause_of_death(Path(bus), name, child.poll() or -signal.SIGALRM)
                    raise Unavailable(f"The {name} could not start: {cause}.")
                yield stage
            finally:
                children.end(child)


@asynccontextmanager
async def _clients(
    url: URL, token: str, work: Work, crowd: Crowd, tell: Tell
) -> AsyncIterator[Target]:
    async with open_link(url, token) as link:
        clients = Clients(link, url, work, crowd.rude)
        try:
            async with asyncio.timeout(_START_SECONDS):
                await clients.start()
                if count := crowd.live or 10 * (work == "click"):
                    seconds = await clients.open_live(count)
                    tell(f"{count:,} live queries, opened at once, all settled in {seconds:.1f} s.")
            if crowd.heavy:
                clients.start_heavy(tell)
            yield clients
        except TimeoutError as error:
            raise Unavailable(f"{url} did not answer within {_START_SECONDS} s.") from error
        finally:
            await clients.close()


def _check(stage: Stage, work: Work, plan: Plan, crowd: Crowd) -> None:
    if stage != "gateway" and crowd != Crowd():
        raise BadInput("--tcp, --address, --live, --heavy and --rude are only for the gateway.")
    if work not in _WORK[stage]:
        raise BadInput(f"The {stage} takes as --work {' or '.join(_WORK[stage])}, not {work}.")
    if not all(map(math.isfinite, plan)):
        raise BadInput("The rate, its growth and the times must be numbers.")


def _check_plot(plot: Path, *, force: bool) -> None:
    if plot.suffix[1:].lower() not in _PLOTS:
        raise BadInput(f"{plot} must end in .png, .svg or .pdf.")
    if not find_spec("matplotlib"):
        raise BadInput(f"--plot needs the plots extra: {how_to_install('plots')}")
    check_new(plot, force=force)


def _address(text: str, crowd: Crowd) -> URL:
    with suppress(ValueError):
        url = URL(text)
        if (
            url.scheme in (("tcp",) if crowd.tcp else ("http", "https", "tcp"))
            and url.host
            and url.port
        ):
            return url
    forms = "tcp://HOST:PORT#token=…" + " or a server's link" * (not crowd.tcp)
    raise BadInput(f"The address must be {forms}.")
