from typing import NamedTuple

from flyrank.gateway.dispatch.workers import Workers
from flyrank.gateway.items.filters import Filters
from flyrank.gateway.items.library import Library
from flyrank.gateway.queries.examples import Examples
from flyrank.gateway.queries.finding import Finder
from flyrank.gateway.queries.keeping import Concepts
from flyrank.gateway.room import Room


class Backend(NamedTuple):
    """What all queries share."""

    library: Library
    workers: Workers
    room: Room
    finder: Finder
    examples: Examples
    filters: Filters
    concepts: Concepts
