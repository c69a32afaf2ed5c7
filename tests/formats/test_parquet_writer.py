import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bulkfence.formats.binary.parquet_writer import write_parquet
from bulkfence.tables.definition import Column
from bulkfence.tables.types import Type


def test_only_numbers_that_do_not_compress_are_left_packed(tmp_path):
    count, path = 70_000, str(tmp_path / "rows.parquet")
    random = np.random.default_rng(0).integers(0, 2**40, count)
    rows = pa.table({"random": random, "periodic": np.resize(random[:512], count), "text": random.astype(str)})
    columns = [Column(name, Type("VARCHAR" if name == "text" else "BIGINT")) for name in rows.column_names]
    group = write_parquet(path, [rows], columns).row_group(0)
    assert [group.column(index).compression for index in range(3)] == ["UNCOMPRESSED", "ZSTD", "ZSTD"]
    assert pq.read_table(path).equals(rows)


def test_a_dictionary_keeps_the_entries_that_only_late_rows_use_and_no_unused_one(tmp_path):
    path, codes = tmp_path / "rows.parquet", [0] * 10_000 + [None, 1]
    for entries in (["early", "late"], ["early", "late", "erased"]):
        values = pa.DictionaryArray.from_arrays(pa.array(codes, pa.int32()), entries)
        write_parquet(str(path), [pa.table({"a": values})], [Column("a", Type("VARCHAR"))], "none")
        assert pq.read_table(path)["a"].to_pylist() == values.to_pylist()
        assert b"erased" not in path.read_bytes()
