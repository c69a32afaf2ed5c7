"""Writes all that is derived from the options model. After changing an option: uv run python docs/generate.py"""

import json
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from bulkfence.cli.flags import SETTINGS, Flag, engine_flags, load_flags
from bulkfence.engines.settings import POOL_SETTINGS
from bulkfence.load.job.job_file import Job, JobChoice
from bulkfence.load.job.option_values import Topic

ROOT = Path(__file__).parents[1]
_PLAIN_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_FORMAT_TYPES = {"path": "PathLike[str]", "time-span": "timedelta"}
_FURTHER_READING = {
    Topic.LOAD: "[Loading](loading.md) explains modes, the reject limit and resuming, and [Keys](keys.md#job-files) job files.",
    Topic.FILES: "[Feeds](feeds.md#what-happens-to-each-file) has the rules that these options change.",
    Topic.FORMAT: "See [Formats](files.md#formats), and [Archives and workbooks](archives.md).",
    Topic.TEXT: "See [Delimited text](files.md#delimited-text), and [Footers](files.md#footers-and-control-totals).",
    Topic.VALUES: "[Values](files.md#values) says what each type of column accepts without an option.",
    Topic.COLUMNS: "See [Matching fields to columns](files.md#matching-fields-to-columns), and [Shaping records](shaping.md).",
    Topic.CHANGES: "See [Formulas](shaping.md#formulas), and [Change feeds](keys.md#change-feeds).",
}


def files() -> dict[Path, str]:
    return {
        ROOT / "docs/job.schema.json": json.dumps(Job.model_json_schema(), indent=1) + "\n",
        ROOT / "docs/options.md": _options_page(),
        ROOT / "cluster/bulkfence/keywords.py": _keywords_module(),
    }


def _options_page() -> str:
    flags = [flag for flag in load_flags() if isinstance(flag, Flag)]
    sections = [
        f"## {topic}\n\n{_FURTHER_READING[topic]}\n\n{_table(flag for flag in flags if flag.topic == topic)}"
        for topic in Topic
    ]
    of_pool = ", ".join(f"`{name}`" for name in POOL_SETTINGS)
    return f"""<!-- docs/generate.py writes this page from the options model. -->
# Options

Each option of a load is a flag of `bulkfence load`, a keyword of `db.load()` and, but for `job` and `var`, a key of a job file.
The keyword and the key have `_` where the flag has `-`, so `--max-rejects 2%` is `max_rejects="2%"`.
`--no-header` is `header=False`. An option that can be repeated takes a list there, or a mapping if its values are pairs.

{"".join(section + chr(10) for section in sections)}## Engine settings

Every command that needs engines takes these flags. They are also keywords of `connect()` and, but for the address, variables such
as `BULKFENCE_ENGINE_MEMORY`. These are [fixed when the pool starts](cluster.md#engine-settings): {of_pool}.

{_table(engine_flags())}"""


def _table(flags: Iterable[click.Parameter]) -> str:
    rows = ["| option | effect |", "| --- | --- |"]
    for flag in flags:
        assert isinstance(flag, click.Option) and flag.help
        usage = " ".join(filter(None, [", ".join([*flag.opts, *flag.secondary_opts]), flag.metavar]))
        effect = flag.help.replace("\\", "\\\\").replace("*", "\\*").replace("$", "\\$").replace(" _", " \\_")
        rows.append(f"| `{usage.replace('|', ' or ')}` | {effect} |")
    return "\n".join([*rows, ""])


def _keywords_module() -> str:
    job = Job.model_json_schema()
    options = JobChoice.model_json_schema()["properties"]
    options |= {name: schema for name, schema in job["properties"].items() if name not in ("sources", "into")}
    group = job["$defs"]["JobGroup"]["properties"]
    types = {"N": "int", "PORT": "int", "SIZE": "str | int", "SECONDS": "float", "ADDRESS": "str"}
    settings = [
        _keyword(setting.name, f"{types[setting.metadata['value_name']]} | None", setting.metadata["meaning"])
        for setting in SETTINGS
    ]
    return f"""\"\"\"The keywords of `connect` and `load`, for editors and type checkers. docs/generate.py writes this file.\"\"\"

from collections.abc import Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import Literal, TypedDict


{_typed_dict("SettingKeywords", "The engine settings, which `connect` takes.", settings)}

{_typed_dict("GroupKeys", "One DML group.", _keywords(group))}

{_typed_dict("LoadKeywords", "The options of `load`. None leaves one at its default.", _keywords(options, "None"))}"""


def _typed_dict(name: str, summary: str, keywords: Iterable[str]) -> str:
    return f'class {name}(TypedDict, total=False):\n    """{summary}"""\n\n{"".join(keywords)}'


def _keywords(properties: dict[str, Any], *also: str) -> list[str]:
    return [
        _keyword(name, " | ".join(dict.fromkeys([*_types(schema), *also])), schema["description"])
        for name, schema in properties.items()
    ]


def _keyword(name: str, type_: str, description: str) -> str:
    raw = "r" if "\\" in description else ""
    words = textwrap.fill(f'{raw}"""{description}"""', 120, initial_indent="    ", subsequent_indent="    ")
    return f"    {name}: {type_}\n{words}\n"


def _types(schema: dict[str, Any]) -> list[str]:
    """The Python types whose values fit a part of a JSON Schema."""
    if "anyOf" in schema:
        return [type_ for choice in schema["anyOf"] for type_ in _types(choice)]
    if "$ref" in schema:
        return ["GroupKeys"]
    if "enum" in schema:
        return [f"Literal[{', '.join(map(json.dumps, schema['enum']))}]"]
    if schema["type"] == "array":
        return [f"Sequence[{' | '.join(_types(schema['items']))}]"]
    if schema["type"] == "object":
        values = schema["additionalProperties"]
        return [f"Mapping[str, {'object' if values is True else ' | '.join(_types(values))}]"]
    kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    return [*(_PLAIN_TYPES[kind] for kind in kinds), *filter(None, [_FORMAT_TYPES.get(schema.get("format", ""))])]


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
