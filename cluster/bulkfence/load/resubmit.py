"""What a load of corrected bad files takes over from the load that wrote them."""

from collections.abc import Sequence

from msgspec.structs import replace

from bulkfence.errors import Refused
from bulkfence.formats.registry import spec_of
from bulkfence.formats.source import Layout, Source
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.records import LoadSpec, Plan, Report
from bulkfence.load.job.options import LoadOptions
from bulkfence.load.report.rejects import bad_folder
from bulkfence.storage import FileInfo


def spec_for(
    folder: LoadFolder, plan: Plan, report: Report, files: Sequence[FileInfo], options: LoadOptions
) -> LoadSpec:
    with_rejects = {bad_files.source for bad_files in report.bad_files}
    by_folder = {
        bad_folder(folder, plan, number).rpartition("/")[2]: source
        for number, source in enumerate(plan.sources)
        if source.file.url in with_rejects
    }
    first, *others = by_folder.values()
    originals, alternatives = {}, {}
    for file in files:
        # The folder's name tells the source, also in a copy of it elsewhere.
        known = by_folder.get(file.url.rsplit("/", 2)[-2])
        originals[file.url] = known or first
        if others and not known:
            _require_alike(file, [first, *others], plan, folder)
            alternatives[file.url] = tuple({repr(source.layout): source.layout for source in others}.values())
    return replace(
        plan.spec,
        mode="insert" if plan.spec.mode == "replace" else plan.spec.mode,
        replace_where=None,
        force=False,
        allow_changed=False,
        dry_run=options.dry_run,
        absent=(options.absent or plan.spec.absent) if plan.spec.updates_by_key else None,
        resubmits=folder.load_id,
        originals=originals,
        alternatives=alternatives,
    )


def _require_alike(file: FileInfo, sources: Sequence[Source], plan: Plan, folder: LoadFolder) -> None:
    """Refuse a bad file whose source is unknown, if it matters which it was.

    Spellings may differ, since the file is then refused only if one of its values depends on them.
    """
    statements = (text for group in plan.spec.groups for text in (group.when or "", *group.statements))
    names_its_source = any("source_file" in text.lower() for text in statements)
    if names_its_source or len({_shape(source.layout) for source in sources}) > 1:
        raise Refused(
            f"The rejects of load {folder.load_id} came from several files, and it matters which of them {file.url} "
            f"corrects. Put it in that file's folder in {folder.url}/."
        )


def _shape(layout: Layout) -> tuple[object, ...]:
    """All that a bad file does not show by itself."""
    if layout.header and spec_of(layout.format).has_header:
        return layout.format, layout.encoding
    return layout.format, layout.encoding, bool(layout.header), layout.delimiter, tuple(layout.present)
