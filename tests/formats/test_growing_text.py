"""Text that is loaded while it is still being written, and again when it is whole, lands as if it had been whole."""

import pytest

from bulkfence.errors import Refused
from bulkfence.kernels.spans import MAX_RECORD_BYTES
from support.reading import read

COLUMNS = "id INT, note VARCHAR"
QUOTED = 'id,note\r\n1,"a\r\n2,""b"""\r\n\r\nx,é\r\n3,"c"d\r\n4,"\n"\r\n'
FILES = {
    "quoted": (QUOTED.encode(), COLUMNS, {}),
    "titles": ('\ufeffSales,\nMay,\n\nnote,id\n"春\n",1\nb\n"c",2'.encode(), "note VARCHAR, id INT", {}),
    "skipped": (b"1,a\n\n2,b\n3,c\n", COLUMNS, {"skip": 2}),
    "carriage returns": (b'id,note\r1,"a\rb"\r\r2,c\r3,"open\r4,d\r', COLUMNS, {}),
    "long delimiter": (b'1|~|"a"\n2|~|"b\n"\n3|~|c\n', COLUMNS, {"delimiter": "|~|"}),
    "one column": (b"id\n1\n\n\n2\n\n", "id INT", {}),
    "utf-16": ('1,"😀\n"\r\n2,\u0a0d\r\n'.encode("utf-16"), COLUMNS, {"encoding": "utf-16"}),
    "fixed": ("idnote\r\n 1é\r\n\r\n xb\r\n 2c".encode(), COLUMNS, {"positions": "id=1-2,note=3-6"}),
    "json": ('{"id":1,"note":"é"}\r\n{"id":\n\n{"id":2}\n'.encode(), COLUMNS, {"format": "jsonl"}),
}


@pytest.mark.parametrize("name", FILES)
def test_every_cut_and_its_rest_give_what_the_whole_file_gives(write, draw, name):
    text, columns, options = FILES[name]
    whole, loaded = read(write("in.txt", text), columns, **options), 0
    for cut in range(len(text) + 1):
        split_size = draw.choice([7, 1 << 20])
        try:
            first = read(write("in.txt", text[:cut]), columns, split_size, draw=draw, is_open=True, **options)
        except Refused:
            assert not loaded, cut
            continue
        assert first.end.records >= loaded, cut
        if loaded := first.end.records:
            rest = read(write("in.txt", text), columns, begin=first.end, **options)
            assert (first.rows + rest.rows, first.rejects + rest.rejects) == (whole.rows, whole.rejects), cut
            assert rest.end == whole.end, cut
    assert loaded


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ('1,a\n2,"b"\n', [1, 2]),
        ("1,a\n2,b", [1]),
        ("1,a\n2,b\r", [1]),
        ("1,a\r2,b\r3", [1, 2]),
        ('1,a\n2,"b\n3,c\n4,d\n', [1]),
        ("1,a", []),
    ],
)
@pytest.mark.parametrize("split_size", [1, 5, 1 << 20])
def test_each_whole_record_is_read_and_no_other(write, text, ids, split_size):
    result = read(write("in.csv", text), COLUMNS, split_size, is_open=True)
    assert ([row[0] for row in result.rows], result.rejects) == (ids, [])
    assert result.source.is_growing
    assert result.extents[-1].is_last


def test_an_oversized_record_is_rejected_only_once_it_is_whole(write):
    text = b'id,note\n1,a\n2,"' + (b"y" * 999 + b"\n") * (MAX_RECORD_BYTES // 999)
    cut = read(write("in.csv", text), COLUMNS, is_open=True)
    assert (cut.rows, cut.faults) == ([(1, "a")], [])
    assert read(write("in.csv", text + b'"\n'), COLUMNS, is_open=True).faults == [(2, "RECORD_TOO_LONG")]


def test_an_unfinished_line_settles_no_spelling(write):
    with pytest.raises(Refused, match="day or the month first"):
        read(write("in.csv", "id,day\n1,01/02/2026\n2,13/02/2026"), "id INT, day DATE", is_open=True)


@pytest.mark.parametrize("key", ["", "PRIMARY KEY"])
def test_a_file_that_is_open_for_writing_loads_record_by_record(db, tmp_path, key):
    db.sql(f"CREATE TABLE t (id INT {key}, note VARCHAR)")
    path, read_so_far = tmp_path / "in.csv", []
    with path.open("wb", buffering=0) as file:
        for part in (b'id,note\r\n1,a\r\nx,b\r\n2,"c\r\n', b'd"\r\n3,e\r'):
            file.write(part)
            read_so_far.append(db.load(path, into="t", split_size=8).read)
        file.write(b"\ny,f")
    read_so_far.append(db.load(path, into="t").read)
    assert read_so_far == [2, 1, 2]
    assert db.sql("SELECT note FROM t ORDER BY id")["note"].to_pylist() == ["a", "c\r\nd", "e"]
