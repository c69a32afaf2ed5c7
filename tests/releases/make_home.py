"""Makes the archive of a home that test_released_homes.py opens.

Run it with the Python of a checkout of that release: `python make_home.py home-0.2.0.tar.xz`.
"""

import json
import os
import shutil
import socket
import sys
import tarfile
from pathlib import Path

import bulkfence

# Plans and Iceberg's files hold absolute paths, so the archive is unpacked where it was made.
FOLDER = Path("/tmp/bulkfence-released-home")
RECORDS = 300


def write(name, lines):
    path = FOLDER / "in" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def stop_midway(db, source, **options):
    watch = bulkfence.Watch()
    watch.progress = lambda report: watch.stop.set() if report.read else None
    report = db.load(source, split_size=300, max_rejects="unlimited", watch=watch, **options)
    assert report.state == "stopped" and 0 < report.read < RECORDS, report


def fill(db):
    columns = "id INT PRIMARY KEY, amount DECIMAL(9,3) CHECK (amount > 0), day DATE, region VARCHAR"
    db.sql(f"""
        CREATE TABLE on_delta ({columns}) PARTITIONED BY (region);
        CREATE TABLE on_iceberg ({columns}) USING iceberg PARTITIONED BY (region);
        CREATE EXTERNAL TABLE on_files ({columns}) PARTITIONED BY (region) STORED AS csv;
        CREATE TABLE keyed (id INT PRIMARY KEY, n INT);
        CREATE TABLE decided (id INT PRIMARY KEY, n INT CHECK (n >= 0));
        CREATE TABLE scattered (id INT, n INT) PARTITIONED BY (n);
        INSERT INTO decided VALUES (1, 1), (2, 2)
    """)
    orders = ["id;amount;day;region", "1;1.234,5;31/01/2026;São Paulo", "2;2,5;01/02/2026;north"]
    source = write("orders.csv", [*orders, "x;1.250;03/02/2026;north", "2;3,5;04/02/2026;north"])
    for table in ("on_delta", "on_iceberg", "on_files"):
        db.load(source, into=table, load_id=table)

    db.sql("CREATE TABLE mended (id INT, n INT)")
    db.load(write("mended.csv", ["id,n", "1,10", "2,x", "3,y"]), into="mended", load_id="mended")
    db.resubmit("mended", write("half-mended.csv", ["id,n", "2,20", "3,y"]))

    numbers = ["id,n", *(f"{number % 280},{number % 40}" for number in range(RECORDS))]
    stop_midway(db, write("keyed.csv", numbers), into="keyed")
    stop_midway(db, write("scattered.csv", numbers), into="scattered")
    try:
        db.load(write("decided.csv", ["id,n", "1,5", "2,-1", "3,3"]), into="decided", mode="upsert", max_rejects=0)
    except bulkfence.TooManyRejects:
        return
    raise AssertionError("the upsert was to fail with its keys decided")


def main(archive):
    socket.gethostname = lambda: "release"
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    with bulkfence.connect(FOLDER / "home", engines=1) as db:
        fill(db)
    stamps = {path.name: stamp_of(path) for path in (FOLDER / "in").iterdir()}
    (FOLDER / "stamps.json").write_text(json.dumps(stamps))
    with tarfile.open(archive, "w:xz") as packed:
        packed.add(FOLDER, ".", filter=lambda member: None if member.name.endswith("/reserve") else member)
    shutil.rmtree(FOLDER)


def stamp_of(path):
    """What a plan knows a source by. No archive can restore the last part, the time of the inode's change."""
    found = os.stat(path)
    return f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}"


if __name__ == "__main__":
    main(sys.argv[1])
