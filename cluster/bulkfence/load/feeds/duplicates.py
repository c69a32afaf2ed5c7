"""Finds the files of a load that have the same bytes as another, of the table or of the load."""

from collections import Counter
from collections.abc import Sequence

from bulkfence.engines.client import EngineClient
from bulkfence.errors import Refused
from bulkfence.formats.source import Span
from bulkfence.ledger.file_records import FileRecord
from bulkfence.ledger.history import History, LargestAlike
from bulkfence.ledger.plans import LoadSpec
from bulkfence.load.feeds.fates import Fate
from bulkfence.work.read.blame import Failure
from bulkfence.work.read.compare import ChecksumFile, FileChecksums
from bulkfence.work.read.inspect_sources import Finding


def settle_duplicates(fates: Sequence[Fate], history: History, spec: LoadSpec, engines: EngineClient) -> None:
    """Fail, set aside or skip each copy, as --duplicates says. Only files whose fingerprints agree are read."""
    if not spec.checks_sources or spec.mode != "insert" or spec.duplicates == "load":
        return
    loading = [(fate, fate.finding) for fate in fates if fate.source and fate.finding and not fate.arrival.is_given]
    _hold_possible_copies(loading, history, spec)
    finished = [(fate, finding) for fate, finding in loading if fate.source and not fate.source.is_growing]
    stored = history.by_content(key for _, finding in finished for key in finding.fingerprint.keys)
    in_load = Counter(finding.fingerprint.key for _, finding in loading)
    swapped = {fate.swaps.id for fate in fates if fate.swaps}

    suspects, requests = [], []
    for fate, finding in loading:
        not_others = swapped | {fate.record.id} if fate.record else swapped
        alike = [record for key in finding.fingerprint.keys for record in stored.get(key, ())]
        alike = [record for record in alike if record.id not in not_others and _spans_of(record)]
        if fate.source and (alike or in_load[finding.fingerprint.key] > 1):
            suspects.append((fate, finding, alike))
            starts = {_spans_of(record)[:count] for record in alike for count in _telling_counts(record, finding)}
            requests.append(ChecksumFile(finding.source, finding.parse_options, starts, goes_on=spec.sets_files_aside))

    first_with: dict[str, Fate] = {}
    for (fate, finding, alike), found in zip(suspects, engines.call_all(requests), strict=True):
        if isinstance(found, Failure):
            fate.fail(spec, found.error)
        elif found.has_records:
            same = [(record.file.url, record.id) for record in alike if _is_same(record, finding, found)]
            if (first := first_with.setdefault(found.whole, fate)) is not fate:
                same.append((first.arrival.url, first.record.id if first.record else first.new_id))
            _settle(fate, [(url, id_) for url, id_ in same if not _are_parts(url, fate.arrival.url)], spec)
            if first is fate and not fate.source:
                del first_with[found.whole]


def _settle(fate: Fate, same: list[tuple[str, str]], spec: LoadSpec) -> None:
    """`same` has the URL and the id of each file with the same bytes."""
    if not same or fate.source is None:
        return
    url, id_ = same[0]
    begun = 0 if fate.record and fate.record.copy_of else fate.source.begin.records
    if begun or fate.swaps:  # skipping it would leave rows that stand for nothing
        rows = f"Its first {begun:,} records are in the table twice" if begun else "Its old rows are in the table"
        advice = f"{rows}: undo their load, or pass --duplicates load."
    elif spec.duplicates == "skip":
        fate.source, fate.copy_of, fate.cause = None, id_, f"It has the same bytes as {url}, and was skipped."
        return
    else:
        advice = "Pass --duplicates skip if it was sent again, or --duplicates load if its rows are new."
    fate.fail(spec, Refused(f"{fate.arrival.url} has the same bytes as {url}. {advice}"))


def _hold_possible_copies(loading: Sequence[tuple[Fate, Finding]], history: History, spec: LoadSpec) -> None:
    """A new file that is still being written waits while it could be the start of a copy."""
    growing = [(fate, finding) for fate, finding in loading if finding.source.is_growing and finding.fingerprint.first]
    if not growing:
        return
    largest = history.by_first_line(first.checksum for _, finding in growing if (first := finding.fingerprint.first))
    for fate, finding in sorted(loading, key=lambda pair: (pair[1].source.is_growing, -pair[1].fingerprint.size)):
        if (first := finding.fingerprint.first) and fate.source:
            other = largest.get(first.checksum)
            if other is None or other.size < finding.fingerprint.size:
                largest[first.checksum] = LargestAlike(finding.fingerprint.size, fate.arrival.url)
            elif fate.source.is_growing and not fate.source.begin.records:
                fate.wait(spec, f"It is still being written, and starts as {other.url} does.")


def _spans_of(record: FileRecord) -> tuple[Span, ...]:
    return record.taken.spans if record.taken and record.taken.end.records else ()


def _telling_counts(record: FileRecord, finding: Finding) -> list[int]:
    """How many of a known file's spans could cover a copy: all, or those of the file before it grew."""
    spans, source = _spans_of(record), finding.source
    if record.taken and record.taken.fingerprint.size == source.file.size:
        return [len(spans)]
    length = source.file.size if source.end is None else source.end
    return [count for count, span in enumerate(spans, 1) if span.end == length or source.is_stream]


def _is_same(record: FileRecord, finding: Finding, found: FileChecksums) -> bool:
    spans = _spans_of(record)
    matching = [spans[:count] for count in _telling_counts(record, finding) if spans[:count] in found.matches]
    # Of a file that waits, the table has only the records that were whole.
    return any(start[-1].end == found.length or (start == spans and record.state == "waiting") for start in matching)


def _are_parts(url: str, other: str) -> bool:
    """Whether two files are parts of one export, which may well have the same rows."""
    folder, _, name = url.rpartition("/")
    other_folder, _, other_name = other.rpartition("/")
    return folder == other_folder and name.startswith("part-") and other_name.startswith("part-")
