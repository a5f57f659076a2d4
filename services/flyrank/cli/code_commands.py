"""The commands that change the codes, or search them by Hamming distance."""

from pathlib import Path
from typing import Annotated

from flyrank.cli.options import AsJson
from flyrank.cli.parsing import command
from flyrank.core.collection.choice import Choice, Kind
from flyrank.core.runtime.flags import Argument, Option
from flyrank.core.runtime.settings import Settings
from flyrank_protocol.limits import MAX_K


@command("collection", "threads")
def recode(
    settings: Settings,
    codes: Annotated[Kind, Option(help="cells2 is the default.")],
    bits: Annotated[
        int | None, Option(min=8, help="Of a learnt hash function; 128 by default.")
    ] = None,
    circulant: Annotated[
        bool, Option("--circulant", help="One circulant SVM in place of an SVM for each bit.")
    ] = False,
    labels: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The classes, or `folders`; by default the saved concepts."),
    ] = None,
    rescore: Annotated[
        bool, Option("--rescore/--no-rescore", help="Score the codes' best rows on their vectors.")
    ] = True,
) -> None:
    """Change the codes that are searched. Nothing is embedded anew."""
    from flyrank.cli import recoding

    recoding.recode(settings, Choice(codes, bits or 0, circulant, labels, rescore))


@command("collection", "threads")
def similar(
    settings: Settings,
    image: Annotated[Path, Argument("IMAGE")],
    k: Annotated[int, Option("-k", min=1, max=MAX_K, help="How many.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Print the items whose binary codes are nearest to a picture's."""
    from flyrank.cli.similar import similar

    similar(settings, image, k, as_json=as_json)


@command("collection", "threads")
def duplicates(settings: Settings, as_json: AsJson = False) -> None:
    """Print the groups of files that are copies of one picture, the largest of each first."""
    from flyrank.cli.duplicates import duplicates

    duplicates(settings, as_json=as_json)
