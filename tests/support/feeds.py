"""A table of any kind that is fed from a folder, as the tests of feeds see it."""

import secrets
from pathlib import Path

import pytest

import bulkfence

KINDS = ("delta", "iceberg", "external", "postgres")
LINEAGE = "_source_file VARCHAR, _load_id VARCHAR"
UNATTENDED = {"into": "t", "on_file_error": "skip", "replace_changed": True, "duplicates": "skip"}


def create(db, kind, columns, request, monkeypatch, name="t"):
    if kind == "external":
        db.sql(f"CREATE EXTERNAL TABLE {name} ({columns}) STORED AS parquet")
    elif kind == "postgres":
        server = request.getfixturevalue("postgres")
        monkeypatch.setenv("PGPASSWORD", server.password)
        db.sql(f"CREATE TABLE {name} ({columns}) USING postgres LOCATION '{server.url}?table=t{secrets.token_hex(4)}'")
    else:
        db.sql(f"CREATE TABLE {name} ({columns}) USING {kind}")


def ids(db, table="t"):
    return sorted(db.scan(table, columns=["id"]).to_arrow()["id"].to_pylist())


def states(db, table="t"):
    """By name, the state of each file that the table knows."""
    return {file["source"].rpartition("/")[2]: file["state"] for file in db.files(table).to_pylist()}


def fates(report):
    return {file.source.rpartition("/")[2]: file.state for file in report.files}


def stored(db):
    """All that is in the home, to show that a command has stored nothing."""
    return {path: path.stat().st_size for path in Path(db.home).rglob("*")}


def numbers(*values, end="\n"):
    return "\n".join(["id", *map(str, values)]) + end


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def refusal(db, *sources, **options):
    with pytest.raises(bulkfence.Error) as raised:
        db.load(*sources, into="t", **options)
    return raised.value
