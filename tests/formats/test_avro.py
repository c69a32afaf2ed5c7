"""The kernels for flat Avro records, against fastavro and Apache's own library."""

import io
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import avro.datafile
import avro.io
import fastavro
import pyarrow as pa
import pytest

import bulkfence
from bulkfence.formats.binary.avro_decoder import Decoder
from bulkfence.formats.binary.avro_flat import Block
from bulkfence.formats.binary.avro_nodes import tree_of


def whole(draw, bits):
    return draw.choice(
        [draw.getrandbits(draw.randint(1, bits - 1)), (1 << draw.randrange(bits)) - 1]
    ) ^ -draw.randrange(2)


def logical(base, name, **more):
    return {"type": base, "logicalType": name, **more}


# By column: its type, Avro's, and how to draw a value.
FIELDS = {
    "flag": ("BOOLEAN", "boolean", lambda draw: draw.random() < 0.5),
    "small": ("INT", "int", lambda draw: whole(draw, 32)),
    "large": ("BIGINT", "long", lambda draw: whole(draw, 64)),
    "single": ("REAL", "float", lambda draw: whole(draw, 20) / 64),
    "ratio": ("DOUBLE", "double", lambda draw: draw.gauss(0, 1e9)),
    "note": ("VARCHAR", "string", lambda draw: "é東a" * draw.choice([0, 1, 11, 3000])),
    "raw": ("VARBINARY", "bytes", lambda draw: draw.randbytes(draw.randrange(70))),
    "three": ("VARBINARY", {"type": "fixed", "name": "three", "size": 3}, lambda draw: draw.randbytes(3)),
    "suit": ("VARCHAR", {"type": "enum", "name": "suit", "symbols": ["x", "y", "z"]}, lambda draw: draw.choice("xyz")),
    "day": ("DATE", logical("int", "date"), lambda draw: date.min + timedelta(draw.randrange(3_652_059))),
    "at": (
        "TIMESTAMPTZ",
        logical("long", "timestamp-millis"),
        lambda draw: datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=whole(draw, 44)),
    ),
    "wide": (
        "DECIMAL(38,2)",
        logical("bytes", "decimal", precision=38, scale=2),
        lambda draw: Decimal(f"{whole(draw, 126)}e-2"),
    ),
    "padded": (
        "DECIMAL(9,2)",
        {**logical("fixed", "decimal", precision=9, scale=2), "name": "padded", "size": 20},
        lambda draw: Decimal(f"{whole(draw, 29)}e-2"),
    ),
}
BODY = ", ".join(f'"{name}" {type_}' for name, (type_, _, _) in FIELDS.items())


def drawn(draw, count):
    """A schema whose fields are plain, or have null first or last, and records of it."""
    types = {name: draw.choice([own, ["null", own], [own, "null"]]) for name, (_, own, _) in FIELDS.items()}
    schema = {"type": "record", "name": "r", "fields": [{"name": name, "type": type_} for name, type_ in types.items()]}

    def value(name):
        return None if isinstance(types[name], list) and draw.random() < 0.2 else FIELDS[name][2](draw)

    return schema, [{name: value(name) for name in FIELDS} for _ in range(count)]


def saved(schema, records, **options):
    file = io.BytesIO()
    fastavro.writer(file, schema, records, **options)
    return file.getvalue()


def files_written(report):
    """There is one for each split."""
    return [io.BytesIO(path.read_bytes()) for path in sorted(Path(report.location).glob("*.avro"))]


@pytest.mark.parametrize("repeat", range(3))
def test_we_read_what_fastavro_wrote_however_it_is_split(db, write, repeat, draw):
    schema, records = drawn(draw, 1500)
    assert tree_of(schema)
    path = write("in.avro", saved(schema, records, codec="deflate"))
    db.sql(f"CREATE EXTERNAL TABLE t ({BODY}) STORED AS avro LOCATION '{path}'")
    for split_size in (None, 9000):
        assert db.scan("t", split_size=split_size).to_arrow().to_pylist() == records
    assert db.sql("SELECT count(*) AS n FROM t").to_pylist() == [{"n": 1500}]


@pytest.mark.parametrize("codec", ["none", "deflate"])
def test_apache_avro_reads_what_we_wrote(db, codec, draw):
    records = [{**record, "large": record["large"] or 0} for record in drawn(draw, 5000)[1]]
    body = BODY.replace("BIGINT", "BIGINT NOT NULL")
    db.sql(f"CREATE EXTERNAL TABLE t ({body}) STORED AS avro TBLPROPERTIES ('compression' = '{codec}')")
    report = db.insert("t", pa.Table.from_pylist(records, db.scan("t").schema))
    readers = (avro.datafile.DataFileReader(file, avro.io.DatumReader()) for file in files_written(report))
    assert [record for reader in readers for record in reader] == records


def test_spoiled_blocks_fail_or_give_other_values_and_never_read_out_of_bounds(effort, draw):
    schema, records = drawn(draw, 20)
    reader, failures = Decoder(tree_of(schema)), 0
    whole_block = next(fastavro.block_reader(io.BytesIO(saved(schema, records, sync_interval=1 << 30))))
    for _ in range(2000 * effort):
        data = bytearray(whole_block.bytes_.getvalue())
        at = draw.randrange(200)
        data[at : at + draw.randrange(12)] = draw.choice([draw.randbytes(3), b"\xff" * 11, b""])
        try:
            batches = list(reader.batches([Block(io.BytesIO(data), 20)], range(len(FIELDS)), 1 << 20))
            assert sum(len(batch.rows) for batch in batches) == 20
        except (ValueError, pa.ArrowIndexError):
            failures += 1
    assert failures > 1000 * effort


def test_values_that_break_their_own_type_are_rejects_and_a_short_block_fails_the_load(db, write):
    def schema(text, number):
        return {"type": "record", "name": "r", "fields": [{"name": "s", "type": text}, {"name": "n", "type": number}]}

    records = [{"s": b"fine", "n": b"\x01"}, {"s": b"\xff", "n": b"\x01"}, {"s": b"large", "n": b"\x7f\xff"}]
    untyped = next(fastavro.block_reader(io.BytesIO(saved(schema("bytes", "bytes"), records))))

    def announcing(count):
        file = io.BytesIO()
        writer = fastavro.write.Writer(file, schema("string", logical("bytes", "decimal", precision=3)))
        writer.write_block(Block(untyped.bytes_, count))
        return write(f"{count}.avro", file.getvalue())

    db.sql("CREATE TABLE t (s VARCHAR, n DECIMAL(3,0))")
    for count in (0, 2, 4):
        with pytest.raises(bulkfence.AccessFailed, match="does not hold the records"):
            db.load(announcing(count), into="t")
    report = db.load(announcing(3), into="t", max_rejects="unlimited")
    assert sorted(cause.error_name for cause in report.causes) == ["BAD_ENCODING", "NUMERIC_OVERFLOW"]
    assert db.scan("t").to_arrow().to_pylist() == [{"s": "fine", "n": 1}]


@pytest.mark.parametrize("type_", ["VARCHAR", "DOUBLE", "DECIMAL(30,2)", "TIMESTAMP", "DATE", "BIGINT", "ARRAY<INT>"])
def test_a_nested_field_beside_them_changes_nothing_about_the_others(db, write, type_, draw):
    schema, records = drawn(draw, 60)
    nested = {**schema, "fields": [*schema["fields"], {"name": "list", "type": {"type": "array", "items": "int"}}]}
    paths = (
        write("flat.avro", saved(schema, records)),
        write("nested.avro", saved(nested, [{**record, "list": []} for record in records])),
    )
    for name in FIELDS:
        found = []
        for path in paths:
            db.sql(
                f"""DROP TABLE IF EXISTS t; CREATE EXTERNAL TABLE t ("{name}" {type_}) STORED AS avro LOCATION '{path}'"""
            )
            scan = db.scan("t", on_error="reject")
            found.append((scan.to_arrow().to_pylist(), scan.rejects.select(["SourceSeq", "ErrorName"]).to_pylist()))
        assert found[0] == found[1], name


def test_long_rows_make_short_blocks(db):
    db.sql("CREATE EXTERNAL TABLE t (note VARCHAR) STORED AS avro")
    files = files_written(db.insert("t", pa.table({"note": ["x" * 20_000] * 1000})))
    assert max(block.num_records for file in files for block in fastavro.block_reader(file)) < 100


@pytest.mark.parametrize(
    "more", [[], [{"name": "list", "type": {"type": "array", "items": "int"}}]], ids=["flat", "nested"]
)
def test_nanoseconds_are_timestamps(db, tmp_path, more):
    kinds = {"at": "timestamp-nanos", "wall": "local-timestamp-nanos"}
    fields = [{"name": name, "type": logical("long", kind)} for name, kind in kinds.items()]
    with (tmp_path / "a.avro").open("wb") as file:
        records = [{"at": nanos, "wall": nanos, "list": []} for nanos in (-1000, 10**18 + 1700)]
        fastavro.writer(file, {"type": "record", "name": "r", "fields": fields + more}, records)
    times = [datetime(1969, 12, 31, 23, 59, 59, 999999), datetime(2001, 9, 9, 1, 46, 40, 2)]
    expected = [{"at": time.replace(tzinfo=UTC), "wall": time} for time in times]
    for table, rounds in (("exact", False), ("rounded", True)):
        db.sql(f"CREATE TABLE {table} (at TIMESTAMPTZ, wall TIMESTAMP)")
        db.load(tmp_path / "a.avro", into=table, round=rounds, timezone="Asia/Tokyo")
        assert db.scan(table).to_arrow().to_pylist() == expected[: 1 + rounds]


def test_the_schema_of_a_later_file_reads_an_earlier_one(db):
    db.sql("CREATE EXTERNAL TABLE t (id INT NOT NULL) STORED AS avro")
    (early,) = Path(db.insert("t", pa.table({"id": [1]})).location).glob("*.avro")
    db.sql("ALTER TABLE t ADD COLUMN note VARCHAR")
    db.insert("t", pa.table({"id": [2], "note": ["x"]}))
    (late,) = set(early.parent.glob("*.avro")) - {early}
    schema = fastavro.reader(io.BytesIO(late.read_bytes())).writer_schema
    assert list(fastavro.reader(io.BytesIO(early.read_bytes()), schema)) == [{"id": 1, "note": None}]
