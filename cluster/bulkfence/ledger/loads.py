"""A load's folder in the home: its journal, plans, recovery points and manifests."""

import os
import re
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple, TypeVar, get_args

from bulkfence.errors import Refused, WorkLost
from bulkfence.ledger import codec
from bulkfence.ledger.home import Home
from bulkfence.ledger.journal_entries import Entry
from bulkfence.ledger.manifests import Manifest
from bulkfence.ledger.moves import MergeKind
from bulkfence.ledger.plans import Plan
from bulkfence.ledger.work_documents import Decision, RecoveryPoint
from bulkfence.sizes import KIB
from bulkfence.storage import FileInfo
from bulkfence.storage.local import make_folder
from bulkfence.storage.paths import is_local
from bulkfence.storage.permissions import bar, barred_from

_Document = TypeVar("_Document")
_RESERVE_BYTES = 64 * KIB
_LOAD_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:+=@-]{0,127}")


class LastEntry(NamedTuple):
    """The end of a journal, as it was read. Whoever creates the next number owns the load."""

    number: int
    entry: Entry


class LoadFolder:
    def __init__(self, home: Home, load_id: str) -> None:
        if not _LOAD_ID.fullmatch(load_id):
            raise Refused(f"A load id has up to 128 letters, digits and . _ : + = @ -, unlike {load_id!r}.")
        self.home, self.load_id, self.url = home, load_id, f"{home.url}/loads/{load_id}"

    @property
    def given_rows(self) -> str:
        """Holds the rows of an INSERT, a DataFrame or standard input, which are the load's sources."""
        return f"{self.url}/rows"

    def last_entry(self) -> LastEntry | None:
        names = self.home.store.names(f"{self.url}/journal")
        if not names:
            return None
        number = int(names[-1].partition(".")[0])
        return LastEntry(number, codec.load(self.home.store, self._entry_url(number), Entry))

    def is_merge(self) -> bool:
        """Whether it is the folder of a merge, which users do not count among their loads."""
        last = self.last_entry() if self.load_id.rpartition("-")[2] in get_args(MergeKind) else None
        return last is not None and self.plan(last.entry.generation).spec.merges is not None

    def has_entry(self, number: int) -> bool:
        return self.home.store.stat(self._entry_url(number)) is not None

    def create_entry(self, number: int, entry: Entry) -> bool:
        return self.home.store.create(self._entry_url(number), codec.encode(entry))

    def revise_entries(self, last: int, revise: Callable[[Entry], Entry]) -> None:
        """Change what the entries up to this number say, oldest first. Their states and owners have to stay."""
        for url in map(self._entry_url, range(1, last + 1)):
            with suppress(FileNotFoundError):
                entry = codec.load(self.home.store, url, Entry)
                if (revised := revise(entry)) != entry:
                    self.home.store.write(url, codec.encode(revised))

    def _entry_url(self, number: int) -> str:
        return f"{self.url}/journal/{number:08}.json"

    def prepare(self, plan: Plan) -> None:
        """On a disk: shut out those who cannot read the sources, and set aside the room that `abort` will need."""
        self.bar_as(source.file.url for source in plan.sources)
        if plan.sources and is_local(self.url):
            with (
                self.home.store.writing(f"{self.work(plan.generation)}/reserve") as temporary,
                open(temporary, "wb") as file,
            ):
                file.write(os.urandom(_RESERVE_BYTES))  # zeros would take no room on a disk that compresses

    def bar_as(self, sources: Iterable[str]) -> None:
        """Make the folder, and shut out of it those who cannot read these files."""
        if is_local(self.url):
            make_folder(self.url)
            bar(self.url, barred_from(sources, self.url))

    def keep_private(self, urls: Iterable[str]) -> None:
        """Bar from these files whoever is barred from the folder, so that a copy of one is as private."""
        if is_local(self.url):
            mode = os.stat(self.url).st_mode
            barred = sum(bits for bits in (stat.S_IRWXG, stat.S_IRWXO) if not mode & bits)
            for url in urls:
                bar(url, barred)

    def save_plan(self, plan: Plan) -> None:
        self.home.store.write(f"{self.url}/plans/{plan.generation}.json", codec.encode(plan))

    def plan(self, generation: str) -> Plan:
        return codec.load(self.home.store, f"{self.url}/plans/{generation}.json", Plan)

    def work(self, generation: str) -> str:
        """What is needed only until the load has ended."""
        return f"{self.url}/work/{generation}"

    def errors(self, generation: str) -> str:
        """Holds the files of the error tables, and a resubmit's corrections."""
        return f"{self.url}/errors/{generation}"

    def create_point(self, generation: str, point: RecoveryPoint) -> RecoveryPoint:
        """Store a recovery point. Returns the one that counts: that of the first attempt to finish."""
        first = point.pieces[0]
        name = f"{first.source}-{point.index}-{first.extent.start}"
        if point.verdicts_digest:
            name += f"-{point.verdicts_digest}"
        return self._create_or_read(f"{self.work(generation)}/points/{name}.json", point)

    def decision(self, generation: str, name: str) -> Decision | None:
        """The one of this name that an earlier attempt has made, if any."""
        with suppress(FileNotFoundError):
            return self._read_work(self._decision_url(generation, name), Decision)
        return None

    def create_decision(self, generation: str, name: str, decision: Decision) -> Decision:
        """Store a decision. Returns the one that counts: that of the first attempt to finish."""
        return self._create_or_read(self._decision_url(generation, name), decision)

    def _decision_url(self, generation: str, name: str) -> str:
        return f"{self.work(generation)}/decisions/{name}.json"

    def _create_or_read(self, url: str, document: _Document) -> _Document:
        if self.home.store.create(url, codec.encode(document)):
            return document
        return self._read_work(url, type(document))

    def _read_work(self, url: str, kind: type[_Document]) -> _Document:
        try:
            return codec.load(self.home.store, url, kind)
        except codec.Damaged as error:
            raise WorkLost(error.message) from None

    def points(self, generation: str) -> list[RecoveryPoint]:
        """All that were stored. One that is gone or damaged counts as never made."""
        folder = f"{self.work(generation)}/points"

        def read(name: str) -> RecoveryPoint | None:
            with suppress(FileNotFoundError, WorkLost):
                return self._read_work(f"{folder}/{name}", RecoveryPoint)
            return None

        return list(filter(None, self.home.read_all(read, self.home.store.names(folder))))

    def located(self, file: FileInfo) -> FileInfo:
        """A file that a manifest names, under its whole URL."""
        return FileInfo(f"{self.url}/{file.url}", file.size, "")

    def committed_manifest(self, entry: Entry) -> Manifest | None:
        """The one that an entry's report names, if any."""
        return self.manifest(entry.report.manifest) if entry.report and entry.report.manifest else None

    def manifest_url(self, name: str) -> str:
        return f"{self.url}/manifests/{name}.json"

    def save_manifest(self, name: str, manifest: Manifest) -> None:
        self.home.store.write(self.manifest_url(name), codec.encode(manifest))

    def manifest(self, name: str) -> Manifest:
        return codec.load(self.home.store, self.manifest_url(name), Manifest)


def load_folders(home: Home) -> list[LoadFolder]:
    """The home's loads, without those of other users' private sources."""
    folders = (LoadFolder(home, name) for name in home.store.names(f"{home.url}/loads") if _LOAD_ID.fullmatch(name))
    return [folder for folder in folders if home.store.is_readable(folder.url)]
