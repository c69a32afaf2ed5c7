"""Chooses how each column of a Parquet file is encoded and compressed, from the file's first rows."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs
import pyarrow.parquet as pq

from bulkfence.tables.definition import Column

SAMPLE_ROWS = 2048
_TRIAL_ROWS, _ROWS_WORTH_A_TRIAL = 4096, 1 << 16
_WORTH_IT = 0.96
"""The most that a slower way may take, as a share of the bytes that the faster one takes."""
_PACKED, _LENGTHS_APART = "DELTA_BINARY_PACKED", "DELTA_LENGTH_BYTE_ARRAY"
_LOCAL = pyarrow.fs.LocalFileSystem()


@dataclass(frozen=True)
class Encodings:
    schema: pa.Schema
    codec: str
    is_portable: bool
    dictionaries: list[str]
    by_column: dict[str, str]
    """A column that has neither one of these nor a dictionary is plain."""
    uncompressed: frozenset[str]

    def writer(self, sink: str | pa.NativeFile) -> pq.ParquetWriter:
        compressed = [name for name in self.schema.names if name not in self.uncompressed]
        return pq.ParquetWriter(
            sink,
            self.schema,
            _LOCAL if isinstance(sink, str) else None,
            compression=dict.fromkeys(compressed, self.codec) if self.uncompressed else self.codec,
            compression_level=None
            if self.codec != "zstd"
            else dict.fromkeys(compressed, 1)
            if self.uncompressed
            else 1,
            use_dictionary=self.dictionaries,
            column_encoding=self.by_column or None,
            data_page_version="1.0" if self.is_portable else "2.0",
            store_decimal_as_integer=True,
            store_schema=False,  # readers would otherwise get our dictionaries and 64-bit decimals back
            write_batch_size=8192,
            max_rows_per_page=1 << 17,
        )


def encodings_for(
    first: pa.Table, columns: Sequence[Column], codec: str, *, is_all: bool, is_portable: bool
) -> Encodings:
    """`first` is the first row group, and `is_all` says that no other follows."""
    # The writer takes a name with a dot for a path into a nested column.
    named = [not column.type.is_nested and "." not in column.name for column in columns]
    # A small file's numbers and codes are only packed: to sample and compress them would take longer than all the rest.
    is_small = is_all and len(first) <= SAMPLE_ROWS and all(named)
    dictionaries, by_column, uncompressed = [], {}, set()
    for column, values in itertools.compress(zip(columns, first.columns, strict=True), named):
        name, type_ = column.name, column.type
        is_integer = not (type_.holds_bytes or type_.is_float or type_.kind == "BOOLEAN" or type_.precision > 18)
        packs = is_integer and not is_portable
        is_coded = pa.types.is_dictionary(values.type)
        if is_small and (packs or (is_coded and values.chunk(0).dictionary.nbytes <= len(first))):
            uncompressed.add(name)
        if is_coded or (
            name not in uncompressed and type_.kind != "BOOLEAN" and _repeats(values.slice(0, SAMPLE_ROWS))
        ):
            dictionaries.append(name)
        elif packs or (type_.holds_bytes and not is_portable):
            by_column[name] = _PACKED if packs else _LENGTHS_APART
    schema = pa.schema(
        field.with_nullable(column.nullable) for field, column in zip(first.schema, columns, strict=True)
    )
    chosen = Encodings(schema, codec, is_portable, dictionaries, by_column, frozenset(uncompressed))
    if len(first) < _ROWS_WORTH_A_TRIAL or not (by_column and all(named)):
        return chosen
    return _without_what_does_not_pay(chosen, pa.Table.from_arrays(first.slice(0, _TRIAL_ROWS).columns, schema=schema))


def _without_what_does_not_pay(chosen: Encodings, sample: pa.Table) -> Encodings:
    """Packed numbers are often too random to compress, and lengths apart cost the writer an allocation for each value."""
    sample = sample.select(list(chosen.by_column))
    slower = _sizes(chosen, sample)
    packed = [name for name, encoding in chosen.by_column.items() if encoding == _PACKED]
    faster = _sizes(replace(chosen, by_column=dict.fromkeys(packed, _PACKED), uncompressed=frozenset(packed)), sample)
    in_vain = {name for name in chosen.by_column if slower[name] > _WORTH_IT * faster[name]}
    by_column = {name: encoding for name, encoding in chosen.by_column.items() if name in packed or name not in in_vain}
    return replace(chosen, by_column=by_column, uncompressed=frozenset(in_vain.intersection(packed)))


def _sizes(encodings: Encodings, sample: pa.Table) -> dict[str, int]:
    """The bytes that each of the sample's columns takes."""
    with replace(encodings, schema=sample.schema).writer(pa.MockOutputStream()) as trial:
        trial.write_table(sample)
    group = trial.writer.metadata.row_group(0)
    return {name: group.column(index).total_compressed_size for index, name in enumerate(sample.column_names)}


def _repeats(values: pa.ChunkedArray) -> bool:
    """Whether there are few enough distinct values for a dictionary to pay."""
    if pa.types.is_decimal64(values.type):
        values = pa.chunked_array([chunk.view(pa.int64()) for chunk in values.chunks], pa.int64())
    most = len(values) // 16
    # Most columns that do not repeat show it in their first few values.
    return all(len(pc.unique(part)) <= most for part in (values.slice(0, most + most // 2), values))
