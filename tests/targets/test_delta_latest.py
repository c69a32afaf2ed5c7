"""A process that follows a Delta log by its new entries sees what deltalake sees."""

import time

import pyarrow as pa
import pytest
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake

from bulkfence.storage import Storage
from bulkfence.storage.delta import entry_url, storage_options
from bulkfence.targets.delta.latest import latest_state


class Log:
    def __init__(self, location):
        self.location, self.storage = location, Storage()
        self.store, self._options = self.storage.at(location), storage_options(self.storage, location)

    def append(self, transaction=None, column="a"):
        transactions = [] if transaction is None else [Transaction("app", transaction)]
        write_deltalake(
            self.location,
            pa.table({column: [1]}),
            mode="append",
            schema_mode="merge",
            commit_properties=CommitProperties(app_transactions=transactions),
            storage_options=self._options,
        )

    def theirs(self):
        return DeltaTable(self.location, storage_options=self._options)

    def latest(self, **options):
        return latest_state(self.storage, self.location, **options)

    def require_agreement(self):
        ours, theirs = self.latest(), self.theirs()
        assert (ours.version, ours.transaction_version("app")) == (theirs.version(), theirs.transaction_version("app"))
        assert (ours.schema, ours.configuration) == (pa.schema(theirs.schema()), theirs.metadata().configuration)
        assert sorted(ours.adds["path"].to_pylist()) == sorted(theirs.get_add_actions()["path"].to_pylist())


@pytest.fixture(params=["disk", "s3"])
def log(request, tmp_path):
    made = Log(f"{request.getfixturevalue('bucket') if request.param == 's3' else tmp_path}/a table")
    made.append(transaction=0)
    made.require_agreement()
    return made


def test_random_changes_by_another_writer(log, draw, effort):
    changes = [
        lambda step: log.append(),
        lambda step: log.append(transaction=step),
        lambda step: log.append(column=f"c{step}"),
        lambda step: log.theirs().alter.set_table_properties({"delta.checkpointInterval": str(step + 2)}),
        lambda step: log.theirs().create_checkpoint(),
        lambda step: log.theirs().optimize.compact(),
    ]
    for step in range(20 * effort):
        draw.choices(changes, [4, 4, 1, 1, 1, 1])[0](step)
        if draw.random() < 0.5:
            log.require_agreement()
    log.require_agreement()


@pytest.mark.parametrize("count", [16, 17])
def test_many_new_entries(log, count):
    for number in range(count):
        log.append(transaction=number + 1)
    log.require_agreement()


def test_a_table_that_was_made_anew(log):
    log.store.delete_folder(log.location)
    log.append(column="b")
    log.append(column="b")
    log.require_agreement()


@pytest.mark.parametrize("gone", [(0, 1), (1,)])
def test_entries_that_log_clean_up_has_taken(log, gone):
    for number in range(3):
        log.append(transaction=number + 1)
    log.theirs().create_checkpoint()
    log.store.delete(entry_url(log.location, version) for version in gone)
    log.require_agreement()


def test_an_earlier_state_keeps_its_own_version(log):
    earlier = log.latest()
    log.append(transaction=5)
    log.require_agreement()
    assert (earlier.version, earlier.transaction_version("app"), len(earlier.adds)) == (0, 0, 1)


def test_only_a_look_after_the_moment_stands_in_for_a_new_one(log):
    before_look = time.monotonic()
    log.latest()
    log.append()
    assert (log.latest(since=before_look).version, log.latest(since=time.monotonic()).version) == (0, 1)
