import threading

import pytest

from bulkfence.storage.at_once import at_once, begin, map_at_once

FAR = "s3://bucket"


def test_calls_on_a_bucket_are_under_way_together():
    barrier = threading.Barrier(8, timeout=30)
    assert sorted(map_at_once(FAR, lambda _: barrier.wait(), range(8))) == list(range(8))


def test_calls_on_a_local_disk_need_no_thread():
    assert set(at_once("/tmp", threading.get_ident, threading.get_ident)) == {threading.get_ident()}
    assert begin("/tmp", threading.get_ident)() == threading.get_ident()


def test_nested_calls_that_outnumber_the_threads_finish_in_order():
    def row(first):
        return map_at_once(FAR, lambda second: first * 50 + second, range(50))

    assert [number for numbers in map_at_once(FAR, row, range(100)) for number in numbers] == list(range(5000))


def test_a_failure_is_raised_only_once_the_other_calls_have_ended():
    began, ended = threading.Event(), threading.Event()

    def fail():
        began.wait(30)
        raise KeyError

    def outlast():
        began.set()
        ended.wait(0.05)
        ended.set()
        raise ValueError

    with pytest.raises(KeyError):
        at_once(FAR, fail, outlast)
    assert ended.is_set()


def test_a_call_that_was_begun_is_made_once():
    made = []
    result = begin(FAR, lambda: made.append(1) or len(made))
    assert (result(), result(), made) == (1, 1, [1])
