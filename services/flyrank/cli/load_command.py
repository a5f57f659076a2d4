"""The options of `flyrank load`."""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple, get_args

from flyrank.cli.options import QUERYING, AsJson, Force
from flyrank.cli.parsing import command
from flyrank.core.runtime.flags import Argument, Option
from flyrank.core.runtime.settings import Settings
from flyrank.load.plan import Plan
from flyrank_protocol.limits import MAX_OPEN_QUERIES

Stage = Literal["fetcher", "featurizer", "trainer", "ranker", "gateway"]
Work = Literal["item", "text", "image", "download", "click"]


class Crowd(NamedTuple):
    """Only for the gateway."""

    tcp: Annotated[bool, Option("--tcp", help="Use the TCP port of the server it starts.")] = False
    address: Annotated[
        str | None,
        Option(metavar="LINK", help="A running server's link, or tcp://HOST:PORT#token=…"),
    ] = None
    live: Annotated[
        int, Option(min=0, max=MAX_OPEN_QUERIES, help="Open this many live queries at once first.")
    ] = 0
    heavy: Annotated[bool, Option("--heavy", help="Keep one huge query running beside.")] = False
    rude: Annotated[
        float, Option(min=0, max=0.9, help="The share of clients that vanish or never read.")
    ] = 0


@command(*QUERYING, "idle_seconds")
def load(
    settings: Settings,
    stage: Annotated[Stage, Argument("STAGE", ", ".join(get_args(Stage)) + ".")],
    plan: Plan,
    crowd: Crowd,
    work: Annotated[Work | None, Option(help="What each request is.")] = None,
    plot: Annotated[Path | None, Option(help="Also draw a .png, .svg or .pdf.")] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Offer a rising load to a fetcher, featurizer, trainer, ranker or gateway of its own."""
    from flyrank.cli import loading

    loading.load(settings, stage, work, plan, crowd, plot=plot, force=force, as_json=as_json)
