"""The rankers' replies to one job, and how they become one."""

from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from flyrank.core.arrays import floats, integers
from flyrank_protocol.messages import Selected


class Parts:
    def __init__(self, rankers: Iterable[str], limit: int) -> None:
        self.rankers = tuple(rankers)
        self.arrived: dict[str, Selected] = {}
        self._limit = limit

    @property
    def missing(self) -> list[str]:
        return [name for name in self.rankers if name not in self.arrived]

    def add(self, part: Selected) -> bool:
        """Returns whether all have arrived."""
        self.arrived |= {name: part for name in part.shares if name in self.rankers}
        return len(self.arrived) == len(self.rankers)

    def merged(self) -> Selected:
        """Equal scores go to the lower item, as in each shard."""
        first, *_ = parts = [*self.arrived.values()]
        if len(parts) == 1:
            return first

        def joined(field: str) -> bytes:
            return b"".join(getattr(part, field) for part in parts)

        items, scores = integers(joined("items")), floats(joined("scores"))
        best = np.lexsort((items, -scores))[: self._limit]
        return replace(
            max(parts, key=lambda part: sum(part.seconds.values())),
            items=items[best].tobytes(),
            scores=scores[best].tobytes(),
            generation=min(part.generation for part in parts),
            total=sum(part.total for part in parts),
            shares={name: part.shares[name] for name, part in self.arrived.items()},
            sampled_items=joined("sampled_items"),
            sampled_scores=joined("sampled_scores"),
        )
