"""The keywords of `connect` and `load`, for editors and type checkers. docs/generate.py writes this file."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import Literal, TypedDict


class SettingKeywords(TypedDict, total=False):
    """The engine settings, which `connect` takes."""

    engines: int | None
    """Run this many engines on each node. The default is one for each core, as far as its memory goes."""
    max_engines: int | None
    """Allow this many on a node, counting those lost lately. The default is engines + retries + 1."""
    engine_memory: str | int | None
    """Limit each engine to this much memory, from 384MiB up. The default is 2GiB, or all that a smaller node has."""
    engine_cool_down: float | None
    """Count a lost engine toward the most for this long. The default is 10."""
    request_timeout: float | None
    """Take a request for hung after this long without progress. The default is 120."""
    retries: int | None
    """Try a request that lost its engine this many more times. The default is 2."""
    buffer_size: str | int | None
    """Allow rows of up to this size in a scan or an INSERT. The default is 16MiB."""
    metrics_port: int | None
    """Serve Prometheus metrics at /metrics on this port."""
    metrics_host: str | None
    """Serve the metrics on this address. The default is 127.0.0.1."""


class GroupKeys(TypedDict, total=False):
    """One DML group."""

    when: str | None
    """A condition on the fields. Default: every record."""
    statements: str | Sequence[str]
    """INSERT, UPDATE and DELETE statements over :fields. With none, records are ignored."""
    insert_for_missing_update: bool
    """Run statement 2 only where 1 finds no row."""
    missing_rows: Literal["mark", "ignore"]
    """When a statement finds no row."""
    duplicate_rows: Literal["mark", "ignore"]
    """When an INSERT finds its key taken."""


class LoadKeywords(TypedDict, total=False):
    """The options of `load`. None leaves one at its default."""

    into: str | None
    """Load this table."""
    job: str | PathLike[str] | None
    """Take the sources and options from this job file, unless they are given here."""
    var: str | Sequence[str] | Mapping[str, object] | None
    """Put this value where the job file has ${NAME}."""
    format: str | None
    """Read the files as csv, fixed, jsonl, json, parquet, orc, avro, xlsx, or with a SerDe named as module:Class. By
    default the suffix decides, and an unknown one means csv."""
    compression: str | None
    """Name the compression where the suffix does not: gzip, zstd, bz2, xz, lz4, zip, tar, tar.gz and so on, or none."""
    encoding: str | None
    """Read text in this encoding, such as cp1252 or utf-16. The default is UTF-8."""
    member: str | Sequence[str] | None
    """Read only the members of archives that match this."""
    sheet: str | None
    """Read this sheet of a workbook. The default is the only one with data."""
    records: str | None
    """Take the records from this array in each JSON document, such as data.items."""
    positions: str | Mapping[str, str | Sequence[int]] | None
    """Say which characters of fixed-width text each field has, as in id=1-6,name=7-26."""
    serde_option: str | Sequence[str] | Mapping[str, str] | None
    """Give a SerDe this option."""
    dialect: Literal["postgres", "mysql", "redshift", "spark", "bcp", "hive", "csv"] | None
    """Use the delimiter, quotes, escapes and NULL of an exporter: postgres, mysql, redshift, spark, bcp, hive, csv.
    Other options override it."""
    delimiter: str | None
    """Split fields at this text, or at a tab, comma, semicolon, pipe or space given by that name. By default it is
    found from the table's columns."""
    quote: str | None
    """Use this ASCII character for quotes, or none. The default is the double quote."""
    escape: str | None
    """Let this character make the next quote or delimiter plain text."""
    line_end: str | None
    r"""End records only at this text, such as \r\n. By default LF, CRLF and CR all end one."""
    comment: str | None
    """Pass over lines that start with this text."""
    trim: bool | None
    """Drop the spaces around text and around quotes. What is left empty is NULL."""
    header: bool | None
    """Say whether a line names the columns. By default this is found out."""
    skip: int | None
    """Drop this many lines from the start of each file."""
    footer: int | None
    """Drop this many lines from the end of each file."""
    single_line: bool | None
    """Reject records that have a line break inside quotes."""
    pad: bool | None
    """Fill the missing fields of a short record with NULL."""
    null: str | Sequence[str] | None
    """Read this text as NULL. In a text column it has to be unquoted."""
    date_format: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None
    """Read dates by a strftime pattern such as %d/%m/%Y, or as epoch, epoch_ms, epoch_us, epoch_days or excel. By
    default the values decide."""
    timestamp_format: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None
    """Read timestamps by such a pattern. The default is that of dates."""
    timezone: str | None
    """Read a TIMESTAMPTZ without an offset in this zone, such as Europe/Berlin. The default is UTC."""
    decimal_separator: Literal[".", ",", "comma"] | None
    """Say whether a point (.) or a comma (,) starts a fraction. By default the values decide."""
    binary: Literal["hex", "base64", "raw"] | None
    r"""Say how text spells a binary column. Hex that starts with 0x or \x needs no option."""
    round: bool | None
    """Round surplus digits half away from zero, instead of rejecting the record."""
    map: str | Sequence[str] | Mapping[str, str] | None
    """Fill a column from a field of another name, or from a path such as after.id. With 'after.*=*', all other columns
    come from under after."""
    ddl: str | PathLike[str] | None
    """If the table is missing, create it with the statements in this file."""
    infer: bool | None
    """If the table is missing, create it with columns that fit the data."""
    lineage: bool | None
    """Give an inferred table the columns _source_file, _source_line, _load_id and _loaded_at."""
    mode: Literal["insert", "upsert", "update", "delete", "replace"] | None
    """Say what each record does to the table. The default is insert."""
    replace_where: str | None
    """Replace only the rows that meet this condition."""
    max_rejects: str | int | None
    """Fail if there are more rejects than this: a number, a share such as 2%, or unlimited. By default a load fails if
    all its records are rejected, or more than 10 and more than 5%."""
    dry_run: bool | None
    """Read, check and write the bad files, but change no table and create none."""
    load_id: str | None
    """Give the load a name of your own. Using it again resumes or skips that load."""
    split_size: str | int | None
    """Store a recovery point after this much source, such as 64MiB. It never changes the result. The default is from 8
    to 256 MiB, by the size of the load."""
    every: str | float | timedelta | None
    """Load what is new this often, such as 30s, until stopped."""
    exclude: str | Sequence[str] | None
    """In folders and globs, pass over files that match this."""
    min_age: str | float | timedelta | None
    """Leave files waiting until they are this old, such as 5m."""
    on_file_error: Literal["fail", "skip"] | None
    """Fail on a damaged or doubtful file, which is the default, or set it aside, load the rest and exit with 4."""
    duplicates: Literal["fail", "skip", "load"] | None
    """Say what to do with a file that repeats another, or begins with it. The default is fail."""
    replace_changed: bool | None
    """If a loaded file has changed, swap its old rows for its new ones."""
    allow_changed: bool | None
    """If a loaded file has changed, keep its old rows and add all its new ones."""
    force: bool | None
    """Load files that the table already has, or let a replace leave no rows."""
    assume_loaded: bool | None
    """Only remember the files as loaded, since the table has their rows."""
    control_count: int | None
    """Check each file's count of records against field number N of its last line."""
    control_sum: str | Sequence[str] | Mapping[str, int] | None
    """Check a column's sum in each file against field number N of its last line."""
    set: str | Sequence[str] | Mapping[str, str] | None
    """Work out a column from fields, as in 'sku = upper(:sku)'."""
    fields: str | None
    """Declare the source's fields where they are not the table's, as in 'a INT, b VARCHAR'."""
    allow_missing: bool | None
    """Load NULL into columns that the source lacks and that have no DEFAULT."""
    new_fields: Literal["leave", "add", "fail"] | None
    """Say what becomes of a field that has no column. The default is to leave it out and report it."""
    where: str | Sequence[str] | None
    """Ignore the records that do not meet this condition, such as ':quantity > 0'."""
    delete_when: str | Sequence[str] | None
    """Upsert, but let a record that meets this condition delete its key."""
    order_by: str | None
    """Apply records in this column's order, and ignore any that is older than its row or its delete."""
    absent: Literal["keep", "null"] | None
    """In an upsert or update from JSON, say what becomes of a column whose key a record lacks."""
    groups: Sequence[GroupKeys] | None
    """Send each record to the first DML group whose `when` holds."""
