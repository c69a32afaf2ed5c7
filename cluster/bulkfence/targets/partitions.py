"""Hive-style partition folders: `day=2026-01-31/`."""

from collections.abc import Mapping
from urllib.parse import quote, unquote

import pyarrow as pa

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def partition_text(value: pa.Scalar) -> str | None:
    """A value as Delta's log and Hive's folder names both spell it."""
    if not value.is_valid:
        return None
    plain = value.as_py()
    if pa.types.is_timestamp(value.type):
        return str(plain.replace(tzinfo=None).isoformat(" ", "microseconds"))
    if pa.types.is_decimal(value.type):
        return format(plain, "f")
    return str(plain).lower() if isinstance(plain, bool) else str(plain)


def partition_folders(partition: Mapping[str, str | None]) -> str:
    """Each part is escaped whole, so no value can lead out of the table's folder."""
    return "".join(f"{_escape(name)}={_value(text)}/" for name, text in partition.items())


def _value(text: str | None) -> str:
    if text is None:
        return NULL_PARTITION
    # Text that happens to spell the NULL partition must not be read back as NULL.
    return "%5F" + text[1:] if text == NULL_PARTITION else _escape(text)


def _escape(text: str) -> str:
    escaped = quote(text, safe="")
    return "%2E" + escaped[1:] if escaped.startswith(".") else escaped


def partition_in(path: str) -> dict[str, str | None]:
    """The values that the folders of a file's path give, by column name."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1] if "=" in folder)
    return {unquote(name): None if text == NULL_PARTITION else unquote(text) for name, _, text in pairs}
