"""What a process's name says of it."""


def role_of(name: str) -> str:
    """`ranker` for `ranker-2`."""
    return name.partition("-")[0]


def publishes(name: str) -> bool:
    return role_of(name) in ("trainer", "ranker")
