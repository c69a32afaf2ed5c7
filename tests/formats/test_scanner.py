import gzip
import itertools

import pytest

from bulkfence.formats.text import reader as text
from bulkfence.kernels.spans import MAX_RECORD_BYTES
from bulkfence.tables.faults import Fault
from support import reference
from support.reading import read

FRAGMENTS = [b"a", b"bc", b"7", b" ", b'"', b'"', b'""', b"\n", b"\n", b"\r\n", b"\r", b"\xc3\xa9", b"\xff", b"x" * 70]


def outcome(result):
    rejects = [
        (reject["seq"], reject["line"], reject["offset"], reject["record"], Fault(reject["fault"]).name)
        for reject in result.rejects
    ]
    return result.rows, rejects


def expected(data, start, fields, **dialect):
    rows, rejects = [], []
    for seq, (line, offset, body, values) in enumerate(reference.records(data, start, fields, **dialect), 1):
        try:
            if not isinstance(values, str):
                rows.append(tuple(None if value is None else value.decode() for value in values))
                continue
        except UnicodeDecodeError:
            values = "BAD_ENCODING"
        rejects.append((seq, line + 2, offset, body, values))
    return rows, rejects


@pytest.mark.parametrize("repeat", range(2))
def test_any_bytes_read_as_the_rules_say_whatever_the_split_size(write, monkeypatch, effort, repeat, draw):
    for round_ in range(40 * effort):
        # A short run-up makes many guesses wrong, which is what the chain is for.
        monkeypatch.setattr(text, "RUN_UP", draw.choice([2, 9, 200]))
        fields, delimiter = draw.randint(1, 3), draw.choice([b",", b",", b"||", b"<>", "§".encode()])
        single_line, names = draw.random() < 0.2, ["one", "two", "three"]
        header = delimiter.join(name.encode() for name in names[:fields]) + b"\n"
        data = header + b"".join(draw.choices([*FRAGMENTS, delimiter[:1], *[delimiter] * 4], k=draw.randrange(90)))
        is_packed = draw.random() < 0.2
        path = write(f"{round_}.csv" + ".gz" * is_packed, gzip.compress(data) if is_packed else data)
        right = expected(data, len(header), fields, delimiter=delimiter, single_line=single_line)
        columns = ", ".join(f"{name} VARCHAR" for name in names[:fields])
        for split_size, batch_bytes in [
            (1 << 20, 1 << 20),
            (1 << 20, draw.randint(1, 99)),
            (draw.randint(3, 60), 1 << 20),
        ]:
            result = read(
                path, columns, split_size, batch_bytes, draw, delimiter=delimiter.decode(), single_line=single_line
            )
            assert outcome(result) == right, (data, split_size, batch_bytes)
            edges = [
                len(header),
                *(edge for extent in result.extents for edge in (extent.start, extent.end)),
                len(data),
            ]
            assert edges[::2] == edges[1::2], "every byte lies in exactly one split"


def test_guesses_are_right_in_ordinary_text_with_quoted_line_breaks(write):
    rows = [(number, f"line one\nline {number}, with a comma\n\nend") for number in range(40_000)]
    path = write("notes.csv", "id,note\n" + "".join(f'{number},"{note}"\n' for number, note in rows))
    result = read(path, "id INT, note VARCHAR", split_size=100_000)
    assert result.rows == rows
    assert result.attempts == len(result.extents) > 10


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(
    "long",
    [
        lambda: b"y" * MAX_RECORD_BYTES * 2,
        lambda: b'"' + b'1,"" \r\n' * (MAX_RECORD_BYTES // 3) + b'"',
        lambda: b"z," * MAX_RECORD_BYTES,
    ],
    ids=["bare", "quoted", "many fields"],
)
def test_a_record_past_the_limit_is_one_reject(write, long, suffix):
    record = b"2," + long()
    data = b"id,note\n1,a\n" + record + b"\r\n3,c\nx,d\n"
    path = write(f"long.csv{suffix}", gzip.compress(data, 1) if suffix else data)
    for split_size in (1 << 30, 9 << 20):
        result = read(path, "id INT, note VARCHAR", split_size)
        assert result.rows == [(1, "a"), (3, "c")]
        assert result.faults == [(2, "RECORD_TOO_LONG"), (4, "BAD_CHARACTER")]
        assert (result.rejects[0]["length"], result.rejects[0]["ending"]) == (len(record), b"\r\n")
        assert result.rejects[1]["line"] == 5 + record.count(b"\n")


def test_a_record_at_the_limit_loads(write):
    note = "n" * (MAX_RECORD_BYTES - 2)
    assert read(write("edge.csv", f"id,note\r\n1,{note}\r\n2,b"), "id INT, note VARCHAR").rows == [(1, note), (2, "b")]


def test_a_quote_that_never_closes_costs_one_line_however_far_the_file_goes(write):
    rest = MAX_RECORD_BYTES // 50
    path = write("open.csv", b'id,note\n1,"open\n' + (b"2," + b"y" * 97 + b"\n") * rest)
    result = read(path, "id INT, note VARCHAR", split_size=8 << 20)
    assert (len(result.table), result.faults) == (rest, [(1, "BAD_QUOTE")])


@pytest.mark.parametrize(
    ("options", "line", "row"),
    [
        ({"escape": "\\"}, rb'a\,b,"say \"hi\" \\"', ("a,b", 'say "hi" \\')),
        ({"escape": "\\"}, rb"C:\temp,x", ("C:\\temp", "x")),
        ({"quote": "none"}, b'"a,b"', ('"a', 'b"')),
        ({"quote": "'"}, b"'it''s, ok',\"", ("it's, ok", '"')),
        ({"pad": True}, b"only", ("only", None)),
        ({"null": ["-", "nil"]}, b'nil,"-"', (None, "-")),
    ],
)
def test_dialect_options(write, options, line, row):
    assert read(write("in.csv", b"a,b\n" + line), "a VARCHAR, b VARCHAR", **options).rows == [row]


def test_text_is_the_same_whether_or_not_its_dictionary_overflows(write):
    values = [f"{'same prefix':8}{number % size:04}{'same suffix':8}" for size in (7, 3000) for number in range(4000)]
    path = write("in.csv", "\n".join(["v", *values]))
    for batch_bytes, compact in itertools.product((1 << 14, 1 << 24), (True, False)):
        assert read(path, "v VARCHAR", batch_bytes=batch_bytes, compact=compact).table["v"].to_pylist() == values
