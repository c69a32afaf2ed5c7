"""Reads and uploads of whole files: who makes them, how many there are, and what a failure leaves."""

import gzip
import io
import json
import os
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bulkfence.formats.io.stored_bytes import in_turn
from bulkfence.formats.io.streams import read_at
from bulkfence.sizes import KIB, MIB
from bulkfence.storage import Storage
from bulkfence.storage.ahead import drawn_ahead
from bulkfence.storage.at_once import map_at_once
from bulkfence.storage.uploads import Uploads
from support.flaky_s3 import flaky_s3
from support.servers import s3_client


@pytest.fixture(autouse=True)
def retry_at_once(monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda backoff, context: 0)


@contextmanager
def watched(bucket, monkeypatch, fate=lambda method, path: None):
    """Yields the headers of all requests from then on, once s3fs has been to the bucket."""
    seen = []
    with (
        flaky_s3(os.environ["AWS_ENDPOINT_URL"], fate, lambda headers: seen.append(headers) or True) as endpoint,
        monkeypatch.context() as patch,
    ):
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        Storage().at(bucket).names(bucket)
        seen.clear()
        yield seen


def by_obstore(seen):
    return ["object_store" in headers["User-Agent"] for headers in seen]


def upload(url, data, uploads=None, storage=None):
    with (storage or Storage()).at(url).writing(url, uploads) as path:
        Path(path).write_bytes(data)


def fetched(file, storage=None):
    data = (storage or Storage()).at(file.url).begin_read(file, 0, file.size)()
    return None if data is None else bytes(data)


def keys_in(bucket):
    return sorted(entry["Key"] for entry in s3_client().list_objects_v2(Bucket=bucket[5:]).get("Contents", ()))


def test_both_libraries_mean_the_same_object_by_a_name(bucket, monkeypatch):
    names = ["a b+c", "x=1%2F2/100%", "[1]*?#&~", "é\\日本", '{^`|<">}', "tab\there"]
    with watched(bucket, monkeypatch) as seen:
        upload(f"{bucket}/first", b"first")
        upload(f"{bucket}/empty", b"")
        assert by_obstore(seen) == [True, True]
        Storage().at(bucket).delete([f"{bucket}/empty"])
        for name in names:
            upload(f"{bucket}/{name}", name.encode())
        files = Storage().at(bucket).walk(bucket, hidden=True)
        assert {file.url: fetched(file) for file in files} == {
            f"{bucket}/{name}": name.encode() for name in ["first", *names]
        }
    assert keys_in(bucket) == sorted(["first", *names])


def test_a_name_that_obstore_would_change_is_left_to_s3fs(bucket, monkeypatch):
    upload(f"{bucket}/name", b"data")
    with watched(bucket, monkeypatch), pytest.raises(FileNotFoundError):
        Storage().at(bucket).read_into(f"{bucket}/name/", 0, memoryview(bytearray(4)))


@pytest.mark.parametrize("way", ["keys", "profile"])
def test_transfers_use_the_callers_settings_and_not_those_of_the_process(bucket, monkeypatch, write, way):
    with watched(bucket, monkeypatch) as seen:
        callers = dict(os.environ)
        key, secret = callers["AWS_ACCESS_KEY_ID"], callers["AWS_SECRET_ACCESS_KEY"]
        if way == "profile":
            profiles = write("credentials", f"[mine]\naws_access_key_id={key}\naws_secret_access_key={secret}\n")
            monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(profiles))
            callers = {"AWS_PROFILE": "mine", "AWS_ENDPOINT_URL": callers["AWS_ENDPOINT_URL"]}
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
            monkeypatch.setenv(name, "other")
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", callers["AWS_ENDPOINT_URL"] + "/other")
        storage = Storage(callers)
        storage.at(bucket).names(bucket)
        upload(f"{bucket}/file", b"data", storage=storage)
        assert fetched(storage.at(bucket).stat(f"{bucket}/file"), storage) == b"data"
        assert by_obstore(seen) == [False, True, False, True]
        assert all(key in headers["Authorization"] and "X-Amz-Security-Token" not in headers for headers in seen)
        monkeypatch.undo()


@pytest.mark.parametrize(
    "name", ["AWS_SERVER_SIDE_ENCRYPTION", "AWS_SSE_KMS_KEY_ID", "AWS_PROXY_URL", "ALL_PROXY", "https_proxy"]
)
def test_variables_that_only_obstore_would_obey_leave_all_to_s3fs(bucket, monkeypatch, name):
    monkeypatch.setenv(name, "aws:kms" if "ENCRYPTION" in name else os.environ["AWS_ENDPOINT_URL"])
    with watched(bucket, monkeypatch) as seen:
        upload(f"{bucket}/file", b"data")
        assert fetched(Storage().at(bucket).stat(f"{bucket}/file")) == b"data"
    assert by_obstore(seen) == [False] * 3
    assert not any("encryption" in str(headers).lower() for headers in seen)


def test_first_requests_from_several_threads_search_for_keys_once(bucket, monkeypatch, write, tmp_path):
    keys = {"Version": 1, "AccessKeyId": os.environ["AWS_ACCESS_KEY_ID"]}
    keys["SecretAccessKey"] = os.environ["AWS_SECRET_ACCESS_KEY"]
    script = write("keys.sh", f"echo asked >> {tmp_path}/asked; sleep 0.1; echo '{json.dumps(keys)}'")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(write("config", f"[profile asks]\ncredential_process = sh {script}\n")))
    store = Storage({"AWS_PROFILE": "asks", "AWS_ENDPOINT_URL": os.environ["AWS_ENDPOINT_URL"]}).at(bucket)
    assert map_at_once(bucket, store.names, [bucket] * 4) == [[]] * 4
    assert (tmp_path / "asked").read_text() == "asked\n"


def in_another_process(url, code):
    """Runs code that has `store`, and `file` for the URL. Returns its exit code and all that it prints."""
    start = f"from bulkfence.storage import Storage\nstore = Storage().at({url!r})\nfile = store.stat({url!r})\n"
    done = subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_a_process_may_exit_while_reads_are_under_way(bucket, effort):
    upload(f"{bucket}/file", b"data")
    for _ in range(3 * effort):
        assert in_another_process(f"{bucket}/file", "[store.begin_read(file, 0, 4) for _ in range(200)][0]()") == (
            0,
            "",
        )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits an engine's allocations")
def test_reads_that_outgrow_the_memory_limit_raise_an_error(bucket):
    upload(f"{bucket}/file", bytes(48 * MIB))
    code = """
import os, psutil, resource
from bulkfence.errors import is_out_of_memory
store.begin_read(file, 0, 1)()
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + (20 << 20), -1))
try:
    store.begin_read(file, 0, file.size)()
except Exception as error:
    if not is_out_of_memory(error):
        raise
    os._exit(7)
"""
    exit_code, printed = in_another_process(f"{bucket}/file", code)
    assert exit_code == 7, printed


@pytest.mark.parametrize("trouble", ["throttle", "lose"])
def test_a_transfer_that_goes_wrong_is_made_again(bucket, monkeypatch, trouble):
    tries = Counter()

    def fate(method, path):
        tries[method, path] += 1
        return trouble if path.endswith("/file") and method != "HEAD" and tries[method, path] <= 2 else None

    with watched(bucket, monkeypatch, fate):
        upload(f"{bucket}/file", b"data")
        assert fetched(Storage().at(bucket).stat(f"{bucket}/file")) == b"data"


def test_a_read_shows_that_its_file_was_replaced_or_deleted(bucket, monkeypatch):
    with watched(bucket, monkeypatch):
        upload(f"{bucket}/file", b"old")
        file = Storage().at(bucket).stat(f"{bucket}/file")
        for data in (b"new", b"n", b""):
            upload(file.url, data)
            assert fetched(file) is None
            assert Storage().at(bucket).read_into(file.url, 3, memoryview(bytearray(1))) == 0
        Storage().at(bucket).delete([file.url])
        with pytest.raises(FileNotFoundError) as raised:
            fetched(file)
        assert raised.value.filename == file.url


def test_an_upload_in_parts_is_whole_or_aborted(bucket, monkeypatch, draw):
    monkeypatch.setattr("bulkfence.storage.s3_connection._PART_BYTES", 5 * MIB)
    monkeypatch.setattr("bulkfence.storage.s3_connection._PARTS_AT_ONCE", 2)
    data, methods = draw.randbytes(11 * MIB), []

    def fate(method, path):
        methods.append(method)
        return "deny" if method == "PUT" and "/bad" in path and "partNumber=1" not in path else None

    with watched(bucket, monkeypatch, fate) as seen:
        upload(f"{bucket}/good", data)
        assert len(seen) == 5
        assert Storage().at(bucket).read(f"{bucket}/good") == data
        with pytest.raises(OSError, match="Access Denied"):
            upload(f"{bucket}/bad", data)
    assert keys_in(bucket) == ["good"]
    assert "DELETE" in methods


def test_a_failure_among_uploads_is_raised_once_none_is_under_way(bucket, monkeypatch):
    def write_all():
        with Uploads(MIB) as uploads:
            for name in "abcd":
                upload(f"{bucket}/{name}", b"data", uploads)

    with (
        watched(bucket, monkeypatch, lambda method, path: "deny" if path.endswith("/a") else None),
        pytest.raises(OSError, match="Access Denied") as raised,
    ):
        write_all()
    assert (raised.value.filename, keys_in(bucket)) == (f"{bucket}/a", ["b", "c", "d"])


def test_a_writer_that_fails_uploads_nothing(bucket):
    def write_half():
        with Uploads(MIB) as uploads, Storage().at(bucket).writing(f"{bucket}/file", uploads) as path:
            Path(path).write_bytes(b"half")
            raise MemoryError

    with pytest.raises(MemoryError):
        write_half()
    assert keys_in(bucket) == []


def test_a_load_fetches_each_small_file_once_and_a_larger_one_in_three_requests(connect, bucket, monkeypatch):
    parquet, gets = io.BytesIO(), Counter()
    pq.write_table(pa.table({"id": range(1000)}), parquet, row_group_size=100)
    small = {"a.csv": b"id\n1\n", "b.csv": b"id\n" + b"2\n" * 100_000, "c.parquet": parquet.getvalue()}
    small["d.csv.gz"] = gzip.compress(b"id\n3\n")
    for name, data in (small | {"e.csv": b"id\n" + b"4\n" * 500_000}).items():
        upload(f"{bucket}/in/{name}", data)

    def fate(method, path):
        if method == "GET" and "/in/" in path:
            gets[path.rpartition("/")[2]] += 1

    with watched(bucket, monkeypatch, fate), connect(f"{bucket}/home") as db:
        db.sql("CREATE TABLE t (id INT)")
        assert db.load(f"{bucket}/in/", into="t").affected == 601_002
    assert gets == dict.fromkeys(small, 1) | {"e.csv": 3}


def test_a_kept_file_is_only_for_the_same_keys_and_the_same_version(bucket):
    def opened(storage, file, whole):
        return next(in_turn(storage, [file], MIB, whole=whole))

    upload(f"{bucket}/file", b"old")
    old = Storage().at(bucket).stat(f"{bucket}/file")
    opened(Storage(), old, whole=False).keep()
    upload(old.url, b"new")
    with pytest.raises(OSError, match="signature"):
        read_at(opened(Storage({**os.environ, "AWS_SECRET_ACCESS_KEY": "wrong"}), old, whole=True), 0, KIB)
    assert read_at(opened(Storage(), Storage().at(bucket).stat(old.url), whole=True), 0, KIB) == b"new"
    assert read_at(opened(Storage(), old, whole=True), 0, KIB) == b"old"


def test_reads_run_only_so_far_ahead(draw):
    for most in (0, 1, 50, 1000):
        sizes, begun = [draw.choice([0, 1, 7, 200]) for _ in range(300)], []
        reads = (begun.append(size) or size for size in sizes)
        for number, size in enumerate(drawn_ahead(reads, int, most)):
            coming = begun[number + 1 :]
            assert size == sizes[number]
            assert len(coming) <= 64
            assert not coming or sum(coming[:-1]) < most
        assert number == len(sizes) - 1


def test_any_order_of_reads_gives_the_files_bytes(bucket, monkeypatch, draw, effort):
    for name, size in {"_REQUEST": 4096, "_OPENING": 1024, "_ENDING": 512, "SMALL_FILE": 2048}.items():
        monkeypatch.setattr(f"bulkfence.formats.io.stored_bytes.{name}", size)
    for _ in range(10 * effort):
        data, offset = draw.randbytes(draw.choice([1, 2048, 2049, 9000, 40_000])), 0
        upload(f"{bucket}/file", data)
        file = Storage().at(bucket).stat(f"{bucket}/file")
        content = next(in_turn(Storage(), [file], draw.choice([0, 20_000]), whole=draw.random() < 0.5))
        for _ in range(30):
            span = range(*sorted(draw.randrange(len(data) + 1) for _ in range(2)))
            if (chance := draw.random()) < 0.1:
                content.expect(span, draw.choice([0, 9000]))
            elif chance < 0.2:
                content = content.holding([span])
            offset, size = draw.choice([offset, offset, span.start]), draw.choice([1, 700, 4096, 10_000])
            assert read_at(content, offset, size) == data[offset : offset + size]
            offset += size
