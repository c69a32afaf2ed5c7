import pytest

from bulkfence import Refused
from support.reading import read

COLUMNS = "order_id INT, customer VARCHAR, price DECIMAL(6,2)"
ROWS = [(1, "Ada"), (2, "Bo")]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("order_id,customer,price\n1,Ada,1\n2,Bo,2", {}),
        ("Price;Order ID;CUSTOMER\r\n1;1;Ada\r\n2;2;Bo\r\n", {}),
        ("OrderId\tcustomer\tprice\t\t\n1\tAda\t1\t\t\n2\tBo\t2\n", {}),
        ("Orders, January\n\nMade 2026-02-01,,\norder_id,customer,price\n1,Ada,1\n,,\n2,Bo,2\n\n", {}),
        ("sep=;\norder_id;customer;price\n1;Ada;1\n2;Bo;2", {}),
        ("note,order_id,customer,price\nx,1,Ada,1\ny,2,Bo,2", {}),
        ("1|Ada|1.5|\n2|Bo|2|\n", {}),
        ("\ufeff1,Ada,1\n2,Bo,2", {}),
        ("nr,kunde,price\n1,Ada,1\n2,Bo,2", {"map": ["nr=order_id", "Kunde=customer"]}),
        ("nr,kunde,preis\n1,Ada,1\n2,Bo,2", {"header": True}),
        ("9,junk,9\n1,Ada,1\n2,Bo,2", {"skip": 1}),
        ("order_id::customer::price\n1::Ada::1\n2::Bo::2", {"delimiter": "::"}),
    ],
)
def test_the_same_rows_however_the_file_is_laid_out(write, text, options):
    result = read(write("in.csv", text), COLUMNS, **options)
    assert ([row[:2] for row in result.rows], result.rejects) == (ROWS, [])


def test_a_value_that_equals_a_column_name_makes_no_header(write):
    assert len(read(write("in.csv", "1,customer,1\n2,price,2\n"), COLUMNS).rows) == 2


def test_title_lines_count_in_line_numbers(write):
    result = read(write("in.csv", "Title\n\norder_id,customer,price\nx,Ada,1\n"), COLUMNS)
    assert (result.source.title_lines, result.rejects[0]["seq"], result.rejects[0]["line"]) == (2, 1, 4)


@pytest.mark.parametrize(
    ("text", "columns", "names"),
    [
        ("nr,kunde,preis\n1,Ada,1\n", COLUMNS, "--map.*--no-header"),
        ("Vorname,Nachname\nAda,Byron\n", "first VARCHAR, last VARCHAR", "--map.*--no-header"),
        ("1,2\n3,4\n", COLUMNS, "--delimiter"),
        ("1,Ada,1\norder_id,customer,price\n2,Bo,2\n", COLUMNS, "--skip 1"),
        ("order_id,customer,price,price\n1,a,1,2\n", COLUMNS, "two fields for column price"),
        (b"PK\x03\x04rest", COLUMNS, "workbook"),
        (b"\x1f\x8b\x08rest", COLUMNS, r"\.gz"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_remedy(write, text, columns, names):
    with pytest.raises(Refused, match=names):
        read(write("in.csv", text), columns)


@pytest.mark.parametrize("text", ["", "\n\n", "order_id,customer,price", "order_id,customer,price\n"])
def test_a_file_without_records(write, text):
    result = read(write("in.csv", text), COLUMNS)
    assert (result.rows, result.rejects) == ([], [])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("order_id,customer,price\n9,x,1\n", "order_id,customer,price\n1,Ada,1\n2,Bo,2"),
        ("order_id,customer,price\n9,x,1\n", "customer,order_id,price\nAda,1,1\nBo,2,2"),
        ("order_id,customer,price", "order_id,customer,price,note\n1,Ada,1,x\n2,Bo,2,y"),
        ("order_id,customer,price\r", "order_id,customer,price\r\n1,Ada,1\r\n2,Bo,2"),
        ("order_id;customer;price\n9;x;1,5\n", "order_id;customer;price\n1;Ada;1.5\n2;Bo;2.25"),
    ],
)
def test_a_file_is_read_the_same_whichever_came_before_it(write, first, second):
    read(write("first.csv", first), COLUMNS)
    result = read(write("second.csv", second), COLUMNS)
    assert ([row[:2] for row in result.rows], result.rejects, result.source.begin.lines) == (ROWS, [], 1)
