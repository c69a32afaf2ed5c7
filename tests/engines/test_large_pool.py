"""The controller of a large pool does no more for each lease than that of a small one."""

import re
import sys
from contextlib import contextmanager
from pathlib import Path

import bulkfence
from support.simulated_pool import SimulatedPool

PACKAGE = str(Path(bulkfence.__file__).parent)


def simulate(engines, seconds):
    """Also counts the lines of the package that run."""
    pool = SimulatedPool(engines, seed=1)

    def count_line(frame, event, argument):
        pool.counts["lines"] += 1
        return count_line

    @contextmanager
    def counting():
        before = sys.gettrace()
        sys.settrace(lambda frame, *_: count_line if frame.f_code.co_filename.startswith(PACKAGE) else None)
        yield
        sys.settrace(before)

    pool.run(seconds, counting)
    return pool


def test_the_work_for_each_lease_and_each_lost_engine_does_not_grow_with_the_pool():
    small, pool = simulate(40, seconds=60).counts, simulate(2000, seconds=4)
    large = pool.counts
    assert large["leases"] > 0.9 * 2000 * 4, "every engine is kept busy"
    assert 0 < large["lines"] / large["leases"] < 1.1 * small["lines"] / small["leases"]
    assert 0 < large["saved bytes"] / large["deaths"] < 1.5 * small["saved bytes"] / small["deaths"]
    assert large["starts"] > 0.8 * large["deaths"]
    assert int(re.search(r'bulkfence_engines{state="healthy"} (\d+)', pool.last_scrape)[1]) > 1990


def test_a_large_pool_is_polled_at_a_bounded_rate():
    assert 100 * 6 < SimulatedPool(400, seed=1).run(6)["polls"] < 220 * 6
