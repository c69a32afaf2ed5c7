"""Which records a resubmit takes, and the note of them that it leaves for the next."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from bulkfence.engines.client import EngineClient
from bulkfence.errors import Refused
from bulkfence.formats.source import Source
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.plans import Plan, Resubmission
from bulkfence.load.feeds.fates import Fate
from bulkfence.load.resubmit.advice import FOR_A_WHOLE_SOURCE
from bulkfence.load.resubmit.family import Family
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Table
from bulkfence.tables.lineage import SOURCE_LINE, lineage_of
from bulkfence.work.rejects.corrected_files import CorrectedFiles, MatchCorrections, MatchedFile, StoreCorrections

_RECORDS_NAMED = 5


def pass_over_landed(
    family: Family, fates: Sequence[Fate], plan: Plan, engines: Callable[[], EngineClient]
) -> Resubmission:
    """Mark in each file the records that have landed before. If no others are left, no file is loaded."""
    loading = [(fate, fate.source) for fate in fates if fate.source]
    if not loading:
        return Resubmission(family.first_generation)
    sources = [source for _, source in loading]
    bad_files = {url for member in family.members for url in member.bad_files.values()}

    def place_of(source: Source) -> str | None:
        if source.file.url in bad_files:
            return source.file.url
        return None if source.file.url in plan.spec.alternatives else source.corrects

    places = list(map(place_of, sources))
    request = MatchCorrections(_files(plan, sources), places, family.members, plan.generation, plan.spec.force)
    matched = engines().call(request).value
    if not plan.spec.force:
        _require_corrections(sources, matched, family.folders[0].load_id)
    hint = _hint(sources, matched)
    if not any(file.matches for file in matched):
        for fate, _ in loading:
            fate.source = fate.state = None
        return Resubmission(family.first_generation, ignored=sum(len(file.passed_over) for file in matched), hint=hint)
    for (fate, source), file in zip(loading, matched, strict=True):
        fate.source = _marked(source, file, plan.table)
    return Resubmission(family.first_generation, tuple(tuple(file.matches) for file in matched), hint=hint)


def _require_corrections(sources: Sequence[Source], matched: Sequence[MatchedFile], load_id: str) -> None:
    """Refuse a copy of a whole source, or of another load's bad file. One added record is no sign of the first."""
    new = sum(len(file.new) for file in matched)
    for source, file in sorted(zip(sources, matched, strict=True), key=lambda pair: -len(pair[1].new)):
        if file.new and file.open_rejects and len(file.new) == len(file.matches) and not file.passed_over:
            raise Refused(
                f"No record of {source.file.url} is like a reject of load {load_id}. If it corrects another load's, "
                "give that load's id. To load these records as new, and leave the rejects open, pass --force."
            )
        if new > file.room_for_new + 1:
            raise Refused(
                f"{source.file.url} has {len(file.new):,} records that are like no reject of load {load_id}, "
                f"so the table may have them already. {FOR_A_WHOLE_SOURCE}"
            )


def _marked(source: Source, file: MatchedFile, table: Table) -> Source:
    if file.matches and SOURCE_LINE in lineage_of(table):
        lines = {match.seq: match.line for match in reversed(file.matches)}
        source = replace(source, original_lines=tuple(map(lines.get, range(file.matches[-1].seq + 1))))
    if file.passed_over:
        source = replace(source, passed_over=tuple(file.passed_over), layout=replace(source.layout, can_split=False))
    return source


def _hint(sources: Sequence[Source], matched: Sequence[MatchedFile]) -> str | None:
    def sentence(what: str, seqs: Sequence[Sequence[int]]) -> str:
        places = [(source, seq) for source, found in zip(sources, seqs, strict=True) for seq in found]
        named = ", ".join(f"record {seq + 1} of {source.file.url}" for source, seq in places[:_RECORDS_NAMED])
        more = f" and {len(places) - _RECORDS_NAMED:,} more" if len(places) > _RECORDS_NAMED else ""
        return f"{what}: {named}{more}." if places else ""

    passed_over = [
        sentence("Passed over as edited after landing", [file.edited for file in matched]),
        sentence("Passed over as given more often than rejected", [file.copies for file in matched]),
    ]
    advice = "Pass --force to load these as well." if any(passed_over) else ""
    new = sentence("Like no reject, and so taken as new", [file.new for file in matched])
    return " ".join(filter(None, [*passed_over, advice, new])) or None


def store_corrections(
    engines: EngineClient, folder: LoadFolder, plan: Plan, error_files: Mapping[int, FileInfo]
) -> FileInfo | None:
    """For a resubmit, write the file of the records that it takes, and return it as a manifest names it."""
    if plan.resubmission is None:
        return None
    located = {error_table: folder.located(file) for error_table, file in error_files.items()}
    files = _files(plan, plan.sources)
    stored = engines.call(
        StoreCorrections(files, plan.resubmission.matches, located, folder.url, plan.generation)
    ).value
    folder.keep_private([folder.located(stored).url])
    return stored


def _files(plan: Plan, sources: Sequence[Source]) -> CorrectedFiles:
    return CorrectedFiles(sources, plan.spec.offered(plan.table), plan.spec.parse_options)
