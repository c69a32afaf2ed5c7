import pytest

from support.feeds import LINEAGE


@pytest.fixture
def drop(db, tmp_path):
    """An empty folder, and an empty table `t` for its files."""
    db.sql(f"CREATE TABLE t (id INT, {LINEAGE})")
    (tmp_path / "drop").mkdir()
    return tmp_path / "drop"
