import pytest

from support.reading import read

COLUMNS, POSITIONS = "id INT, name VARCHAR, note VARCHAR", "name=4-9,id=1-3,note=11-15"


@pytest.mark.parametrize("split_size", [1 << 20, 7])
def test_positions_count_characters_and_padding_is_dropped(write, split_size):
    lines = [
        "id name   note",
        "  1Zoë   | a b ",
        "",
        "002春夏秋冬  |",
        "  x      |",
        "  4Bo",
        "   ",
        "  5      |12345 and more",
    ]
    result = read(write("in.txt", "\r\n".join(lines)), COLUMNS, split_size, positions=POSITIONS)
    assert result.rows == [(1, "Zoë", " a b"), (2, "春夏秋冬", None), (5, None, "12345")]
    assert [(reject["line"], fault) for reject, (_, fault) in zip(result.rejects, result.faults, strict=True)] == [
        (5, "BAD_CHARACTER"),
        (6, "FIELD_COUNT"),
    ]


def test_a_number_that_is_cut_short_is_not_a_smaller_number(write):
    path = write("in.txt", "a12345\nb123\n")
    assert read(path, "k VARCHAR, n INT", positions="k=1,n=2-6").faults == [(2, "FIELD_COUNT")]
    assert read(path, "k VARCHAR, n INT", positions="k=1,n=2-6", pad=True).rows == [("a", 12345), ("b", 123)]


def test_a_stray_byte_faults_only_its_own_field(write):
    result = read(write("in.txt", b"\xe9x12\n"), "n INT", positions="skipped=1-2,n=3-4")
    assert result.rows == [(12,)]
