"""How files are divided into splits."""

import itertools

import pytest

from bulkfence.work.splitting import Cuts, pack


@pytest.mark.parametrize(
    ("sizes", "groups"),
    [([], []), ([4, 6, 1], [[4, 6], [1]]), ([0, 11, 0, 3], [[0], [11], [0, 3]]), ([1, 1, 1, 1], [[1, 1, 1], [1]])],
)
def test_files_are_packed_in_their_order(sizes, groups):
    assert list(pack(sizes, lambda size: size, split_size=10, most_files=3)) == groups


def test_even_cuts_cover_a_file_and_leave_no_piece_empty():
    for size, most_pieces in itertools.product(range(1, 40), range(1, 12)):
        pieces = list(Cuts.even(begin=7, size=size, most_pieces=most_pieces).pieces())
        assert len(pieces) <= most_pieces and pieces[-1].low < 7 + size
        assert [7, *(piece.high for piece in pieces)] == [*(piece.low for piece in pieces), None]
        assert [piece.guess for piece in pieces] == [piece.low > 7 for piece in pieces]
