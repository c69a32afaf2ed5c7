"""Flags, made from the same definitions as the Python keywords, and help that lists them by topic."""

from collections.abc import Callable, Iterator
from dataclasses import fields
from typing import Any, Literal, get_args, get_origin

import click

from bulkfence.cli import completion
from bulkfence.engines.settings import Settings

SETTINGS = tuple(setting for setting in fields(Settings) if setting.metadata)
_ENGINES, _EVERY_COMMAND = "Engines", "Every command"


class Flag(click.Option):
    def __init__(self, names: list[str], topic: str, **keywords: Any) -> None:
        super().__init__(names, **keywords)
        self.topic = topic


def common_flags() -> list[click.Parameter]:
    """The flags that every command takes."""
    home_help = "Keep tables and loads in this folder or s3:// URL. The default is BULKFENCE_HOME, or else ./warehouse."
    return [
        Flag(["--home"], _EVERY_COMMAND, metavar="URL", help=home_help, shell_complete=completion.paths),
        Flag(["--json"], _EVERY_COMMAND, is_flag=True, help="Print one JSON value and nothing else."),
    ]


def report_flags() -> list[click.Parameter]:
    """The flags of the commands that end in a load's summary."""
    return [Flag(["-v", "--verbose"], "Output", is_flag=True, help="Also print each worker's counts and times.")]


def engine_flags() -> list[click.Parameter]:
    """The flags of the commands that need engines."""
    address_help = (
        "Use this Ray head. The default is RAY_ADDRESS, or the local cluster, or else a node for this command."
    )
    return [
        Flag(["--address"], _ENGINES, metavar="HOST:PORT", help=address_help),
        *(
            Flag(
                [_flag(setting.name)],
                _ENGINES,
                metavar=setting.metadata["value_name"],
                help=setting.metadata["meaning"],
            )
            for setting in SETTINGS
        ),
    ]


def load_flags() -> list[click.Parameter]:
    """A flag for each of a load's options, in the order of their topics."""
    from bulkfence.load.job.job_file import JobChoice
    from bulkfence.load.job.option_values import Topic, topic_and_value_name
    from bulkfence.load.job.options import LoadOptions

    flags: list[Flag] = []
    for name, field in (JobChoice.model_fields | LoadOptions.model_fields).items():
        flag, (topic, value_name) = _flag(name), topic_and_value_name(field)
        if field.annotation in (bool, bool | None):
            spelling = flag if field.annotation is bool else f"{flag}/--no-{flag[2:]}"
            flags.append(Flag([spelling], topic, is_flag=True, default=None, help=field.description))
            continue
        choices, repeats = list(_choices(field.annotation)), get_origin(field.annotation) in (list, dict)
        completers = {"TABLE": completion.tables, "FILE": completion.paths}
        flags.append(
            Flag(
                [flag],
                topic,
                multiple=repeats,
                metavar=value_name or "|".join(choices),
                help=f"{field.description} It can be repeated." if repeats else field.description,
                shell_complete=completers.get(value_name or "", completion.among(choices)),
            )
        )
    return [flag for topic in Topic for flag in flags if flag.topic == topic]


def _choices(annotation: Any) -> Iterator[str]:
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    else:
        for part in get_args(annotation):
            yield from _choices(part)


class LazyCommand(click.Command):
    """Builds some of its flags only when it is the command that was typed."""

    def __init__(self, *arguments: Any, more_flags: Callable[[], list[click.Parameter]], **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._more_flags: Callable[[], list[click.Parameter]] = more_flags

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        self.params += self._more_flags()
        self._more_flags = list
        return super().get_params(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        by_topic: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                topic = getattr(
                    parameter, "topic", _EVERY_COMMAND if parameter is self.get_help_option(ctx) else "Options"
                )
                by_topic.setdefault(topic, []).append(record)
        for topic, records in by_topic.items():
            with formatter.section(topic):
                formatter.write_dl(records, col_max=28)


class Commands(click.Group):
    """Lists its commands in the order of their definition, with their whole first sentence."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(
                [(name, command.get_short_help_str(limit=200)) for name, command in self.commands.items()]
            )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
