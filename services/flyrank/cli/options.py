"""Options that several commands share, each from its one table."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from flyrank.core.runtime import capacity
from flyrank.core.runtime.settings import PRESETS, Settings, variable

ALL = tuple(field.name for field in fields(Settings))
INDEXING = "sample_seconds", "decode_seconds"
FINDING = "provider", "provider_url", "contact", "allow_host", "negatives", "pool_images"
SERVING = tuple(name for name in ALL if name not in ("bus", "peer"))
_ONLY_SERVING = (
    *("host", "port", "tcp_port", "idle_seconds", "rescan_seconds", "thumbnail_megabytes"),
    *("stuck_seconds", "log_format", "log_level", "ray"),
)
QUERYING = tuple(name for name in SERVING if name not in (*_ONLY_SERVING, *INDEXING))

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Encoding = Annotated[str, Option(help="Of the text file, such as cp1252 or utf-16.")]
Force = Annotated[bool, Option("--force", help="Replace the file if it exists.")]


def with_settings(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The command's first parameter becomes the `Settings` made from those flags.

    A parameter that is a named tuple likewise stands for its fields.
    """
    options = [
        _parameter(
            f.name, Annotated[f.type, Option(envvar=variable(f.name), **f.metadata)], f.default
        )
        for f in fields(Settings)
        if f.name in names
    ]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = list(inspect.signature(command).parameters.values())[1:]
        groups = {p.name: p.annotation for p in own if hasattr(p.annotation, "_fields")}

        @functools.wraps(command, assigned=("__name__", "__doc__"))
        def run(context: Context, **values: Any) -> None:
            chosen = {name: values.pop(name) for name in names}
            for name, value in PRESETS.get(chosen.get("preset", ""), {}).items():
                if (source := context.get_parameter_source(name)) and source.name == "DEFAULT":
                    chosen[name] = value
            chosen["collection"] = chosen.get("collection", Path()).expanduser().absolute()
            if chosen.get("negatives", "web") not in ("collection", "web"):  # for other machines
                chosen["negatives"] = str(Path(chosen["negatives"]).expanduser().absolute())
            if chosen.get("ray") and chosen["device"].startswith("cuda"):  # Ray hands the GPUs out
                chosen["device"] = "auto"
            capacity.keep_within(chosen.get("threads"), chosen["collection"])
            made = {name: group(*map(values.pop, group._fields)) for name, group in groups.items()}
            command(Settings(**chosen), **made, **values)

        flat = [_parameter("context", Context, None)]
        for each in own:
            if group := groups.get(each.name):
                defaults = group._field_defaults.items()
                flat += [_parameter(n, group.__annotations__[n], value) for n, value in defaults]
            else:
                flat.append(each.replace(kind=each.KEYWORD_ONLY))
        run.__signature__ = inspect.Signature([*flat, *options])  # type: ignore[attr-defined]
        return run

    return decorate


def _parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)
