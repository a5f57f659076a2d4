"""The commands. Each imports its work only when it runs, so that `search` starts quickly."""

import os
from pathlib import Path
from typing import Annotated, Literal

from flyrank.cli import code_commands, concept_commands, eval_command, load_command
from flyrank.cli.options import ALL, FINDING, INDEXING, QUERYING, SERVING, AsJson, Encoding, Force
from flyrank.cli.parsing import Group, command
from flyrank.cli.querying import Asked, Viewed
from flyrank.core.runtime.flags import Argument, Option
from flyrank.core.runtime.settings import Settings, variable
from flyrank_protocol.api import Show
from flyrank_protocol.errors import BadInput
from flyrank_protocol.limits import MAX_K


def _globs(name: str, description: str) -> Option:
    return Option(metavar="GLOB", variable=variable(name), help=description)


Folders = Annotated[list[Path] | None, Argument("[FOLDER]...")]
Exclude = Annotated[list[str] | None, _globs("exclude", "Leave these out, now and from now on.")]
Include = Annotated[list[str] | None, _globs("include", "Take these, even if hidden or excluded.")]
Column = Annotated[str | None, Option(metavar="NAME")]


@command(*SERVING)
def serve(
    settings: Settings,
    folders: Folders = None,
    exclude: Exclude = None,
    include: Include = None,
    samples: Annotated[
        bool, Option("--samples", help="Serve a few sample photos, in a collection of their own.")
    ] = False,
) -> None:
    """Serve the web page and the API, and keep the folders indexed meanwhile."""
    from flyrank.cli import serving
    from flyrank.indexer.survey import Request

    serving.serve(settings, Request.of(folders, exclude, include), samples=samples)


@command(
    "collection", "model", "preset", "device", "threads", "gpu_memory", "ray", *INDEXING, *FINDING
)
def index(
    settings: Settings,
    folders: Folders = None,
    exclude: Exclude = None,
    include: Include = None,
    retry: Annotated[bool, Option("--retry", help="Try the skipped files again.")] = False,
) -> None:
    """Add folders to the collection, or bring them up to date. With none, all that it has."""
    from flyrank.cli import indexing
    from flyrank.indexer.survey import Request

    indexing.index(settings, Request.of(folders, exclude, include, retry))


@command("collection", "threads")
def forget(settings: Settings, folder: Annotated[Path, Argument("FOLDER")]) -> None:
    """Remove a folder from the collection, and free its space. The files are not touched."""
    from flyrank.cli import indexing

    indexing.forget(settings, folder)


@command("collection", "model", "threads", name="import")
def import_vectors(
    settings: Settings,
    vectors: Annotated[
        Path, Argument("VECTORS", help="A .npy or Parquet file, or a folder of them.")
    ],
    names: Annotated[Path | None, Option(help="A text file with one name a line.")] = None,
    root: Annotated[
        Path | None, Option(help="The names are paths in this folder, and get thumbnails.")
    ] = None,
    vector_column: Column = None,
    name_column: Column = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Add vectors made elsewhere. With --model, text and images can search them."""
    from flyrank.cli import exchanging
    from flyrank.indexer.exchange.sources import Wanted

    wanted = Wanted(vectors, names, root, vector_column, name_column, encoding)
    exchanging.import_vectors(settings, wanted)


@command("collection")
def annotate(
    settings: Settings,
    table: Annotated[Path, Argument("CATALOGUE.csv")],
    root: Annotated[Path | None, Option(help="The folder that its paths start from.")] = None,
    strip: Annotated[str, Option(help="A start to take off its paths, such as D:/Photos.")] = "",
    path_column: Column = None,
    date_column: Column = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, Option(help="For dates like 01/02/2024.")
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None, Option(help="For numbers like 1.234.")
    ] = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Attach your own columns to files, by path. A date column overrides the files' dates."""
    from flyrank.cli import exchanging
    from flyrank.core.sheets.sheet import Hints

    hints = Hints(path_column, date_column, date_order, decimal, encoding)
    exchanging.annotate(settings, table, root, strip, hints)


@command("collection", "threads")
def dump(
    settings: Settings,
    output: Annotated[Path, Argument("FILE.parquet")],
    force: Force = False,
) -> None:
    """Write every item's vector, path and metadata as Parquet, which `import` reads back."""
    from flyrank.cli import exchanging

    exchanging.dump(settings, output, force=force)


@command(*QUERYING)
def search(
    settings: Settings,
    asked: Asked,
    viewed: Viewed,
    k: Annotated[
        int | None, Option("-k", min=1, max=MAX_K, help="How many results: 100, or all matches.")
    ] = None,
    matches: Annotated[bool, Option("--matches", help="All the matches, and only those.")] = False,
    count: Annotated[bool, Option("--count", help="Print only the number of matches.")] = False,
    as_json: AsJson = False,
    null: Annotated[
        bool, Option("--null -0", help="Print each path once and end it with NUL, for xargs -0.")
    ] = False,
) -> None:
    """Print the best results, one a line. With no server running, starts a private one."""
    from flyrank.cli import asking

    if count:
        asking.count(settings, asked, viewed, as_json=as_json)
    else:
        asking.search(settings, asked, viewed, k, matches=matches, as_json=as_json, null=null)


@command(*QUERYING)
def export(
    settings: Settings,
    target: Annotated[
        Path,
        Argument("TARGET", help=".csv, .jsonl or .zip; .npz or .json for the weights."),
    ],
    asked: Asked,
    viewed: Viewed,
    k: Annotated[
        int | None, Option("-k", min=1, help="The best K, whether they match or not.")
    ] = None,
    matches: Annotated[bool, Option("--matches", help="With -k, the first K matches.")] = False,
    labelled: Annotated[bool, Option("--labelled", help="The ticked and crossed items.")] = False,
    copy: Annotated[bool, Option("--copy", help="Copy the files into the folder TARGET.")] = False,
    link: Annotated[bool, Option("--link", help="Link to them there instead.")] = False,
    force: Force = False,
) -> None:
    """Write all matches as a list, or put their files into a folder. Nothing is overwritten."""
    from flyrank.cli import exporting

    if copy and link:
        raise BadInput("Give either --copy or --link.")
    way: exporting.Way | None = "copy" if copy else "link" if link else None
    show: Show = "labels" if labelled else "all" if k and not matches else "matches"
    exporting.export(settings, target, asked, viewed, k, show=show, way=way, force=force)


@command("collection")
def status(
    settings: Settings,
    skipped: Annotated[bool, Option("--skipped", help="List the skipped files instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Describe the collection, and its server if one runs."""
    from flyrank.cli import describing

    (describing.skipped if skipped else describing.status)(settings, as_json=as_json)


@command(*ALL)
def run(
    settings: Settings,
    service: Annotated[
        str,
        Argument(
            "SERVICE", help="gateway, fetcher-N, featurizer[-N], trainer, ranker[-N] or indexer."
        ),
    ],
    folders: Folders = None,
    exclude: Exclude = None,
    include: Include = None,
    listener: Annotated[list[int] | None, Option(hidden=True)] = None,
    relay: Annotated[str | None, Option(hidden=True)] = None,
    private: Annotated[bool, Option("--private", hidden=True)] = False,
) -> None:
    """Run one process of the pipeline, for a supervisor of your own."""
    if service != "indexer":
        # Before NumPy loads. The matrices are small, and an idle BLAS thread spins for 0.1 s.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from flyrank.cli import running
    from flyrank.indexer.survey import Request

    request = Request.of(folders, exclude, include)
    running.run(settings, service, request, listener, relay, private=private)


@command("collection", "bus", "stuck_seconds")
def health(settings: Settings, service: Annotated[str, Argument("SERVICE")]) -> None:
    """Succeed if a process that `run` started here is at work. For a container's health check."""
    from flyrank.cli import vitals

    vitals.check_pulse(settings, service)


app = Group(
    "flyrank",
    [
        *(serve, index, forget, code_commands.recode, import_vectors, annotate, dump),
        *(search, export, concept_commands.app, status),
        *(
            code_commands.similar,
            code_commands.duplicates,
            eval_command.evaluate,
            load_command.load,
        ),
        *(run, health),
    ],
    help="On-the-fly visual search: name or show a thing, and find it in your photos.",
)
