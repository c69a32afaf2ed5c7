"""The stored map behind a table's history, against a dict."""

import pytest

from bulkfence.ledger import index
from bulkfence.ledger.codec import Damaged
from bulkfence.ledger.documents import FolderDocuments
from bulkfence.ledger.index import Index, IndexRoot
from bulkfence.storage import Storage


class CountingDocuments(FolderDocuments):
    bytes_read = bytes_written = 0

    def read_range(self, name, start, end):
        self.bytes_read += end - start
        return super().read_range(name, start, end)

    def create(self, name, data):
        self.bytes_written += len(data)
        return super().create(name, data)


@pytest.fixture
def documents(tmp_path):
    return CountingDocuments(Storage().at(str(tmp_path)), str(tmp_path))


def with_changes(documents, root, changes):
    return Index(documents, root).changed(changes).stored()


@pytest.mark.parametrize("bytes_per_read", [1, 1 << 18])
def test_every_version_keeps_its_own_entries(documents, draw, monkeypatch, bytes_per_read):
    monkeypatch.setattr(index, "ENTRIES_PER_BLOCK", 4)
    monkeypatch.setattr(index, "_BYTES_PER_READ", bytes_per_read)
    versions = [(IndexRoot(), {"a": {}, "b": {}})]
    for step in range(60):
        root, model = draw.choice(versions[-2:])
        changes = {name: {f"é{draw.randrange(400)}": step for _ in range(draw.choice([0, 1, 5, 50]))} for name in "ab"}
        versions.append((with_changes(documents, root, changes), {name: model[name] | changes[name] for name in "ab"}))
    for root, model in versions:
        keys = [f"é{draw.randrange(400)}" for _ in range(draw.choice([1, 3, 300]))]
        assert Index(documents, root).get("a", keys, int) == {key: model["a"][key] for key in keys if key in model["a"]}
        assert Index(documents, root).all("b", int) == model["b"]


def test_one_more_entry_costs_little_however_many_there_are(documents):
    root = with_changes(documents, IndexRoot(), {"a": {f"file {number}": "x" * 100 for number in range(30_000)}})
    documents.bytes_written = 0
    for number in range(200):
        root = with_changes(documents, root, {"a": {f"new {number}": "y"}})
    assert Index(documents, root).get("a", ["file 7", "new 7", "none"], str) == {"file 7": "x" * 100, "new 7": "y"}
    assert len(root.runs) <= 3
    assert documents.bytes_written + documents.bytes_read < root.runs[0].size / 30


def test_any_damaged_byte_is_noticed(documents, tmp_path, draw):
    root = with_changes(documents, IndexRoot(), {"a": {str(number): number for number in range(300)}})
    path = tmp_path / root.runs[0].name
    whole = path.read_bytes()
    for place in [*range(32), *draw.sample(range(len(whole)), 50)]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(Damaged):
            Index(documents, root).all("a", int)
    path.write_bytes(whole[:-1])
    with pytest.raises(Damaged, match="cut short"):
        Index(documents, root).all("a", int)
