"""The columns of a table that was created without a column list."""

import itertools
import re
from collections.abc import Callable, Iterable

import pyarrow as pa
from msgspec.structs import replace

from bulkfence.engines.client import Pool
from bulkfence.errors import Refused
from bulkfence.formats.names import loosely
from bulkfence.ledger.home import Home
from bulkfence.sizes import ceil_div
from bulkfence.storage import FileInfo
from bulkfence.tables import ddl
from bulkfence.tables.arrow import arrow_schema, constant, type_of
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.evidence import Evidence
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.types import Type
from bulkfence.targets import open_file_target
from bulkfence.work.read.blame import Failure
from bulkfence.work.read.find_columns import FindColumns
from bulkfence.work.write.partitions import partition_in

_FILES_PER_REQUEST = 64


def discover(home: Home, pool: Callable[[], Pool], table: Table, parsed: ddl.ParsedCreate) -> Table:
    files = [stored.file for stored in open_file_target(home, table).snapshot().files()]
    if not files:
        raise Refused(f"There are no files at {table.location} to take the columns of {table.name} from.")
    stored = columns_of(pool(), files, table.parse_options)
    folders = [partition_in(file.url.removeprefix(str(table.location))) for file in files]
    typed = {column.name.lower(): column for column in (*stored, *parsed.partition_columns)}
    partitions = [
        typed.get(name.lower()) or Column(name, _partition_type({values.get(name) for values in folders}))
        for name in parsed.partitions or folders[0]
    ]
    names = {column.name.lower() for column in partitions}
    columns = (*(column for column in stored if column.name.lower() not in names), *partitions)
    return ddl.checked_table(replace(table, columns=columns), [column.name for column in partitions])


def columns_of(
    pool: Pool, files: list[FileInfo], parse_options: ParseOptions, *, goes_on: bool = False
) -> list[Column]:
    """With `goes_on`, files that are at fault are left out, as long as any other is left."""
    engines = pool.client([file.url for file in files], parse_options)
    size = min(ceil_div(len(files), engines.engine_count), _FILES_PER_REQUEST)
    requests = (FindColumns(files[at : at + size], parse_options, goes_on) for at in range(0, len(files), size))
    schemas, shown = [], dict[str, tuple[str, Evidence]]()
    failures = []
    for found in itertools.chain.from_iterable(engines.call_all(requests)):
        if isinstance(found, Failure):
            failures.append(found.error)
            continue
        if not isinstance(found, dict):
            schemas.append(found)
            continue
        # Files may spell a name differently, but two names of one file are two columns.
        spell = loosely if len(set(map(loosely, found))) == len(found) else str.lower
        for name, evidence in found.items():
            shown.setdefault(spell(name), (name, Evidence()))[1].add(evidence)
    if len(failures) == len(files):
        raise failures[0]
    from_text = arrow_schema(Column(name, evidence.type()) for name, evidence in shown.values())
    return _merged([*schemas, from_text])


def _merged(schemas: Iterable[pa.Schema]) -> list[Column]:
    """Every column that any file has, by name, in a type that holds it in all of them."""
    fields: dict[str, pa.Field] = {}
    for schema in dict.fromkeys(schemas):
        for field in schema:
            known = fields.setdefault(field.name.lower(), field)
            try:
                both = [pa.schema([known]), pa.schema([field.with_name(known.name)])]
                fields[field.name.lower()] = pa.unify_schemas(both, promote_options="permissive").field(0)
            except (pa.ArrowTypeError, pa.ArrowInvalid):
                raise Refused(
                    f"Column {known.name} is {known.type} in one file and {field.type} in another. Give a column list."
                ) from None
    return [Column(field.name, type_of(field.type, field.name)) for field in fields.values()]


def _partition_type(texts: set[str | None]) -> Type:
    """Only a type that spells each value back as its folder does: month=01 stays text."""
    for type_, pattern in ((Type("BIGINT"), r"0|-?[1-9]\d*"), (Type("DATE"), r"\d{4}-\d\d-\d\d")):
        try:
            values = [constant(text, type_) for text in texts if text is not None and re.fullmatch(pattern, text)]
        except ValueError:
            continue
        if values and len(values) == len(texts - {None}):
            return type_
    return Type("VARCHAR")
