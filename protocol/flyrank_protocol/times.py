"""A moment's times as people read them."""

import math


def clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def from_clock(text: str) -> float:
    """Also takes plain seconds. Raises ValueError."""
    parts = [float(part) for part in text.replace(",", ".").split(":")]
    seconds = sum(part * 60**place for place, part in enumerate(reversed(parts)))
    if len(parts) > 3 or min(parts) < 0 or not math.isfinite(seconds) or seconds > 10**9:
        raise ValueError(text)
    return float(seconds)
