"""The manual's daily feed, run as it is printed."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from support.commands import BULKFENCE

PAGE = (Path(__file__).parents[3] / "docs" / "feeds.md").read_text()


@pytest.mark.cluster
def test_the_daily_feed(db, write, tmp_path):
    script, ddl = (re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1] for language in ("sh", "sql"))
    write("orders.sql", ddl)

    def day(**files):
        for name, records in files.items():
            write(f"drop/{name}.csv", f"order_id,quantity\n{records}")
        path = f"{Path(BULKFENCE).parent}:{os.environ['PATH']}"
        return subprocess.run(
            ["sh", "-c", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )

    assert day(monday="1,1\n2,2\n").returncode == 0
    cut_short = day(monday="1,1\n2,20\n", again="3,3\n", tuesday="3,3\n", wednesday="4,4")
    assert (cut_short.returncode, "wednesday.csv is set aside" in cut_short.stdout) == (4, True)
    assert day(wednesday="4,400\n").returncode == 0
    assert db.sql("SELECT quantity FROM orders ORDER BY order_id")["quantity"].to_pylist() == [1, 20, 3, 400]
