"""Makes Click's commands from typed functions. Typer would, but it takes 0.2 s of every start."""

import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import click

from flyrank.core.runtime import capacity
from flyrank.core.runtime.flags import Argument, Option
from flyrank.core.runtime.settings import Settings, variable

_REQUIRED = inspect.Parameter.empty


class Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def run(self, arguments: list[str]) -> int:
        """Returns the exit code. Click's own `main` makes that 1 for Ctrl-C and a closed pipe."""
        try:
            with self.make_context(self.name, arguments) as context:
                self.invoke(context)
        except click.exceptions.Exit as done:
            return done.exit_code
        except click.ClickException as error:
            error.show()
            return error.exit_code
        return 0


def command(*settings: str, name: str = "") -> Callable[[Callable[..., None]], click.Command]:
    """The function's first parameter becomes the `Settings` made from those flags.

    A parameter that is a named tuple likewise stands for its fields.
    """
    return partial(_Command, name, settings)


class _Command(click.Command):
    def __init__(self, name: str, settings: tuple[str, ...], function: Callable[..., None]) -> None:
        super().__init__(name or function.__name__, help=function.__doc__)
        self._settings, self._function = settings, function

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        """Made only for the command that runs."""
        self.params = self.params or [_parameter(*each) for each in self._declared()]
        return super().get_params(ctx)

    def invoke(self, ctx: click.Context) -> None:
        values = {
            name: (list(value) or None) if isinstance(value, tuple) else value
            for name, value in ctx.params.items()
        }
        unsaid = click.core.ParameterSource.DEFAULT
        chosen = {name: values.pop(name) for name in self._settings}
        settings = Settings.of(
            {n: v for n, v in chosen.items() if ctx.get_parameter_source(n) != unsaid}
        )
        home = settings.collection if "collection" in chosen else Path.cwd()
        capacity.keep_within(settings.threads, home)
        for each in self._own():
            if names := getattr(each.annotation, "_fields", None):
                values[each.name] = each.annotation(*map(values.pop, names))
        self._function(settings, **values)

    def _own(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self._function).parameters.values())[1:]

    def _declared(self) -> Iterator[tuple[Any, ...]]:
        """Each one's name, default, type and place."""
        for each in self._own():
            if hasattr(group := each.annotation, "_fields"):
                for name, default in group._field_defaults.items():
                    yield name, default, *get_args(group.__annotations__[name])
            else:
                yield each.name, each.default, *get_args(each.annotation)
        for field in fields(Settings):
            if field.name in self._settings:
                option = Option(variable=variable(field.name), **field.metadata)
                yield field.name, field.default, field.type, option


def _parameter(name: str, default: Any, hint: Any, place: Option | Argument) -> click.Parameter:
    if get_origin(hint) in (Union, UnionType):
        (hint,) = set(get_args(hint)) - {NoneType}
    if several := get_origin(hint) is list:
        (hint,) = get_args(hint)
    common: dict[str, Any] = {"metavar": place.metavar, "help": place.help or None}
    common["required"] = default is _REQUIRED
    if default not in (_REQUIRED, None):
        common["default"] = default
    if isinstance(place, Argument):
        return click.Argument([name], type=_type(hint), nargs=-1 if several else 1, **common)
    return click.Option(
        [name, *(place.flags.split() or [f"--{name.replace('_', '-')}"])],
        type=_type(hint, place.min, place.max),
        is_flag=hint is bool or None,
        multiple=several,
        hidden=place.hidden,
        envvar=place.variable,
        show_envvar=bool(place.variable),
        show_default=bool(default) and default is not _REQUIRED,
        **common,
    )


def _type(hint: Any, least: Any = None, most: Any = None) -> Any:
    if get_origin(hint) is Literal:
        return click.Choice(get_args(hint))
    if hint is Path:
        return click.Path(path_type=Path)
    if least is not None:
        return (click.IntRange if hint is int else _FloatRange)(least, most)
    return hint


class _FloatRange(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):  # no bound would stop it
            self.fail(f"{value!r} is not a number.", param, ctx)
        return number
