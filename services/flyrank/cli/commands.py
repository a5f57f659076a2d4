"""The commands. Each imports its work only when it runs, so that `search` starts quickly."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from flyrank.cli.options import ALL, with_settings
from flyrank.core.runtime.settings import Settings
from flyrank_protocol.api import MAX_K

app = typer.Typer(
    help="On-the-fly visual search: name or show a thing, and find it in your photos.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Folders = Annotated[list[Path] | None, Argument(metavar="[FOLDER]...", show_default=False)]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


@app.command()
@with_settings(*(name for name in ALL if name != "bus"))
def serve(
    settings: Settings,
    folders: Folders = None,
    samples: Annotated[
        bool, Option("--samples", help="Serve a few sample photos, in a collection of their own.")
    ] = False,
) -> None:
    """Serve the web page and the API, and index the folders meanwhile."""
    from flyrank.cli import serving

    serving.serve(settings, folders or [], samples=samples)


@app.command()
@with_settings("collection", "model", "device")
def index(
    settings: Settings, folders: Annotated[list[Path], Argument(metavar="FOLDER...")]
) -> None:
    """Add folders to the collection, or bring them up to date."""
    from flyrank.cli import writing

    writing.index(settings, folders)


@app.command("import")
@with_settings("collection", "model")
def import_vectors(
    settings: Settings,
    vectors: Annotated[Path, Argument(metavar="VECTORS.npy")],
    names: Annotated[Path | None, Option(help="A UTF-8 file with one name a line.")] = None,
) -> None:
    """Add vectors made elsewhere. With --model, text and images can search them."""
    from flyrank.cli import writing

    writing.import_vectors(settings, vectors, names)


@app.command()
@with_settings(*(name for name in ALL if name not in ("bus", "host", "port", "idle_seconds")))
def search(
    settings: Settings,
    text: Annotated[str | None, Argument(metavar="[TEXT]", show_default=False)] = None,
    like: Annotated[
        list[str] | None, Option(metavar="FILE_OR_URL", help="A picture of what you want.")
    ] = None,
    unlike: Annotated[
        list[str] | None, Option(metavar="FILE_OR_URL", help="A picture of what you do not want.")
    ] = None,
    web: Annotated[bool, Option("--web", help="Also learn from web images of the text.")] = False,
    budget: Annotated[
        float | None, Option(metavar="SECONDS", help="Take the best so far after this long.")
    ] = None,
    k: Annotated[int, Option("-k", min=1, max=MAX_K, help="How many results.")] = 100,
    as_json: AsJson = False,
) -> None:
    """Print the best matches, one path a line. With no server running, starts a private one."""
    from flyrank.cli import asking

    query = asking.Asked(text, like or [], unlike or [], web, budget, k)
    asking.search(settings, query, as_json=as_json)


@app.command()
@with_settings("collection")
def status(settings: Settings, as_json: AsJson = False) -> None:
    """Describe the collection, its skipped files, and its server if one runs."""
    from flyrank.cli import describing

    describing.status(settings, as_json=as_json)


@app.command()
@with_settings(*ALL)
def run(
    settings: Settings,
    service: Annotated[
        str, Argument(help="gateway, fetcher-N, featurizer, trainer, ranker or indexer.")
    ],
    folders: Folders = None,
    listener: Annotated[int | None, Option(hidden=True)] = None,
    private: Annotated[bool, Option("--private", hidden=True)] = False,
) -> None:
    """Run one process of the pipeline, for a supervisor of your own."""
    if service != "indexer":
        # Before NumPy loads. The matrices are small, and an idle BLAS thread spins for 0.1 s.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from flyrank.cli import running

    running.run(settings, service, folders or [], listener, private=private)
