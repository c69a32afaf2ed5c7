"""Job files: a load's sources, table, options and DML groups, in YAML."""

import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field

from bulkfence.errors import Refused
from bulkfence.ledger.plans import LoadSpec
from bulkfence.load.job.option_values import AS_LIST, Path, Texts, Topic, Variables, listed, option
from bulkfence.load.job.options import LoadOptions, validated
from bulkfence.load.job.sources import IN_MEMORY, STANDARD_INPUT
from bulkfence.load.job.variables import filled_in
from bulkfence.sizes import MIB
from bulkfence.tables.dml_group import Group

MAX_JOB_BYTES = MIB
_SPELLINGS = ("null", "decimal_separator")


class JobGroup(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    when: str | None = Field(default=None, description="A condition on the fields. Default: every record.")
    statements: Texts = Field(
        default=[], description="INSERT, UPDATE and DELETE statements over :fields. With none, records are ignored."
    )
    insert_for_missing_update: bool = Field(default=False, description="Run statement 2 only where 1 finds no row.")
    missing_rows: Literal["mark", "ignore"] = Field(default="mark", description="When a statement finds no row.")
    duplicate_rows: Literal["mark", "ignore"] = Field(default="mark", description="When an INSERT finds its key taken.")

    def as_stored(self) -> Group:
        return msgspec.convert(self.model_dump(), Group)


class JobChoice(BaseModel):
    """What says which load is meant. A caller gives these before a job file is read."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)

    into: str | None = option(Topic.LOAD, "TABLE", "Load this table.")
    job: Path | None = option(
        Topic.LOAD, "FILE", "Take the sources and options from this job file, unless they are given here."
    )
    var: Variables = option(Topic.LOAD, "NAME=VALUE", "Put this value where the job file has ${NAME}.", default={})


class Job(LoadOptions):
    """A bulkfence load."""

    sources: Annotated[list[Path], AS_LIST] = Field(description="The files, folders or globs to load.")
    into: str = Field(description="The table to load.")
    groups: list[JobGroup] = Field(
        default=[], description="Send each record to the first DML group whose `when` holds."
    )
    _derived_from: str | None = None

    def derived_from(self, digest: str | None) -> Self:
        """The same job, for rows that were read from its own table. See `LoadSpec.derived_from`."""
        job = self.model_copy()
        job._derived_from = digest
        return job

    def spec(self) -> LoadSpec:
        if self.groups and self.mode not in (None, "replace"):
            raise Refused(f"The mode {self.mode} is shorthand for a group, so it cannot be given with groups.")
        if self.groups and self.delete_when:
            raise Refused("delete_when is shorthand for a group with a DELETE, so it cannot be given with groups.")
        groups = tuple(group.as_stored() for group in self.groups)
        spec = replace(super().spec(), groups=groups)
        if STANDARD_INPUT in self.sources or IN_MEMORY in self.sources:  # which could not be tried again
            spec = replace(spec, on_file_error="fail", derived_from=self._derived_from)
        if spec.assume_loaded and IN_MEMORY in self.sources:
            raise Refused("assume_loaded only remembers files, so it does not go with a DataFrame or an Arrow stream.")
        if set(self.sources) == {IN_MEMORY} and (
            spelling := next((name for name in _SPELLINGS if getattr(self, name)), None)
        ):
            raise Refused(
                f"{spelling} is for text files, so it does not go with a DataFrame or an Arrow stream. "
                "Convert the column first, or with set."
            )
        if spec.new_fields == "add" and (spec.groups or spec.fields):
            raise Refused(
                "new_fields add does not go with groups or fields, which name all that is loaded. "
                "Add the column with ALTER TABLE and name it there. new_fields fail tells when that is needed."
            )
        if spec.replace_changed and not spec.records_only_insert:
            raise Refused("replace_changed cannot take back what an UPDATE or a DELETE did, so groups may only INSERT.")
        return spec


def job_of(keywords: Mapping[str, Any], read_text: Callable[[str], str]) -> Job:
    """The load that a call or a command describes, with the keys of any job file that it names."""
    given = {name: value for name, value in keywords.items() if value is not None}
    path, variables = os.fspath(given.pop("job", "")), validated(JobChoice, {"var": given.pop("var", None)}).var
    if path:
        return validated(Job, _read_job(read_text(path), path, variables) | given, f"{path}: ")
    if variables:
        raise Refused("--var fills in a job file, and none was given. Pass --job FILE, or leave it out.")
    if "sources" not in given:
        raise Refused("There is nothing to load. Name a file, a folder or a glob, or pass --job FILE.")
    if "into" not in given:
        if str(first := listed(given["sources"])[0]).lower().endswith((".yaml", ".yml")):
            raise Refused(f"{first} was given as a file to load. If it is a job file, pass it as --job {first}.")
        raise Refused("The load needs a table. Pass --into TABLE, with --infer or --ddl FILE if it is a new one.")
    return validated(Job, given)


def _read_job(text: str, path: str, variables: Mapping[str, str]) -> dict[str, Any]:
    """The keys and values of a job file. Its relative paths start from its own folder."""
    import yaml

    if len(text) > MAX_JOB_BYTES:
        raise Refused(f"{path} is over 1 MiB, which is too large for a job file. If it is data, give it as a source.")

    class Loader(yaml.BaseLoader):
        """Leaves every value text. YAML's own typing would make the key `null` None, and the marker NO false."""

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            keys = [str(key.value) for key, _ in node.value]
            if twice := next((key for index, key in enumerate(keys) if key in keys[:index]), None):
                raise Refused(f"{path}: the key {twice} is given twice.")
            return {
                str(key).replace("-", "_") if node is root else key: value
                for key, value in super().construct_mapping(node, deep).items()
            }

    try:
        loader = Loader(text)
        root = loader.get_single_node()
        values = loader.construct_document(root) if root else None
    except (yaml.YAMLError, RecursionError) as error:
        raise Refused(f"{path} is not YAML: {_yaml_problem(error, text)}") from None
    if not isinstance(values, dict):
        raise Refused(f"{path} must hold keys and values, such as sources: and into:.")
    values = filled_in(values, variables, path)

    def placed(value: Any) -> Any:
        is_relative = isinstance(value, str) and "://" not in value and not value.startswith("~") and value != "-"
        return os.path.join(os.path.dirname(path), value) if is_relative else value

    if "sources" in values:
        values["sources"] = [placed(source) for source in listed(values["sources"])]
    if "ddl" in values:
        values["ddl"] = placed(values["ddl"])
    return values


def _yaml_problem(error: Exception, text: str) -> str:
    mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
    if not (mark and problem):
        return " ".join(str(error).split())
    line = "".join(text.splitlines()[mark.line : mark.line + 1])
    advice = " Inside [ ] or { }, put a value that has a variable in quotes." if "${" in line else ""
    return f"at line {mark.line + 1}, column {mark.column + 1}, {problem}.{advice}"
