"""How many requests each command sends to S3, and in which order a commit's go."""

import re
from urllib.parse import unquote

import pytest

import bulkfence
from bulkfence import failpoints
from bulkfence.load.job.sources import list_sources
from bulkfence.storage import Storage
from support import servers

_SIGNALS = re.compile(r"HEAD .*/journal/|.*/(stop|alive)-")
"""A driver sends these by the clock."""


class Counted:
    """A home on S3, behind a relay that notes each request."""

    def __init__(self, db, bucket, relay, client):
        self.db, self.bucket, self._relay, self._client, self._files = db, bucket, relay, client, 0

    def file(self, *lines):
        self._files += 1
        key, lines = f"in/{self._files}.csv", lines or [f"{self._files},v{self._files}"]
        self._client.put_object(Bucket=self.bucket.removeprefix("s3://"), Key=key, Body="\n".join(["id,v", *lines, ""]))
        return f"{self.bucket}/{key}"

    def requests(self, command, *arguments, **options):
        self._relay.take_requests()
        command(*arguments, **options)
        sent = (f"{request.method} {unquote(request.path)}" for request in self._relay.take_requests())
        return [request for request in sent if not _SIGNALS.match(request)]

    def load(self, *lines, into="t", **options):
        return self.requests(self.db.load, self.file(*lines), into=into, **options)

    def ids(self, table="t"):
        return self.db.sql(f"SELECT id FROM {table} ORDER BY id")["id"].to_pylist()


@pytest.fixture
def far(bucket, s3_server, monkeypatch):
    with servers.relay(s3_server, 0) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.variables["AWS_ENDPOINT_URL"])
        with bulkfence.connect(f"{bucket}/home") as db:
            db.sql("CREATE TABLE t (id INT, v VARCHAR); CREATE TABLE keyed (id INT PRIMARY KEY, v VARCHAR)")
            yield Counted(db, bucket, relay, servers.s3_client(s3_server))


def having(pattern, requests):
    return [place for place, request in enumerate(requests) if re.search(pattern, request)]


def test_a_small_load_takes_few_requests_however_long_the_log_is(far):
    loads = [far.load() for _ in range(12)]
    assert max(map(len, loads)) <= 28
    for requests in loads[1:]:
        assert len(having(r"GET [^?]*/_delta_log/", requests)) == len(having(r"GET .*/history/.*json", requests)) == 1
    assert far.ids() == list(range(1, 13))


def test_a_commit_keeps_its_order(far):
    requests = far.load("1,a", "x,b", max_rejects=1)

    def is_before(earlier, later):
        return max(having(earlier, requests)) < min(having(later, requests))

    first, announcement, last = (f"PUT .*/journal/0*{number}.json" for number in (1, 2, 3))
    assert is_before("PUT .*/(plans|unfinished)/", first) and is_before(first, "PUT .*/data-")
    assert is_before("PUT .*/(data-|rejects/)", "PUT .*/points/")
    assert is_before("PUT .*/(errors|manifests|history)/", announcement)
    assert is_before(announcement, "PUT .*/_delta_log/") and is_before("PUT .*/_delta_log/", last)
    assert is_before(last, "POST .*delete")


def test_a_look_that_finds_nothing_new_writes_nothing(far):
    far.load()
    far.db.load(f"{far.bucket}/in", into="t")
    requests = far.requests(far.db.load, f"{far.bucket}/in", into="t")
    assert len(requests) <= 7 and not having("^(PUT|POST)", requests)


def test_an_upsert_reads_another_tables_definition_only_if_that_has_changed(far):
    far.load("1,a", "2,b", into="keyed", mode="upsert")
    requests = far.load("1,c", into="keyed", mode="upsert")
    assert len(requests) <= 52 and not having(r"catalog/t\.json", requests)

    far.db.sql("DROP TABLE t; CREATE TABLE t (id INT REFERENCES keyed (id)); INSERT INTO t VALUES (2)")
    report = far.db.load(far.file("1,", "2,"), into="keyed", mode="delete", max_rejects=1)
    assert (report.deleted, report.rejected, far.ids("keyed")) == (1, 1, [2])


def test_status_and_clean_take_few_requests_for_each_load(far):
    for _ in range(6):
        far.load()
    assert len(far.requests(far.db.status)) <= 1 + 2 * 6
    requests = far.requests(far.db.clean, "t")
    assert len(requests) <= 10 + 6 * 6 and not having("^(PUT|POST)", requests)


def test_a_driver_that_has_lost_its_load_by_its_end_deletes_nothing(far, monkeypatch):
    def take_over(point):
        if point == "after-commit":
            (report,) = far.db.status()
            store = far.db._home.store
            entry = f"{far.bucket}/home/loads/{report.load_id}/journal/0000000{{}}.json".format
            store.create(entry(3), store.read(entry(2)).replace(b'"running"', b'"stopped"'))

    monkeypatch.setattr(failpoints, "reach", take_over)
    assert not having("POST .*delete", far.load())
    assert far.ids() == [1]


@pytest.mark.parametrize("marks", ["false", "true"])
def test_a_delete_stores_a_decision_only_for_the_small_files_that_it_changes(far, marks):
    far.db.sql(
        f"CREATE TABLE parts (id INT, part INT) PARTITIONED BY (part) TBLPROPERTIES ('delta.enableDeletionVectors' = '{marks}');"
        "INSERT INTO parts SELECT range, range % 20 FROM range(100)"
    )
    requests = far.requests(far.db.sql, "DELETE FROM parts WHERE id % 20 = 3 OR id % 50 = 7")
    assert len(having("/decisions/", requests)) == 2 and len(having(r"GET .*/part=.*parquet", requests)) == 20 + 2
    assert far.ids("parts") == [id_ for id_ in range(100) if id_ % 20 != 3 and id_ % 50 != 7]
    assert far.db.status()[0].deleted == 7


def test_optimize_reads_each_small_file_twice(far):
    for _ in range(8):
        far.load()
    assert len(having("GET .*/data-.*parquet", far.requests(far.db.optimize, "t"))) <= 2 * 8
    assert far.ids() == list(range(1, 9))


def test_a_glob_is_listed_while_its_name_is_tried_as_a_file_and_a_folder(bucket, s3_server):
    client, names = servers.s3_client(s3_server), ["*.csv/1", "a +%41\r.csv", "b&<\xe9.csv", "c*.csv"]
    for name in names:
        client.put_object(Bucket=bucket.removeprefix("s3://"), Key=f"in/{name}", Body=name.encode())
    with servers.relay(s3_server, 0.5) as relay:

        def listed(pattern):
            files = list_sources(Storage(relay.variables), [f"{bucket}/in/{pattern}"]).files
            return [(file.url.removeprefix(f"{bucket}/in/"), file.size) for file in files]

        Storage(relay.variables).at(bucket).names(bucket)  # the first request also makes the client
        relay.take_requests()
        assert listed("[ab]*.csv") == [(name, len(name.encode())) for name in names[1:3]]
        first, _, last = (request.time for request in relay.take_requests())
        assert last - first < 0.5
        assert (listed("*.csv"), listed("c*.csv")) == ([("*.csv/1", 7)], [("c*.csv", 6)])
