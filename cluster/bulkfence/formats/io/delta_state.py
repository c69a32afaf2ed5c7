"""What a Delta log says of one version of its table, whether that is a load's source or its target."""

import copy
import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, Self, TypeVar

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from bulkfence.errors import Refused
from bulkfence.formats.io.delta_pointer import noting_hidden_pointer
from bulkfence.storage import Storage
from bulkfence.storage.delta import storage_options, table_uri
from bulkfence.tables.column_mapping import ColumnMapping, MappedField

PHYSICAL_NAME, FIELD_ID = "delta.columnMapping.physicalName", "delta.columnMapping.id"
PARTS = {"array": {"element": "elementType"}, "map": {"key": "keyType", "value": "valueType"}}
"""For the nested types but struct: what `Type` calls each part, and its key in a Delta schema."""

_FIRST_WITH_FEATURES = 7
_WRITER_VERSIONS = {
    "appendOnly": 2,
    "invariants": 2,
    "checkConstraints": 3,
    "changeDataFeed": 4,
    "generatedColumns": 4,
    "columnMapping": 5,
    "identityColumns": 6,
}
"""Before there were table features, each writer version brought these."""
_READABLE = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),
}
_SHREDDING = {"variantShredding", "variantShredding-preview"}
_COLOURED_ARROW = re.compile(r"\s*\x1b\[31m.\x1b\[0m")
"""deltalake puts one before each cause of an error."""
_BACKTRACE = re.compile(r"\n\s*0: .*", re.DOTALL)
_ESCAPED_BYTES = re.compile(rb"(?:\\u00[0-9A-F]{2})+")
"""How deltalake writes a binary partition value. It reads one back without undoing that, since Spark writes the bytes."""
_Answer = TypeVar("_Answer")


class DeltaState:
    """It never changes. Making one and asking it raise deltalake's errors."""

    def __init__(self, storage: Storage, location: str, version: int | None = None) -> None:
        """The latest version, unless one is given."""
        self.location, options = location, storage_options(storage, location)
        self._open = functools.partial(DeltaTable, table_uri(location), storage_options=options)
        delta = self._opened_at(version)
        self._delta: DeltaTable | None = delta
        self.version: int = delta.version()
        self.metadata, self.protocol = delta.metadata(), delta.protocol()
        self.configuration: dict[str, str] = self.metadata.configuration
        self.partitioned_by = tuple(self.metadata.partition_columns)
        self.schema = pa.schema(delta.schema().to_arrow())
        self.logged_schema: Any = json.loads(delta.schema().to_json())
        """As the protocol spells it."""
        self.reader_features = _feature_names(self.protocol.reader_features)
        self.writer_features = _feature_names(self.protocol.writer_features)
        """These two include what an older protocol version implies."""
        if (writer := self.protocol.min_writer_version) < _FIRST_WITH_FEATURES:
            self.writer_features = [name for name, least in _WRITER_VERSIONS.items() if least <= writer]
        if self.protocol.min_reader_version == 2:
            self.reader_features = ["columnMapping"]
        self._transactions: dict[str, int | None] = {}

    def at_later_version(self, version: int, transactions: Mapping[str, int]) -> Self:
        """The state after entries that change neither metadata nor protocol. Its files are read only if asked for."""
        later = copy.copy(self)
        later.version, later._transactions, later._delta = version, {**self._transactions, **transactions}, None
        vars(later).pop("adds", None)
        return later

    def is_set(self, property_: str) -> bool:
        return self.configuration.get(property_, "").lower() == "true"

    def is_active(self, feature: str, property_: str) -> bool:
        """Whether the protocol has the feature, and the property turns it on."""
        return feature in self.writer_features and self.is_set(property_)

    @functools.cached_property
    def column_mapping(self) -> ColumnMapping:
        mode = self.configuration.get("delta.columnMapping.mode", "").lower()
        by: Literal["name", "id", "none"] = "id" if mode == "id" else "name" if mode == "name" else "none"
        by = by if "columnMapping" in self.reader_features else "none"
        return ColumnMapping(by, mapped_fields(self.logged_schema, is_mapped=by != "none"))

    @functools.cached_property
    def primitive_types(self) -> set[str]:
        return primitive_types(self.logged_schema)

    @functools.cached_property
    def adds(self) -> pa.Table:
        """The live files, oldest first. Partition values go by the table's names, and statistics by physical ones."""
        try:
            adds = pa.table(self._ask(lambda delta: delta.get_add_actions(flatten=False)))
        except ValueError as error:  # such as a NULL partition value in a NOT NULL column
            raise DeltaError(f"The log's files do not fit its schema: {error}") from error
        return adds.sort_by([("modification_time", "ascending"), ("path", "ascending")]) if len(adds) else adds

    def transaction_version(self, application: str) -> int | None:
        if application not in self._transactions:
            self._transactions[application] = self._ask(lambda delta: delta.transaction_version(application))
        return self._transactions[application]

    def require_readable(self) -> None:
        known = _READABLE if "variant" in self.primitive_types else _READABLE | _SHREDDING
        if unknown := sorted(set(self.reader_features) - known):
            raise unreadable(self.location, ", ".join(unknown))

    def _ask(self, question: Callable[[DeltaTable], _Answer]) -> _Answer:
        if self._delta is not None:
            with suppress(DeltaError, FileNotFoundError):  # log clean-up may have taken files that it was read from
                return question(self._delta)
        self._delta = self._opened_at(self.version)
        return question(self._delta)

    def _opened_at(self, version: int | None) -> DeltaTable:
        with noting_hidden_pointer(self.location):
            return self._open(version=version)


def unreadable(location: str, features: str) -> Refused:
    return Refused(
        f"The Delta table {location} uses {features}, which bulkfence cannot read. "
        "Read it with another library, and give db.load() the rows."
    )


def cause_of(error: Exception) -> str:
    """One of deltalake's errors as a plain line."""
    return " ".join(_COLOURED_ARROW.sub(":", _BACKTRACE.sub("", str(error))).split()).rstrip(".")


def partition_value(logged: pa.Scalar) -> pa.Scalar:
    """The value behind one that deltalake gives for a file's partition."""
    if logged.type == pa.binary() and _ESCAPED_BYTES.fullmatch(raw := logged.as_py() or b""):
        return pa.scalar(bytes.fromhex(raw.replace(rb"\u00", b"").decode()), logged.type)
    return logged


def mapped_fields(type_: Any, *, is_mapped: bool) -> tuple[MappedField, ...]:
    """The parts of a type in a Delta schema."""
    if type_ == "variant":  # which is read as the struct that holds it
        return tuple(MappedField(name, name) for name in ("metadata", "value"))
    if isinstance(type_, str):
        return ()
    if parts := PARTS.get(type_["type"]):
        return tuple(
            MappedField(name, name, None, mapped_fields(type_[key], is_mapped=is_mapped)) for name, key in parts.items()
        )
    fields = []
    for field in type_["fields"]:
        name, marks = field["name"], field["metadata"] if is_mapped else {}
        children = mapped_fields(field["type"], is_mapped=is_mapped)
        fields.append(MappedField(name, marks.get(PHYSICAL_NAME, name), marks.get(FIELD_ID), children))
    return tuple(fields)


def logged_fields(type_: Any) -> Iterator[Any]:
    """Each struct field within a type in a Delta schema, however deep."""
    if not isinstance(type_, str):
        yield from type_.get("fields", ())
        for part in _parts_of(type_):
            yield from logged_fields(part)


def primitive_types(type_: Any) -> set[str]:
    return {type_} if isinstance(type_, str) else set().union(*map(primitive_types, _parts_of(type_)))


def _parts_of(type_: Any) -> list[Any]:
    if parts := PARTS.get(type_["type"]):
        return [type_[key] for key in parts.values()]
    return [field["type"] for field in type_["fields"]]


def _feature_names(reported: list[str] | None) -> list[str]:
    """deltalake may report a feature under another name than the protocol gives it."""
    return ["timestampNtz" if name.lower() == "timestampwithouttimezone" else name for name in reported or ()]
