from typing import NamedTuple

from flyrank.gateway.commons import Commons
from flyrank.gateway.examples import Examples
from flyrank.gateway.filters import Filters
from flyrank.gateway.keeping import Concepts
from flyrank.gateway.library import Library
from flyrank.gateway.permits import Hosts
from flyrank.gateway.workers import Workers


class Backend(NamedTuple):
    """What all queries share."""

    library: Library
    workers: Workers
    hosts: Hosts
    provider: Commons
    examples: Examples
    filters: Filters
    concepts: Concepts
