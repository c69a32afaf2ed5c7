"""The columns of a table that was created without a column list."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

import pyarrow as pa
from msgspec.structs import replace

from bulkfence.engines.client import Pool
from bulkfence.errors import Refused
from bulkfence.formats.base import FoundColumns
from bulkfence.formats.names import column_names, loosely, usable_names
from bulkfence.ledger.home import Home
from bulkfence.load.feeds.folders import FolderFinder
from bulkfence.load.job.limit import RejectLimit
from bulkfence.sizes import ceil_div
from bulkfence.sql.inferred_types import Inferred, choose_types
from bulkfence.storage import FileInfo
from bulkfence.tables import ddl
from bulkfence.tables.arrow import arrow_schema, arrow_type, constant, type_of
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.evidence import Evidence
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.types import Type
from bulkfence.tables.widening import common_type
from bulkfence.targets import open_file_target
from bulkfence.work.read.blame import Failure
from bulkfence.work.read.find_columns import FindColumns
from bulkfence.work.read.stamps import is_standard_input
from bulkfence.work.read.try_columns import Trial, TryColumns
from bulkfence.work.write.partitions import partition_in, partition_type

_FILES_PER_REQUEST = 64


def discover(home: Home, pool: Callable[[], Pool], table: Table, parsed: ddl.ParsedCreate) -> Table:
    files = [stored.file for stored in open_file_target(home, table).snapshot().files()]
    if not files:
        raise Refused(
            f"There are no files at {table.location} to take the columns of {table.name} from. "
            "Check the LOCATION, or list the columns."
        )
    stored = columns_of(pool(), files, table.parse_options).columns
    folders = [partition_in(file.url.removeprefix(str(table.location))) for file in files]
    typed = {column.name.lower(): column for column in (*stored, *parsed.partition_columns)}
    partitions = [
        typed.get(name.lower()) or Column(name, partition_type({values.get(name) for values in folders}))
        for name in parsed.partitions or folders[0]
    ]
    names = {column.name.lower() for column in partitions}
    columns = (*(column for column in stored if column.name.lower() not in names), *partitions)
    return ddl.checked_table(replace(table, columns=columns), [column.name for column in partitions])


def columns_of(
    pool: Pool,
    files: list[FileInfo],
    parse_options: ParseOptions,
    *,
    goes_on: bool = False,
    folders: FolderFinder | None = None,
    limit: RejectLimit | None = None,
) -> Inferred:
    """The columns that take what the files hold and, given `folders`, what those such as `day=2026-01-31/` add.

    With `goes_on`, files that are at fault are left out, as long as any other is left. `limit` is a load's.
    """
    engines = pool.client([file.url for file in files], parse_options)

    def shares(among: list[FileInfo]) -> Iterator[list[FileInfo]]:
        size = min(ceil_div(len(among), engines.engine_count), _FILES_PER_REQUEST)
        return (among[at : at + size] for at in range(0, len(among), size))

    requests = (FindColumns(share, parse_options, goes_on) for share in shares(files))
    schemas, texts, shown = [], [], _Shown()
    failures, in_folders = [], dict[str, tuple[str, list[str | None]]]()
    for file, found in zip(files, itertools.chain.from_iterable(engines.call_all(requests)), strict=True):
        if isinstance(found, Failure):
            failures.append(found.error)
            continue
        if folders and not is_standard_input(file.url):
            for name, text in _folder_fields(folders.of(file).meant(parse_options.map), found, parse_options).items():
                in_folders.setdefault(loosely(name), (name, []))[1].append(text)
        if isinstance(found, dict):
            texts.append(file)
            shown.add(found)
        else:
            schemas.append(found)
    if len(failures) == len(files):
        raise failures[0]

    def try_out(columns: tuple[Column, ...]) -> Trial:
        whole = Trial()
        for trials in engines.call_all(TryColumns(share, parse_options, columns) for share in shares(texts)):
            for trial in trials:
                whole.add(trial)
        return whole

    from_text = choose_types(shown.by_name, try_out, limit) if shown.by_name else Inferred([], {})
    columns = _merged([*schemas, arrow_schema(from_text.columns)])
    columns = _with_folder_columns(columns, dict(in_folders.values()), file_count=len(files) - len(failures))
    return Inferred(columns, from_text.obstacles)


class _Shown:
    """The evidence of several files. They may spell a name differently, but two names of one file are two columns."""

    def __init__(self) -> None:
        self.by_name: dict[str, Evidence] = {}

    def add(self, found: Mapping[str, Evidence]) -> None:
        lowered, alike = {name.lower(): name for name in self.by_name}, Counter(map(loosely, found))
        loose = {loosely(name): name for name in reversed(self.by_name)}
        for name, evidence in found.items():
            known = lowered.get(name.lower()) or (loose.get(loosely(name)) if alike[loosely(name)] == 1 else None)
            self.by_name.setdefault(known or name, Evidence()).add(evidence)


def _folder_fields(
    folders: Mapping[str, str | None], found: FoundColumns, parse_options: ParseOptions
) -> dict[str, str | None]:
    """By the name of its column, each value in a file's path that the file has no field for."""
    if not folders:
        return {}
    own = set(map(loosely, found if isinstance(found, dict) else found.names))
    names = usable_names(column_names(folders, parse_options.map))
    texts = (None if text in parse_options.null else text for text in folders.values())
    return {name: text for name, text in zip(names, texts, strict=True) if loosely(name) not in own}


def _with_folder_columns(
    columns: list[Column], in_folders: Mapping[str, list[str | None]], *, file_count: int
) -> list[Column]:
    """A column that some files have themselves keeps its type, unless the folders of the others do not fit that.

    A folder that only some files lie in gets no column, since the others would be refused for lacking it.
    """
    places = {loosely(column.name): place for place, column in enumerate(columns)}
    for name, texts in in_folders.items():
        if (place := places.get(loosely(name))) is None:
            if len(texts) >= file_count:
                columns.append(Column(name, partition_type(set(texts))))
        elif not _all_fit(set(texts), columns[place].type):
            columns[place] = Column(columns[place].name, Type("VARCHAR"))
    return columns


def _all_fit(texts: Iterable[str | None], type_: Type) -> bool:
    try:
        for text in texts:
            constant(text, type_)
    except (ValueError, NotImplementedError):
        return False
    return True


def _merged(schemas: Iterable[pa.Schema]) -> list[Column]:
    """Every column that any file has, by name, in a type that holds it in all of them."""
    fields: dict[str, pa.Field] = {}
    for schema in dict.fromkeys(schemas):
        for field in schema:
            known = fields.setdefault(field.name.lower(), field)
            fields[field.name.lower()] = known.with_type(_holding_both(known, field))
    return [Column(field.name, type_of(field.type, field.name)) for field in fields.values()]


def _holding_both(known: pa.Field, field: pa.Field) -> pa.DataType:
    types = (known.type, field.type)
    if not any(pa.types.is_null(type_) or pa.types.is_nested(type_) for type_ in types) and known.type != field.type:
        # Arrow would promote a 64-bit integer to a float, which does not hold it.
        both_types = type_of(known.type, known.name), type_of(field.type, field.name)
        is_float_and_int = any(type_.is_float for type_ in both_types) and any(
            type_.kind in ("TINYINT", "SMALLINT", "INTEGER") for type_ in both_types
        )
        return pa.float64() if is_float_and_int else arrow_type(common_type(*both_types))
    try:
        both = [pa.schema([known]), pa.schema([field.with_name(known.name)])]
        return pa.unify_schemas(both, promote_options="permissive").field(0).type
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        raise Refused(
            f"Column {known.name} is {known.type} in one file and {field.type} in another. Give a column list."
        ) from None
