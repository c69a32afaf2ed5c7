"""A load's options: the one definition behind flags, job file keys, keywords and the manual's tables."""

from typing import Any, Literal, TypeVar, get_args

from msgspec.structs import replace
from pydantic import BaseModel, ValidationError

from bulkfence.errors import Refused, did_you_mean
from bulkfence.ledger.plans import LoadSpec, Mode
from bulkfence.load.job.durations import parse_duration
from bulkfence.load.job.limit import RejectLimit
from bulkfence.load.job.option_values import (
    Amount,
    Conditions,
    Duration,
    FieldNumber,
    FieldNumbers,
    Formulas,
    Path,
    Texts,
    Topic,
    option,
    switch,
)
from bulkfence.load.job.read_options import ReadOptions
from bulkfence.sizes import parse_size
from bulkfence.tables.definition import Column
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.shaping import UNSHAPED, Shaping

_PLAIN_PROBLEMS = {
    "int_parsing": "give a whole number",
    "int_from_float": "give a whole number",
    "int_type": "give a whole number",
    "bool_parsing": "give true or false",
    "bool_type": "give true or false",
    "string_type": "give one piece of text",
    "list_type": "give a list",
    "model_type": "give keys and values",
}


class LoadOptions(ReadOptions):
    ddl: Path | None = option(
        Topic.LOAD, "FILE", "If the table is missing, create it with the statements in this file."
    )
    infer: bool = switch(Topic.LOAD, "If the table is missing, create it with columns that fit the data.")
    lineage: bool = switch(
        Topic.LOAD, "Give an inferred table the columns _source_file, _source_line, _load_id and _loaded_at."
    )
    mode: Mode | None = option(Topic.LOAD, "", "Say what each record does to the table. The default is insert.")
    replace_where: str | None = option(Topic.LOAD, "CONDITION", "Replace only the rows that meet this condition.")
    max_rejects: Amount | None = option(
        Topic.LOAD,
        "LIMIT",
        "Fail if there are more rejects than this: a number, a share such as 2%, or unlimited. "
        "By default a load fails if all its records are rejected, or more than 10 and more than 5%.",
    )
    dry_run: bool = switch(Topic.LOAD, "Read, check and write the bad files, but change no table and create none.")
    load_id: str | None = option(
        Topic.LOAD, "NAME", "Give the load a name of your own. Using it again resumes or skips that load."
    )
    split_size: Amount | None = option(
        Topic.LOAD,
        "SIZE",
        "Store a recovery point after this much source, such as 64MiB. It never changes the result. "
        "The default is from 8 to 256 MiB, by the size of the load.",
    )

    every: Duration | None = option(Topic.FILES, "TIME", "Load what is new this often, such as 30s, until stopped.")
    exclude: Texts = option(Topic.FILES, "GLOB", "In folders and globs, pass over files that match this.", default=[])
    min_age: Duration | None = option(Topic.FILES, "TIME", "Leave files waiting until they are this old, such as 5m.")
    on_file_error: Literal["fail", "skip"] | None = option(
        Topic.FILES,
        "",
        "Fail on a damaged or doubtful file, which is the default, or set it aside, load the rest and exit with 4.",
    )
    duplicates: Literal["fail", "skip", "load"] = option(
        Topic.FILES,
        "",
        "Say what to do with a file that repeats another, or begins with it. The default is fail.",
        default="fail",
    )
    replace_changed: bool = switch(Topic.FILES, "If a loaded file has changed, swap its old rows for its new ones.")
    allow_changed: bool = switch(
        Topic.FILES, "If a loaded file has changed, keep its old rows and add all its new ones."
    )
    force: bool = switch(Topic.FILES, "Load files that the table already has, or let a replace leave no rows.")
    assume_loaded: bool = switch(Topic.FILES, "Only remember the files as loaded, since the table has their rows.")

    control_count: FieldNumber | None = option(
        Topic.TEXT, "N", "Check each file's count of records against field number N of its last line."
    )
    control_sum: FieldNumbers = option(
        Topic.TEXT, "COLUMN=N", "Check a column's sum in each file against field number N of its last line.", default={}
    )

    set: Formulas = option(
        Topic.COLUMNS, "COLUMN=FORMULA", "Work out a column from fields, as in 'sku = upper(:sku)'.", default={}
    )
    fields: str | None = option(
        Topic.COLUMNS, "LIST", "Declare the source's fields where they are not the table's, as in 'a INT, b VARCHAR'."
    )
    allow_missing: bool = switch(
        Topic.COLUMNS, "Load NULL into columns that the source lacks and that have no DEFAULT."
    )
    new_fields: Literal["leave", "add", "fail"] | None = option(
        Topic.COLUMNS,
        "",
        "Say what becomes of a field that has no column. The default is to leave it out and report it.",
    )

    where: Conditions = option(
        Topic.CHANGES,
        "CONDITION",
        "Ignore the records that do not meet this condition, such as ':quantity > 0'.",
        default=[],
    )
    delete_when: Conditions = option(
        Topic.CHANGES, "CONDITION", "Upsert, but let a record that meets this condition delete its key.", default=[]
    )
    order_by: str | None = option(
        Topic.CHANGES,
        "COLUMN",
        "Apply records in this column's order, and ignore any that is older than its row or its delete.",
    )
    absent: Literal["keep", "null"] | None = option(
        Topic.CHANGES, "", "In an upsert or update from JSON, say what becomes of a column whose key a record lacks."
    )

    def parse_options(self) -> ParseOptions:
        footer = self.footer or (1 if self.control_count or self.control_sum else 0)
        return replace(super().parse_options(), footer=footer, control_sums=self.control_sum)

    def spec(self) -> LoadSpec:
        RejectLimit(self.max_rejects)  # refuses a malformed one
        mode = self.mode or ("replace" if self.replace_where else "upsert" if self.delete_when else "insert")
        if self.delete_when and mode != "upsert":
            raise Refused(f"delete_when goes with the mode upsert, not {mode}.")
        if self.replace_where and mode != "replace":
            raise Refused(f"replace_where goes with the mode replace, not {mode}. Leave the mode out.")
        if self.absent and mode not in ("upsert", "update"):
            raise Refused(f"absent goes with the modes upsert and update, not {mode}. Leave it out.")
        if self.new_fields == "add" and (mode == "delete" or self.assume_loaded):
            what = "assume_loaded" if self.assume_loaded else "the mode delete"
            raise Refused(f"new_fields add does not go with {what}, which stores no field.")
        if self.replace_changed and self.allow_changed:
            raise Refused("Give replace_changed or allow_changed, not both.")
        if self.replace_changed and mode != "insert":
            raise Refused(f"replace_changed goes with the mode insert. The mode {mode} applies all of a changed file.")
        if self.assume_loaded and (mode == "replace" or self.replace_changed or self.every):
            raise Refused("assume_loaded changes no row, so it does not go with a replace or with every.")
        if len(self.delete_when) > 1:
            raise Refused("Give delete_when once, with its conditions joined by AND or OR.")
        where = " AND ".join(f"({text}\n)" for text in self.where) if len(self.where) > 1 else "".join(self.where)
        shaping = Shaping(sets=self.set, where=where or None, delete_when="".join(self.delete_when) or None)
        return LoadSpec(
            parse_options=self.parse_options(),
            mode=mode,
            allow_missing=self.allow_missing,
            force=self.force,
            allow_changed=self.allow_changed,
            dry_run=self.dry_run,
            replace_where=self.replace_where,
            order_by=self.order_by,
            fields=_fields(self.fields) if self.fields else (),
            shaping=UNSHAPED if shaping == UNSHAPED else shaping,
            absent=self.absent,
            new_fields=self.new_fields,
            allow_missing_keys=self.infer,
            on_file_error=self.on_file_error or ("skip" if self.every else "fail"),
            duplicates="load" if self.assume_loaded else self.duplicates,
            assume_loaded=self.assume_loaded,
            replace_changed=self.replace_changed,
            min_age=parse_duration(self.min_age, "min_age") if self.min_age else 0,
            is_round=self.every is not None,
        )

    def split_bytes(self) -> int | None:
        return parse_size(self.split_size, "split_size") if self.split_size else None


def _fields(text: str) -> tuple[Column, ...]:
    from bulkfence.tables.ddl import columns_from  # only such a load needs sqlglot

    return columns_from(text, "fields")


_Options = TypeVar("_Options", bound=BaseModel)


def validated(model: type[_Options], values: dict[str, Any], where: str = "") -> _Options:
    try:
        return model(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in first["loc"])
        if first["type"] == "missing":
            raise Refused(f"{where}{key} is missing.") from None
        if first["type"] == "extra_forbidden":
            for part in first["loc"][:-1]:
                model = get_args(model.model_fields[part].annotation)[0] if isinstance(part, str) else model
            advice = did_you_mean(key, model.model_fields) or f"The options are {', '.join(model.model_fields)}."
            raise Refused(f"{where}There is no option {key}. {advice}") from None
        problem = first["msg"].removeprefix("Value error, ").replace("Input should be", "give")
        problem = _PLAIN_PROBLEMS.get(first["type"], problem)
        given = first["input"]
        shown = ", ".join(map(repr, given)) if isinstance(given, list) and given else repr(given)
        raise Refused(f"{where}{key} cannot be {shown}: {problem[0].lower()}{problem[1:]}.") from None
