import gzip
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import bulkfence
from bulkfence.formats.io.stored_bytes import StoredContent
from bulkfence.formats.io.streams import read_at
from bulkfence.load.job.sources import list_sources
from bulkfence.storage import Storage
from support.crashes import Failpoint
from support.flaky_s3 import flaky_s3
from support.servers import s3_client


@pytest.fixture(autouse=True)
def retry_at_once(monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda backoff, context: 0)


def put(url, data):
    Storage().at(url).write(url, data)


@pytest.mark.cluster
def test_sources_home_and_table_on_s3(connect, bucket):
    lines = "".join(f'{n},"note\n{n}",{n % 3}\n' for n in range(30_000))
    put(f"{bucket}/feed/a [1].csv", f"id,note,part\n{lines}x,bad,0\n".encode())
    put(f"{bucket}/feed/b.csv.gz", gzip.compress(b"id,note,part\n30000,last,\n,refused,1\n"))
    put(f"{bucket}/feed/_SUCCESS", b"")
    with connect(f"{bucket}/ware house") as db:
        db.sql("CREATE TABLE t (id INT NOT NULL, note VARCHAR, part INT) PARTITIONED BY (part)")
        report = db.load(f"{bucket}/feed/", into="t", split_size="100KiB")
        assert (report.read, report.affected, report.input_rejected, report.rejected) == (30_003, 30_001, 1, 1)
        assert db.sql("SELECT count(DISTINCT id) AS n FROM t").to_pylist() == [{"n": 30_001}]
        assert db.sql("SELECT SourceSeq, SourceLine FROM t_e1").to_pylist() == [
            {"SourceSeq": 30_001, "SourceLine": 60_002}
        ]
        store = Storage().at(bucket)
        assert store.read(report.bad_files[1].sql_bad) == b"id,note,part\n,refused,1\n"
        assert db.load(f"{bucket}/feed/*.csv*", into="t").state == "skipped"
        secrets = [os.environ[name].encode() for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")]
        stored = b"".join(store.read(file.url) for file in store.walk(db.home, hidden=True))
        assert not any(secret in stored for secret in secrets)
        db.sql("DROP TABLE t")
        assert store.walk(report.location, hidden=True) == []


def test_any_reads_give_the_files_bytes_however_far_ahead_they_are_fetched(bucket, tmp_path, draw):
    data = draw.randbytes(20_000_000)
    for url in (f"{bucket}/file", f"{tmp_path}/file"):
        put(url, data)
        for until in (0, 9_000_000, len(data)):
            content, at = StoredContent(Storage(), Storage().at(url).stat(url)), 0
            content.expect(range(1000, until), 6_000_000)
            for _ in range(40):
                at = draw.choice([at, at, at, max(at - 70_000, 0), draw.randrange(140_000), draw.randrange(21_000_000)])
                size = draw.choice([0, 1, 64, 70_000, 5_000_000])
                assert read_at(content, at, size) == data[at : at + size]
                at += size


def test_a_source_that_is_replaced_while_it_is_read_fails_the_load(connect, bucket):
    put(f"{bucket}/in.csv", b"id\n" + b"1\n" * 200_000)
    with connect(f"{bucket}/home") as db, ThreadPoolExecutor() as threads:
        db.sql("CREATE TABLE t (id INT)")
        failpoint = Failpoint("before-first-entry")
        load = threads.submit(db.load, f"{bucket}/in.csv", into="t")
        failpoint.wait()
        put(f"{bucket}/in.csv", b"id\n" + b"2\n" * 200_000)
        failpoint.release()
        with pytest.raises(bulkfence.AccessFailed, match="changed while it was being read"):
            load.result()


def test_create_is_conditional(bucket, tmp_path):
    for url in (f"{bucket}/point", f"{tmp_path}/point"):
        store = Storage().at(url)
        assert (store.create(url, b"first"), store.create(url, b"second"), store.read(url)) == (True, False, b"first")


def test_a_glob_takes_files_and_folders_from_the_listing_alone(bucket, monkeypatch):
    names, asked = ["a1.csv", "a2/deep/x.csv", "a2/y.csv", "a3 [x].csv"], []
    for name in (*names, "b.csv"):
        put(f"{bucket}/feed/{name}", name.encode())
    s3_client().put_object(Bucket=bucket[5:], Key="feed/a2/", Body=b"")
    right = [Storage().at(bucket).stat(f"{bucket}/feed/{name}") for name in names]
    with flaky_s3(os.environ["AWS_ENDPOINT_URL"], lambda *request: asked.append(request)) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        assert list_sources(Storage(), [f"{bucket}/feed/a*"]).files == right
        below = [f"{bucket}/feed/a2{rest}" for rest in ("", "/deep", "/deep/x.csv", "/y.csv")]
        assert list(Storage().at(bucket).glob(f"{bucket}/feed/a2/**")) == below
        assert list_sources(Storage(), [f"{bucket}/feed/**/a*.csv"]).files == [right[0], right[3]]
    assert not [path for method, path in asked if method == "HEAD" and "/a1" in path]


def test_listings_go_past_one_page(bucket):
    client = s3_client()
    for number in range(1005):
        client.put_object(Bucket=bucket[5:], Key=f"many/{number}", Body=b"")
    store = Storage().at(bucket)
    assert len(store.walk(f"{bucket}/many")) == len(store.names(f"{bucket}/many")) == 1005
    store.delete_folder(f"{bucket}/many")
    assert not store.is_folder(f"{bucket}/many")


@pytest.mark.parametrize(
    "words", [("load", "s3://no-such-bucket/x.csv", "--into", "t"), ("status", "--home", "s3://no-such-bucket/home")]
)
def test_an_unreadable_bucket_gets_one_sentence(shell, bucket, words):
    (line,) = shell.run(*words, status=2).stderr.splitlines()
    assert "s3://no-such-bucket" in line


@contextmanager
def through_proxy(bucket, monkeypatch, fate):
    put(f"{bucket}/in.csv", b"id\n" + b"".join(b"%d\n" % number for number in range(400)) + b"x\n")
    with flaky_s3(os.environ["AWS_ENDPOINT_URL"], fate) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        with bulkfence.connect(f"{bucket}/home") as db:
            db.sql("CREATE TABLE t (id INT)")
            yield db
            found = db.sql("SELECT count(*) AS n, count(DISTINCT id) AS ids, (SELECT count(*) FROM t_e1) AS bad FROM t")
            assert found.to_pylist() == [{"n": 400, "ids": 400, "bad": 1}]


@pytest.mark.parametrize("trouble", ["throttle", "lose"])
def test_the_first_try_of_every_write_goes_wrong(connect, bucket, monkeypatch, trouble):
    tried = set()

    def fate(method, path):
        is_first = method == "PUT" and path not in tried and "00000000000000000000.json" not in path
        tried.add(path if method == "PUT" else None)
        return trouble if is_first else None

    with through_proxy(bucket, monkeypatch, fate) as db:
        assert db.load(f"{bucket}/in.csv", into="t", split_size=800).state == "committed"
    assert any("_delta_log/00000000000000000001.json" in str(path) for path in tried)


@pytest.mark.parametrize("place", ["/part-", "/rejects/", "/points/", "_delta_log/00000000000000000001.json"])
def test_a_write_that_keeps_failing_leaves_the_load_resumable(connect, bucket, monkeypatch, place):
    broken = [place]
    with through_proxy(
        bucket, monkeypatch, lambda method, path: method == "PUT" and any(part in path for part in broken) and "deny"
    ) as db:
        with pytest.raises(bulkfence.AccessFailed, match=r"(?i)access ?denied") as raised:
            db.load(f"{bucket}/in.csv", into="t", split_size=800)
        assert os.environ["AWS_SECRET_ACCESS_KEY"] not in repr(db.log(raised.value.log_id))
        broken.clear()
        assert db.resume(raised.value.report.load_id).state == "committed"


def test_an_iceberg_table_on_s3(connect, write, bucket, tmp_path, monkeypatch):
    settings = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": f"{bucket}/lake"}
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG.config", {"catalog": {"lake": settings}})
    assert Storage().s3_settings.endpoint.startswith("http://127.0.0.1:")  # or PyIceberg would turn to AWS
    with connect(tmp_path / "warehouse") as db:
        db.sql("CREATE TABLE t (id INT) USING iceberg LOCATION 'lake:sales.t'")
        db.load(write("in.csv", "id\n1\n2\n"), into="t")
        assert db.sql("SELECT sum(id) AS total FROM t").to_pylist() == [{"total": 3}]
    assert any(file.url.endswith(".parquet") for file in Storage().at(bucket).walk(f"{bucket}/lake"))
