"""What a load does about files that turn out otherwise than planning saw them."""

from collections.abc import Sequence

from bulkfence.engines.client import EngineClient
from bulkfence.errors import AccessFailed, Error, FilesAtFault, Refused, RowsInUse
from bulkfence.formats.source import Source
from bulkfence.ledger.file_records import FileRecord
from bulkfence.ledger.plans import FileFault, Plan, Setbacks
from bulkfence.storage import Storage, is_local
from bulkfence.work.read.compare import ChecksumFile, FileChecksums


def setbacks_after(storage: Storage, plan: Plan, error: Error) -> Setbacks | None:
    """What the next plan has to know, after an error in some of its files. None if the load has to fail instead."""
    sources = {source.file.url: source for source in plan.sources}
    faults, growing = dict(plan.setbacks.faults), list(plan.setbacks.growing)
    for url, cause in _files_at_fault(plan, error).items():
        if url not in sources or plan.spec.mode == "replace":
            return None
        if url not in growing and _has_grown(storage, sources[url]):
            growing.append(url)
        elif plan.spec.sets_files_aside or (
            _is_open(storage, sources[url].file.stored.url) and not plan.spec.resubmits
        ):
            faults[url] = FileFault(sources[url].file.stamp, cause)
        else:
            return None
    setbacks = Setbacks(faults, tuple(growing))
    return None if setbacks == plan.setbacks else setbacks


def _files_at_fault(plan: Plan, error: Error) -> dict[str, str]:
    """By URL, the cause for each file that an error is put down to."""
    if isinstance(error, FilesAtFault):
        return error.causes
    if isinstance(error, RowsInUse) and plan.swapped:
        error.source = plan.swapped[0].file.url
        return {record.file.url: error.message for record in plan.swapped}
    return {error.source: error.message} if error.source else {}


def _has_grown(storage: Storage, source: Source) -> bool:
    file = source.file.stored
    now = storage.at(file.url).stat(file.url) if is_local(file.url) else None
    return now is not None and now.size > file.size


def _is_open(storage: Storage, url: str) -> bool:
    facts = storage.at(url).facts(url) if is_local(url) else None
    return facts is not None and facts.is_open


def require_only_grown(engines: EngineClient, plan: Plan, as_read: Sequence[FileRecord | None]) -> None:
    """Raise unless each file that was written to while it was read still starts with all that was read."""
    storage = engines.home.storage
    for source, record in zip(plan.sources, as_read, strict=True):
        url, stored = source.file.url, source.file.stored
        if source.is_growing and record and record.taken and storage.at(url).stat(stored.url) != stored:
            found = engines.call(ChecksumFile(source, plan.spec.parse_options, [record.taken.spans])).value
            if not (isinstance(found, FileChecksums) and found.matches):
                raise AccessFailed(f"{url} changed while it was being read. Try again once it is finished.", source=url)


def require_swaps_land(plan: Plan, landed: Sequence[int]) -> None:
    """Refuse to swap a file's rows for none, as after a failed transfer, unless the file was named."""
    unnamed = {record.file.url for record in plan.swapped}.difference(plan.named)
    for source, count in zip(plan.sources, landed, strict=True):
        if not count and (url := source.file.url) in unnamed:
            raise Refused(
                f"{url} has changed, and no record of it lands. To delete its old rows even so, load it by its own name.",
                source=url,
            )
