"""Flags, made from the same definitions as the Python keywords."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, get_origin

import click

from bulkfence.engines.settings import Settings

SETTINGS = tuple(setting for setting in fields(Settings) if setting.metadata)


def common_flags() -> list[click.Parameter]:
    """The flags that every command takes."""
    return [
        click.Option(
            ["--home"],
            metavar="URL",
            help="Where definitions and loads are kept. Default: BULKFENCE_HOME, else ./warehouse.",
        ),
        click.Option(["--json"], is_flag=True, help="Print one JSON value and nothing else."),
    ]


def engine_flags() -> list[click.Parameter]:
    """The flags of the commands that need engines."""
    address = click.Option(
        ["--address"], help="A Ray head. Default: RAY_ADDRESS, else the local cluster, else an embedded one."
    )
    return [
        address,
        *(
            click.Option([_flag(setting.name)], metavar="VALUE", help=setting.metadata["meaning"])
            for setting in SETTINGS
        ),
    ]


def load_flags() -> list[click.Parameter]:
    """A flag for each of a load's options."""
    from bulkfence.load.job.options import LoadOptions

    flags: list[click.Parameter] = []
    for name, field in LoadOptions.model_fields.items():
        flag = _flag(name)
        if field.annotation == bool | None:
            flags.append(click.Option([f"{flag}/--no-{flag[2:]}"], default=None, help=field.description))
        elif field.annotation is bool:
            flags.append(click.Option([flag], is_flag=True, default=None, help=field.description))
        else:
            repeats = get_origin(field.annotation) in (list, dict)
            flags.append(click.Option([flag], multiple=repeats, metavar="VALUE", help=field.description))
    return flags


class LazyCommand(click.Command):
    """Builds some of its flags only when it is the command that was typed."""

    def __init__(self, *arguments: Any, more_flags: Callable[[], list[click.Parameter]], **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._more_flags: Callable[[], list[click.Parameter]] = more_flags

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        self.params += self._more_flags()
        self._more_flags = list
        return super().get_params(ctx)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
