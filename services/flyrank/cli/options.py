"""Gives a command its settings as flags, straight from the one table of them."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any

import typer

from flyrank.core.runtime.settings import Settings, variable

ALL = tuple(field.name for field in fields(Settings))


def with_settings(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The command's first parameter becomes the `Settings` made from those flags."""
    options = [
        inspect.Parameter(
            field.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=field.default,
            annotation=Annotated[
                field.type, typer.Option(envvar=variable(field.name), **field.metadata)
            ],
        )
        for field in fields(Settings)
        if field.name in names
    ]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command, assigned=("__name__", "__doc__"))
        def run(**values: Any) -> None:
            chosen = {name: values.pop(name) for name in names}
            chosen["collection"] = chosen["collection"].expanduser().absolute()
            command(Settings(**chosen), **values)

        own = list(inspect.signature(command).parameters.values())[1:]
        run.__signature__ = inspect.Signature([*own, *options])  # type: ignore[attr-defined]
        return run

    return decorate
