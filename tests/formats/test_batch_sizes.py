"""A batch is sized by what its rows take once decoded, however little they take in the file."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

import bulkfence
from bulkfence.formats.base import format_of
from bulkfence.formats.batch import ReadSpec
from bulkfence.formats.binary.decoded_size import row_sizes
from bulkfence.formats.io.stored_bytes import StoredContent
from bulkfence.formats.source import Piece
from bulkfence.storage import Storage
from bulkfence.tables.arrow import arrow_schema, type_of
from bulkfence.tables.definition import Column
from bulkfence.tables.parse_options import ParseOptions

BATCH_BYTES, LONG, ROWS = 256 << 10, "x" * 5_000, 3_000


def in_lists(values):
    return pa.ListArray.from_arrays(np.arange(len(values) + 1, dtype=np.int32), values)


def in_structs(values):
    return pa.StructArray.from_arrays([pa.array(range(len(values))), values], ["n", "text"])


def in_maps(values):
    offsets = np.arange(len(values) + 1, dtype=np.int32)
    return pa.MapArray.from_arrays(offsets, pa.repeat("k", len(values)), values)


SHAPES = {"flat": lambda values: values, "list": in_lists, "struct": in_structs, "map": in_maps}
TEXTS = {
    "all long": [LONG] * ROWS,
    "long after nulls": [None] * 10 * ROWS + [LONG] * ROWS,
    "long after varied": [f"text {number}" for number in range(10 * ROWS)] + [LONG] * ROWS,
}


def write_deltas(rows, path):
    pq.write_table(rows, path)
    leaves = [leaf.path for leaf in pq.read_metadata(path).schema if leaf.physical_type == "BYTE_ARRAY"]
    pq.write_table(rows, path, use_dictionary=False, column_encoding=dict.fromkeys(leaves, "DELTA_BYTE_ARRAY"))


def write_stream(rows, path):
    with pa.ipc.new_stream(str(path), rows.schema) as writer:
        writer.write_table(rows)


WRITERS = {
    "parquet dictionary": pq.write_table,
    "parquet deltas": write_deltas,
    "orc dictionary": lambda rows, path: orc.write_table(
        rows, path, dictionary_key_size_threshold=1, compression="zstd"
    ),
}


def around(values):
    """With a column on either side, which must stay in step with it."""
    numbers = np.arange(len(values))
    return pa.table({"id": numbers, "v": values, "code": pa.array(numbers % 3).cast(pa.string())})


def assert_read_in_small_batches(url, format_, expected, compact=False):
    """Reads the columns in another order than the file has."""
    storage, parse_options = Storage(), ParseOptions()
    columns = tuple(Column(field.name, type_of(field.type, field.name)) for field in expected.schema)[::-1]
    file, schema = storage.at(str(url)).stat(str(url)), arrow_schema(columns)
    content, read_spec = StoredContent(storage, file), ReadSpec(columns, parse_options, compact, BATCH_BYTES)
    source = format_of(format_).detect_layout(content, file, columns, parse_options)
    batches = [
        batch.rows.cast(schema) for batch in format_of(format_).reader(content, source, Piece(0), read_spec).batches()
    ]
    assert max(batch.nbytes for batch in batches) < 8 * BATCH_BYTES
    assert len(batches) < 8 * expected.nbytes / BATCH_BYTES
    assert pa.concat_tables(batches).equals(expected.select(schema.names).cast(schema))


@pytest.mark.parametrize("texts", TEXTS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("writer", WRITERS)
def test_text_that_a_file_stores_once(tmp_path, writer, shape, texts):
    rows = around(SHAPES[shape](pa.array(TEXTS[texts])))
    WRITERS[writer](rows, tmp_path / "rows")
    for compact in (False, True):
        assert_read_in_small_batches(tmp_path / "rows", writer.split()[0], rows, compact)


@pytest.mark.parametrize("writer", WRITERS)
def test_such_text_as_the_only_column(tmp_path, writer):
    rows = pa.table({"v": TEXTS["long after varied"]})
    WRITERS[writer](rows, tmp_path / "rows")
    assert_read_in_small_batches(tmp_path / "rows", writer.split()[0], rows)


@pytest.mark.parametrize("first", [None, "short"])
@pytest.mark.parametrize("repeated", [LONG, "short"], ids=["long", "short"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_large_row_group_whose_dictionary_overflows(tmp_path, shape, repeated, first):
    varied = pa.array(np.arange(300_000) + 10**9).cast(pa.string())
    rows = around(SHAPES[shape](pa.concat_arrays([pa.array([first] * 100 + [repeated] * ROWS), varied])))
    pq.write_table(rows, tmp_path / "rows")
    assert_read_in_small_batches(tmp_path / "rows", "parquet", rows)


@pytest.mark.parametrize(
    "type_",
    [pa.binary(), pa.binary(len(LONG)), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())],
    ids=str,
)
def test_other_types_in_a_parquet_dictionary(tmp_path, type_):
    texts = pa.array([LONG] * ROWS)
    pq.write_table(around(texts.cast(type_)), tmp_path / "rows")
    is_bytes = type_ in (pa.binary(), pa.binary(len(LONG)))
    assert_read_in_small_batches(tmp_path / "rows", "parquet", around(texts.cast(pa.binary()) if is_bytes else texts))


@pytest.mark.parametrize("writer", ["parquet dictionary", "orc dictionary"])
def test_long_lists_of_one_number(tmp_path, writer):
    rows = around(pa.ListArray.from_arrays(np.arange(ROWS + 1, dtype=np.int32) * 1000, np.zeros(ROWS * 1000, np.int64)))
    WRITERS[writer](rows, tmp_path / "rows")
    assert_read_in_small_batches(tmp_path / "rows", writer.split()[0], rows)


def test_old_timestamps_beside_text_that_is_read_in_steps(tmp_path):
    rows = around(pa.array(TEXTS["long after varied"]))
    rows = rows.add_column(0, "seen", rows["id"].cast(pa.timestamp("us")))
    pq.write_table(rows, tmp_path / "rows", use_deprecated_int96_timestamps=True)
    assert_read_in_small_batches(tmp_path / "rows", "parquet", rows)


def test_a_row_group_on_s3_takes_one_request_however_its_columns_are_read(bucket, tmp_path, monkeypatch):
    texts, url = pa.array(TEXTS["long after varied"]), f"{bucket}/rows"
    rows = pa.table(
        {f"{name}{copy}": values for copy in range(3) for name, values in (("n", range(len(texts))), ("t", texts))}
    )
    pq.write_table(rows, tmp_path / "rows")
    store, starts = Storage().at(url), []
    store.write(url, (tmp_path / "rows").read_bytes())
    begin_read = store.begin_read
    monkeypatch.setattr(
        store, "begin_read", lambda file, start, end: starts.append(start) or begin_read(file, start, end)
    )
    assert_read_in_small_batches(url, "parquet", rows)
    assert len(starts) == 2  # and one for the footer


def shared(text, rows):
    """Arrays in which every row has the one text, by the name of their encoding."""
    one, zeros = pa.array([text]), np.zeros(rows, np.int32)
    views = one.cast(pa.string_view())
    repeated = pa.py_buffer(views.buffers()[1].to_pybytes()[:16] * rows)
    return {
        "dictionary": pa.DictionaryArray.from_arrays(zeros, one),
        "run": pa.RunEndEncodedArray.from_arrays([rows], one),
        "view": pa.Array.from_buffers(views.type, rows, [None, repeated, *views.buffers()[2:]]),
    }


@pytest.mark.parametrize("encoding", ["dictionary", "run", "view"])
@pytest.mark.parametrize("shape", SHAPES)
def test_text_that_arrow_stores_once(tmp_path, shape, encoding):
    write_stream(around(SHAPES[shape](shared(LONG, ROWS)[encoding])), tmp_path / "rows")
    assert_read_in_small_batches(tmp_path / "rows", "arrow", around(SHAPES[shape](pa.array([LONG] * ROWS))))


@pytest.mark.parametrize("encoding", ["run", "view"])
@pytest.mark.parametrize(("shape", "type_"), [("flat", "VARCHAR(3)"), ("list", "ARRAY<VARCHAR(3)>")])
def test_a_reject_among_such_text(db, shape, type_, encoding):
    db.sql(f"CREATE TABLE t (id BIGINT, v {type_}, code VARCHAR)")
    with pytest.raises(bulkfence.DataMismatch, match=r"record 1, column v: STRING_TOO_LONG.*longer than a view"):
        db.insert("t", around(SHAPES[shape](shared("longer than a view", 2)[encoding])))


WORDS = ["a", None, "longer than a view.", "bb", "bb"]
LISTS = [["a", "bb"], None, ["ccc", None], ["", "dddd"], ["e", "f"]]


@pytest.mark.parametrize(
    ("values", "sizes"),
    [
        *((pa.array(WORDS, type_), [1, 0, 19, 2, 2]) for type_ in (pa.large_string(), pa.string_view())),
        (pa.array(WORDS).dictionary_encode(), [1, 0, 19, 2, 2]),
        (pc.run_end_encode(pa.array(WORDS)), [1, 0, 19, 2, 2]),
        (in_structs(pa.array(WORDS)), [9, 8, 27, 10, 10]),
        (in_maps(pa.array(WORDS)), [2, 1, 20, 3, 3]),
        *(
            (pa.array(LISTS, type_), [3, 0, 3, 4, 2])
            for type_ in (pa.list_(pa.string()), pa.list_(pa.string(), 2), pa.list_view(pa.string()))
        ),
    ],
)
def test_the_sizes_of_rows_in_any_slice(values, sizes):
    for first in range(len(sizes) + 1):
        assert row_sizes(values.slice(first, 2)).tolist() == sizes[first : first + 2]


@pytest.mark.cluster
def test_rows_that_would_not_fit_an_engine_if_decoded_at_once(connect, tmp_path):
    rows = around(shared("x" * 100_000, 22_000)["dictionary"])
    pq.write_table(rows, tmp_path / "rows.parquet", store_schema=False)
    with connect(tmp_path / "home", retries=0) as db:
        db.sql("CREATE TABLE t (id BIGINT, v VARCHAR, code VARCHAR)")
        assert db.load(tmp_path / "rows.parquet", into="t").affected == len(rows)
        assert db.scan("t", ["id"], where="strlen(v) = 100000").to_arrow()["id"].equals(rows["id"])
        assert db.insert("t", around(shared("x" * 100_000, len(rows))["run"])).affected == len(rows)


def test_one_long_text_among_many_short_ones(db, tmp_path):
    rows = pa.table({"id": range(100_001), "log": ["created"] * 100_000 + ["x" * 60_000]})
    pq.write_table(rows, tmp_path / "rows.parquet")
    db.sql("CREATE TABLE t (id BIGINT, log VARCHAR)")
    db.load(tmp_path / "rows.parquet", into="t")
    assert db.scan("t").to_arrow().sort_by("id").equals(rows)
