"""Nested values of random types in JSON and Avro. The values that they were written from are the oracle."""

import base64
import csv
import io
import json
import uuid
from datetime import date, time, timedelta
from decimal import Decimal

import fastavro
import pytest

from bulkfence.formats.binary.avro_decoder import Decoder
from bulkfence.formats.binary.avro_flat import Block
from bulkfence.formats.binary.avro_nodes import tree_of
from bulkfence.formats.convert import json_tape
from support.reading import read


def text(draw):
    return "".join(draw.choices('ab :,"\\/{]\n\x01é東😀', k=draw.choice([0, 1, 3, 9, 70])))


# By type: Avro's, and how to draw a value.
LEAVES = {
    "BOOLEAN": ("boolean", lambda draw: draw.random() < 0.5),
    "BIGINT": ("long", lambda draw: draw.getrandbits(draw.randint(1, 63)) ^ -draw.randrange(2)),
    "DOUBLE": ("double", lambda draw: draw.gauss(0, 10.0 ** draw.randint(-30, 30))),
    "VARCHAR": ("string", text),
    "VARBINARY": ("bytes", lambda draw: draw.randbytes(draw.randrange(5))),
    "DATE": ({"type": "int", "logicalType": "date"}, lambda draw: date.min + timedelta(draw.randrange(3_652_059))),
    "DECIMAL(30,2)": (
        {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2},
        lambda draw: Decimal(f"{draw.getrandbits(draw.randint(1, 99))}e-2"),
    ),
}


def drawn_type(draw, depth=0):
    """A leaf's name, or a kind with its children by name."""
    kind = draw.choice(["STRUCT", "ARRAY", "MAP"] * (depth < 4) + [None] * 2 * depth)
    if kind is None:
        return draw.choice(list(LEAVES))
    names = draw.sample(["id", "_id", "a", "b", "first_name"], draw.randint(1, 4)) if kind == "STRUCT" else [""]
    return kind, {name: drawn_type(draw, depth + 1) for name in names}


def sql(type_):
    if isinstance(type_, str):
        return type_
    kind, children = type_
    return f"{kind}<{'VARCHAR, ' * (kind == 'MAP')}{', '.join(f'{n} {sql(c)}' for n, c in children.items())}>"


def drawn_value(draw, type_):
    if draw.random() < 0.15:
        return None
    if isinstance(type_, str):
        return LEAVES[type_][1](draw)
    kind, children = type_
    if kind == "STRUCT":
        return {name: drawn_value(draw, child) for name, child in children.items()}
    items = [drawn_value(draw, children[""]) for _ in range(draw.randrange(4))]
    return items if kind == "ARRAY" else {text(draw): item for item in items}


def spelled(draw, value, type_):
    """As JSON, in any of the ways that mean the same."""
    if value is None or type_ in ("BOOLEAN", "BIGINT", "DOUBLE", "VARCHAR"):
        return json.dumps(value, ensure_ascii=draw.random() < 0.5)
    if type_ in ("VARBINARY", "DATE"):
        return f'"{value if type_ == "DATE" else base64.b64encode(value).decode()}"'
    if isinstance(value, Decimal):
        return str(value)
    (kind, children), comma = type_, draw.choice([",", " ,\t"])
    if kind == "ARRAY":
        return f"[{comma.join(spelled(draw, item, children['']) for item in value)}]"
    pairs = [
        (spelled(draw, key, "VARCHAR"), spelled(draw, item, children[key if kind == "STRUCT" else ""]))
        for key, item in value.items()
    ]
    if kind == "STRUCT":
        pairs = [(draw.choice([key, key.upper()]), item) for key, item in draw.sample(pairs, len(pairs))]
        pairs += [('"other"', '[{"a": {}}]')] * (draw.random() < 0.2)
    elif draw.random() < 0.3:
        forms = "[%s, %s]", '{"key": %s, "value": %s}'
        return f"[{comma.join(draw.choice(forms) % pair for pair in pairs)}]"
    return f"{{ {comma.join(f'{key} : {item}' for key, item in pairs)}}}"


def avro_type(draw, type_):
    if isinstance(type_, str):
        own = LEAVES[type_][0]
    elif type_[0] == "STRUCT":
        own = avro_record(draw, {name: avro_type(draw, child) for name, child in type_[1].items()})
    else:
        own = {"type": type_[0].lower(), "items" if type_[0] == "ARRAY" else "values": avro_type(draw, type_[1][""])}
    return draw.choice([["null", own], [own, "null"]])


def avro_record(draw, types):
    fields = [{"name": name, "type": type_} for name, type_ in types.items()]
    return {"type": "record", "name": f"r{draw.getrandbits(60)}", "fields": fields}


def avro_file(schema, records, **options):
    file = io.BytesIO()
    fastavro.writer(file, schema, records, **options)
    return file.getvalue()


def csv_file(texts):
    file = io.StringIO()
    csv.writer(file).writerows([("n", "v"), *enumerate(texts)])
    return file.getvalue()


def values_of(result):
    return result.table["v"].to_pylist(maps_as_pydicts="strict")


@pytest.mark.parametrize("format_", ["jsonl", "json", "csv", "avro"])
def test_values_of_any_type_come_back(write, draw, effort, monkeypatch, format_):
    for _ in range(25 * effort):
        monkeypatch.setattr(json_tape, "_USUAL_ROOM", draw.choice([3, 63, 4095]))
        type_ = drawn_type(draw)
        values = [drawn_value(draw, type_) for _ in range(20)]
        texts = [spelled(draw, value, type_) for value in values]
        lines = [f'{{"n": 1, "v": {each}}}' for each in texts]
        schema = avro_record(draw, {"n": "int", "v": avro_type(draw, type_)})
        content = {
            "jsonl": "\n".join(lines),
            "json": f"[{', '.join(lines)}]",
            "csv": csv_file(texts),
            "avro": avro_file(schema, [{"n": 1, "v": value} for value in values], sync_interval=500),
        }[format_]
        result = read(
            write(f"in.{format_}", content), f"n INT, v {sql(type_)}", batch_bytes=draw.choice([900, 1 << 20])
        )
        assert (values_of(result), result.faults) == (values, [])


def test_spoiled_json_is_a_reject_unless_python_reads_it_and_then_has_the_same_values(write, draw, effort):
    def refuse(_):
        raise ValueError

    def without_repeats(pairs):
        return dict(pairs) if len(dict(pairs)) == len(pairs) else refuse(pairs)

    def parsed(written):
        found = json.loads(written, object_pairs_hook=without_repeats, parse_constant=refuse)
        json.dumps(found, ensure_ascii=False).encode()  # half of a surrogate pair is a ValueError
        return found

    texts = []
    for _ in range(3000 * effort):
        type_ = drawn_type(draw)
        whole = f"[[{spelled(draw, drawn_value(draw, type_), type_)}]]"
        at = draw.randrange(2, len(whole))
        put = draw.choice(["", '"', "\\", "{", "]", ",", ":", " ", "0", "NaN", '"a":1,"a":1,', r"\ud83d"])
        texts.append(whole[:at] + put + whole[at + draw.randrange(3) :])
    result = read(write("in.csv", csv_file(texts)), "n INT, v ARRAY<VARCHAR>", delimiter=",")
    landed = dict(result.rows)
    for number, written in enumerate(texts):
        try:
            expected = parsed(written)[0]
        except ValueError:
            assert number not in landed, written
        else:
            assert parsed(landed[number][0]) == expected
    assert {name for _, name in result.faults} == {"BAD_CHARACTER"}
    assert len(texts) / 10 < len(landed) < len(texts) * 0.9


@pytest.mark.parametrize(
    ("type_", "written", "expected"),
    [
        ("ARRAY<VARCHAR>", r'[{ "a b" : [1.50, "\u00e9\/\u000A\u001F"] }]', [r'{"a b":[1.50,"é/\n\u001f"]}']),
        ("ARRAY<VARCHAR>", "[1E2, true, -0]", ["1E2", "true", "-0"]),
        ("ARRAY<INT>", '["7", "NA", ""]', [7, None, None]),
        ("ARRAY<INT>", "[1, [2]]", "BAD_CHARACTER"),
        ("ARRAY<TINYINT>", "[300, 1.5]", "NUMERIC_OVERFLOW"),
        ("ARRAY<VARCHAR(2)>", '["東京", "abc"]', "STRING_TOO_LONG"),
        ("ARRAY<VARBINARY>", '["NA"]', "BAD_CHARACTER"),
        ("ARRAY<VARBINARY>", "[1e10]", "BAD_CHARACTER"),
        ("STRUCT<a INT>", '{"A": 1, "a": 2}', {"a": 2}),
        ("STRUCT<ab INT>", '{"a_b": 1, "a b": 2}', "BAD_CHARACTER"),
        ("STRUCT<a INT>", '{"a": 1.5, "b": {"c": 1, "c": 1}}', "BAD_CHARACTER"),
        ("MAP<INT, INT>", '{"1": 1, "01": 2}', "BAD_CHARACTER"),
        ("MAP<INT, INT>", '[{"value": 1}]', "BAD_CHARACTER"),
        ("MAP<INT, INT>", "[[1, 2, 3]]", "BAD_CHARACTER"),
    ],
)
def test_one_value_of_json(write, type_, written, expected):
    result = read(write("in.jsonl", f'{{"v": {written}}}'), f"v {type_}")
    assert [*values_of(result), *(name for _, name in result.faults)] == [expected]


def test_json_in_a_field_may_be_of_any_depth(write):
    deep = "[" * 50_000 + "]" * 50_000
    result = read(write("in.csv", csv_file([f"[{deep}]", f"[{deep}"])), "n INT, v ARRAY<VARCHAR>")
    assert (values_of(result), result.faults) == ([[deep]], [(2, "BAD_CHARACTER")])


def test_spoiled_avro_fails_or_gives_what_fastavro_does(draw, effort):
    failures = 0
    for _ in range(40 * effort):
        type_ = drawn_type(draw)
        schema = fastavro.parse_schema(avro_record(draw, {"v": avro_type(draw, type_)}))
        records = [{"v": drawn_value(draw, type_)} for _ in range(5)]
        whole = next(fastavro.block_reader(io.BytesIO(avro_file(schema, records)))).bytes_.getvalue()
        for _ in range(30):
            data, at = bytearray(whole), draw.randrange(len(whole))
            data[at : at + draw.randrange(3)] = draw.choice([draw.randbytes(1), b"\xff" * 9 + b"\x01", b"\x01", b""])
            try:
                batches = list(
                    Decoder(tree_of(schema)).batches([Block(io.BytesIO(data), 5)], [0], draw.choice([1, 9999]))
                )
            except ValueError:
                failures += 1
                continue
            try:
                file = io.BytesIO(data)
                expected = [fastavro.schemaless_reader(file, schema) for _ in range(5)]
                found = [row for batch in batches for row in batch.rows.to_pylist(maps_as_pydicts="strict")]
            except (ValueError, OverflowError, KeyError):  # a value that Python cannot hold, or a repeated key
                continue
            assert "DECIMAL" in sql(type_) or repr(found) == repr(expected)  # fastavro rounds what has too many digits
    assert failures > 400 * effort


def test_avro_items_may_come_in_blocks_that_give_their_size(draw):
    schema = avro_record(draw, {"v": {"type": "array", "items": "int"}})
    data = bytes([3, 4, 2, 4, 2, 6, 0])
    (batch,) = Decoder(tree_of(schema)).batches([Block(io.BytesIO(data), 1)], [0], 1)
    assert batch.rows.to_pylist() == [fastavro.schemaless_reader(io.BytesIO(data), schema)] == [{"v": [1, 2, 3]}]


@pytest.mark.parametrize("batch_bytes", [40, 9999])
def test_an_avro_record_that_runs_into_the_next_block_is_damage(draw, batch_bytes):
    schema = avro_record(draw, {"v": {"type": "array", "items": "int"}})
    blocks = [Block(io.BytesIO(bytes([4, 2])), 1), Block(io.BytesIO(bytes([10, 0, 2, 14, 0])), 1)]
    with pytest.raises(ValueError, match="does not hold the records"):
        list(Decoder(tree_of(schema)).batches(blocks, [0], batch_bytes))


@pytest.mark.parametrize(
    ("written", "type_", "value", "fault", "record"),
    [
        ("string", "VARCHAR", "@@", "BAD_ENCODING", b'{"v":[{"k1":"\xff\xff"}]}'),
        (LEAVES["DATE"][0], "DATE", 3_000_000, "BAD_DATETIME", b'{"v":[{"k1":"10183-09-21"}]}'),
        ("int", "INT", None, "BAD_CHARACTER", b'{"v":[{"k1":1,"k1":2}]}'),
    ],
)
def test_nested_avro_that_python_cannot_hold_is_a_reject_as_it_was_written(
    write, draw, written, type_, value, fault, record
):
    schema = avro_record(draw, {"v": {"type": "array", "items": {"type": "map", "values": written}}})
    records = [{"v": [{"k1": value} if value else {"k1": 1, "k2": 2}]}, {"v": []}]
    content = avro_file(schema, records, sync_marker=bytes(16)).replace(b"@@", b"\xff\xff").replace(b"k2", b"k1")
    result = read(write("in.avro", content), f"v ARRAY<MAP<VARCHAR, {type_}>>")
    assert (result.rows, result.faults, result.rejects[0]["record"]) == ([([],)], [(1, fault)], record)


def test_named_and_logical_types_of_avro_and_paths_into_them(write, draw):
    kinds = {"id": ("string", "uuid"), "at": ("int", "time-millis"), "code": ("string", "varchar")}
    value = avro_record(draw, {name: {"type": base, "logicalType": kind} for name, (base, kind) in kinds.items()})
    schema, id_ = avro_record(draw, {"before": ["null", value], "after": ["null", value["name"]]}), uuid.UUID(int=171)
    records = [
        {"before": None, "after": {"id": id_.hex.upper(), "at": time(9, 30), "code": "a"}},
        {"before": {"id": id_, "at": time(0, 0, 1, 5000), "code": ""}, "after": None},
    ]
    assert tree_of(schema)
    columns = "before STRUCT<at VARCHAR>, id VARCHAR, at VARCHAR"
    result = read(write("in.avro", avro_file(schema, records)), columns, map=["after.id=id", "after.at=at"])
    assert result.rows == [(None, str(id_), "09:30:00"), ({"at": "00:00:01.005000"}, None, None)]


def test_a_nested_avro_reject_keeps_the_fields_that_have_no_column(write, draw):
    schema = avro_record(draw, {"v": {"type": "array", "items": "int"}, "other": "string"})
    records = [{"v": [1], "other": "a"}, {"v": [2, 300], "other": "b"}]
    result = read(write("in.avro", avro_file(schema, records)), "v ARRAY<TINYINT>")
    (reject,) = result.rejects
    assert (result.rows, result.faults) == ([([1],)], [(2, "NUMERIC_OVERFLOW")])
    assert (json.loads(reject["record"]), reject["value"]) == (records[1], "[2, 300]")


def test_an_avro_record_that_holds_itself_is_left_to_fastavro(write):
    schema = {"type": "record", "name": "r", "fields": [{"name": "v", "type": ["null", "r"]}]}
    assert tree_of(schema) is None
    assert values_of(read(write("in.avro", avro_file(schema, [{"v": {"v": None}}])), "v VARCHAR")) == ['{"v":null}']
