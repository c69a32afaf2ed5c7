"""The records that a load has rejected, and how far its resubmits have brought each."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from bulkfence.storage import FileInfo, Storage
from bulkfence.work.rejects.corrections import CORRECTIONS, LANDED, first_id, read_columns, rows_of


@dataclass(frozen=True)
class Member:
    """A load of a family."""

    generation: str
    error_files: Mapping[int, FileInfo]
    corrections: FileInfo | None
    bad_files: Mapping[tuple[int, str], str]
    """By error table and source."""
    swapped: Collection[str] = ()
    """The sources whose rows from this load have left the table since."""


@dataclass(slots=True, eq=False)
class Delivered:
    """A record that was rejected once."""

    id: int
    line: int | None
    forms: list[bytes]
    """Its bytes as they were delivered, and then as each resubmit took them."""
    has_landed: bool = False
    values: int | None = None
    """The hash of the values that it landed with."""

    @property
    def rejected_forms(self) -> list[bytes]:
        return self.forms if self.values is None else self.forms[:-1]


@dataclass
class FamilyRecords:
    by_id: dict[int, Delivered] = field(default_factory=dict)
    by_place: dict[str, list[Delivered]] = field(default_factory=lambda: defaultdict(list))
    """By the URL of a source or of a bad file, those that it held, in its order."""

    @classmethod
    def read(cls, storage: Storage, members: Sequence[Member]) -> "FamilyRecords":
        records = cls()
        for member in members:
            if member.corrections:
                records._add_corrections(storage, member, member.corrections)
            else:
                records._add_rejects(storage, member, is_first=member is members[0])
        return records

    def _add_rejects(self, storage: Storage, member: Member, *, is_first: bool) -> None:
        for error_table, file in member.error_files.items():
            rejects = rows_of(read_columns(storage, file, ["SourceFile", "SourceLine", "Record"]))
            for id_, (source, line, text) in enumerate(rejects, first_id(member.generation, error_table)):
                record = self.by_id[id_] = Delivered(id_, line if is_first else None, [text])
                self.by_place[source].append(record)
                self.by_place[member.bad_files[error_table, source]].append(record)

    def _add_corrections(self, storage: Storage, member: Member, file: FileInfo) -> None:
        files_of_rejects = {
            error_table: read_columns(storage, error_file, ["SourceFile"]).column(0).to_pylist()
            for error_table, error_file in member.error_files.items()
        }
        for id_, source, line, values, text, error_table, row in rows_of(
            read_columns(storage, file, CORRECTIONS.names)
        ):
            if source in member.swapped:
                continue
            record = self.by_id.get(id_)
            if record is None:
                record = self.by_id[id_] = Delivered(id_, line, [text or b""])
                self.by_place[source].append(record)
            if text is not None and text != record.forms[-1]:
                record.forms.append(text)
            if error_table == LANDED:
                record.has_landed, record.values = True, values
            else:
                self.by_place[member.bad_files[error_table, files_of_rejects[error_table][row]]].append(record)
