"""The commands under `flyrank concept`."""

from pathlib import Path
from typing import Annotated

from flyrank.cli.options import QUERYING, AsJson, Encoding, Force
from flyrank.cli.parsing import Group, command
from flyrank.cli.querying import Asked
from flyrank.core.runtime.flags import Argument, Option
from flyrank.core.runtime.settings import Settings

Name = Annotated[str, Argument("NAME")]
File = Annotated[Path, Argument("FILE.jsonl")]


@command("collection", name="list")
def show_all(settings: Settings, as_json: AsJson = False) -> None:
    """List the concepts, and then the drafts."""
    from flyrank.cli import concepts

    concepts.show_all(settings, as_json=as_json)


@command(*QUERYING)
def teach(
    settings: Settings,
    name: Name,
    asked: Asked,
    labels: Annotated[
        Path | None, Option(metavar="FILE.csv", help="With columns path (or item) and label.")
    ] = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Make a concept, or add to one."""
    from flyrank.cli import concepts

    concepts.teach(settings, name, asked, labels, encoding)


@command(*QUERYING)
def ask(
    settings: Settings,
    name: Name,
    k: Annotated[int, Option("-k", min=1, max=200, help="How many.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Print the items whose labels would teach it most, with their ids. None comes twice."""
    from flyrank.cli import concepts

    concepts.ask(settings, name, k, as_json=as_json)


@command("collection")
def seen(settings: Settings, name: Name) -> None:
    """From now on, only later items are new to it."""
    from flyrank.cli import concepts

    concepts.change(settings, name)


@command("collection")
def rename(settings: Settings, name: Name, new_name: Annotated[str, Argument("NEW_NAME")]) -> None:
    """Rename a concept, or name a draft."""
    from flyrank.cli import concepts

    concepts.change(settings, name, new_name)


@command("collection")
def delete(settings: Settings, name: Name) -> None:
    """Delete a concept or a draft, with its labels."""
    from flyrank.cli import concepts

    concepts.delete(settings, name)


@command("collection", name="export")
def write_one(settings: Settings, name: Name, file: File, force: Force = False) -> None:
    """Write one concept as a file, for another collection."""
    from flyrank.cli import concepts

    concepts.write(settings, name, file, force=force)


@command("collection")
def backup(settings: Settings, file: File, force: Force = False) -> None:
    """Write every concept and draft as one file."""
    from flyrank.cli import concepts

    concepts.write(settings, None, file, force=force)


@command("collection", name="import")
def adopt(settings: Settings, file: File) -> None:
    """Add the concepts of an export or a backup. None that is here is replaced."""
    from flyrank.cli import concepts

    concepts.adopt(settings, file)


app = Group(
    "concept",
    [show_all, teach, ask, seen, rename, delete, write_one, backup, adopt],
    help="Saved searches, with their labels and examples.",
)
