"""Iceberg's data files: Parquet with field ids, partitioned by the table's transforms."""

import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.io import pyarrow as iceberg_arrow
from pyiceberg.manifest import DataFile as IcebergFile
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import DayTransform
from pyiceberg.typedef import Record
from pyiceberg.types import BooleanType, DecimalType, StringType

from bulkfence.formats.binary.parquet_writer import write_parquet
from bulkfence.formats.shapes import with_required_parts
from bulkfence.ledger.work_documents import DataFile
from bulkfence.tables.arrow import is_compact
from bulkfence.tables.definition import Table
from bulkfence.targets.iceberg.bounds import SOUND_FILE_SUFFIX, doubtful_fields
from bulkfence.work.write.file_writers import Partition, noting_nan
from bulkfence.work.write.partitions import partition_text
from bulkfence.work.write.statistics import bounding_statistics


class _Statistics(msgspec.Struct):
    """What a manifest says of a file, each by field id."""

    spec_id: int
    column_sizes: dict[int, int]
    value_counts: dict[int, int]
    null_value_counts: dict[int, int]
    lower_bounds: dict[int, bytes]
    upper_bounds: dict[int, bytes]
    split_offsets: list[int]


@dataclass(frozen=True)
class IcebergWriter:
    table: Table
    schema: Schema
    spec: PartitionSpec
    properties: dict[str, str]
    suffix = SOUND_FILE_SUFFIX
    takes_compact = True

    @property
    def is_partitioned(self) -> bool:
        return bool(self.spec.fields)

    def partition_keys(self, rows: pa.Table) -> pa.Table:
        keys = {}
        for part in self.spec.fields:
            source = self.schema.find_field(part.source_id)
            values = rows[source.name].combine_chunks().cast(self._arrow.field(source.name).type)
            if isinstance(part.transform, DayTransform) and pa.types.is_timestamp(values.type):
                values = _start_of_second(values)
            keys[part.name] = part.transform.pyarrow_transform(source.field_type)(values)
        return pa.table(keys)

    def partition(self, keys: pa.Table, row: int) -> Partition:
        """Dates and times as the numbers that manifests hold."""
        values = {name: keys[name][row] for name in keys.column_names}
        return {
            name: str(value.value) if value.is_valid and pa.types.is_temporal(value.type) else partition_text(value)
            for name, value in values.items()
        }

    def write(self, path: str, tables: Iterable[pa.Table], room: int = 0) -> str:
        columns, with_nan = self.table.columns, set[str]()
        fields = [self._arrow.field(column.name) for column in columns]

        def with_ids(rows: pa.Table) -> pa.Table:
            for index, field in enumerate(fields):
                if pa.types.is_nested(field.type):
                    chunks = [with_required_parts(chunk, field.type) for chunk in rows.column(index).chunks]
                    rows = rows.set_column(index, field, pa.chunked_array(chunks, field.type))
            pairs = zip(fields, rows.schema.types, strict=True)
            return rows.cast(pa.schema(field.with_type(ours) if is_compact(ours) else field for field, ours in pairs))

        metadata = write_parquet(
            path, noting_nan(map(with_ids, tables), with_nan), columns, is_portable=True, room=room
        )
        return self._statistics(metadata, with_nan)

    def _statistics(self, metadata: pq.FileMetaData, with_nan: Collection[str]) -> str:
        """What the manifest is to say of a file. A column gets bounds only if they hold for all of its values."""
        plan = iceberg_arrow.compute_statistics_plan(self.schema, self.properties)
        ids = iceberg_arrow.parquet_path_to_id_mapping(self.schema)
        statistics = iceberg_arrow.data_file_statistics_from_parquet_metadata(metadata, plan, ids)
        for leaf in range(metadata.num_columns):
            path = metadata.schema.column(leaf).path
            if path in with_nan or not bounding_statistics(metadata, leaf):
                statistics.column_aggregates.pop(ids[path], None)
        for field_id, extremes in list(statistics.column_aggregates.items()):
            try:
                extremes.max_as_bytes()
            except UnicodeEncodeError:  # pyiceberg rounds a text that it cuts at U+D7FF up to a surrogate
                del statistics.column_aggregates[field_id]
        found = statistics.to_serialized_dict()
        return msgspec.json.encode(
            _Statistics(self.spec.spec_id, *(found[name] for name in _Statistics.__struct_fields__[1:]))
        ).decode()

    @functools.cached_property
    def _arrow(self) -> pa.Schema:
        return pa.schema(map(_small, iceberg_arrow.schema_to_pyarrow(self.schema)))


def _start_of_second(times: pa.Array) -> pa.Array:
    """pyiceberg's `day` rounds a fraction of a second toward 1970, which before then can make it the next day."""
    return pc.floor_temporal(times.cast(pa.timestamp("us")), unit="second").cast(times.type)


def _small(field: pa.Field) -> pa.Field:
    """pyiceberg asks for 64-bit offsets, which Parquet has no use for."""
    type_, is_a = field.type, pa.types
    if is_a.is_struct(type_):
        return field.with_type(pa.struct(map(_small, type_)))
    if is_a.is_map(type_):
        return field.with_type(pa.map_(_small(type_.key_field), _small(type_.item_field)))
    if is_a.is_nested(type_):
        return field.with_type(pa.list_(_small(type_.value_field)))
    return field.with_type({pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}.get(type_, type_))


def manifest_entry(metadata: TableMetadata, url: str, file: DataFile) -> IcebergFile:
    statistics = msgspec.structs.asdict(msgspec.json.decode(file.statistics, type=_Statistics))
    spec = metadata.specs()[statistics.pop("spec_id")]
    parts = spec.partition_type(metadata.schema()).fields
    entry = IcebergFile.from_args(
        content=DataFileContent.DATA,
        file_path=url,
        file_format=FileFormat.PARQUET,
        partition=Record(*(_partition_value(file.partition[part.name], part.field_type) for part in parts)),
        file_size_in_bytes=file.size,
        record_count=file.rows,
        **statistics,
    )
    entry.spec_id = spec.spec_id
    for field_id in doubtful_fields(entry, metadata.schema()):  # in a load that an earlier release began
        entry.lower_bounds.pop(field_id, None)
        entry.upper_bounds.pop(field_id, None)
    return entry


def _partition_value(text: str | None, type_: object) -> Any:
    if text is None or isinstance(type_, StringType):
        return text
    return (
        text == "true"
        if isinstance(type_, BooleanType)
        else Decimal(text)
        if isinstance(type_, DecimalType)
        else int(text)
    )
