from typing import NamedTuple

from flyrank.gateway.examples import Examples
from flyrank.gateway.filters import Filters
from flyrank.gateway.finding import Finder
from flyrank.gateway.keeping import Concepts
from flyrank.gateway.library import Library
from flyrank.gateway.room import Room
from flyrank.gateway.workers import Workers


class Backend(NamedTuple):
    """What all queries share."""

    library: Library
    workers: Workers
    room: Room
    finder: Finder
    examples: Examples
    filters: Filters
    concepts: Concepts
