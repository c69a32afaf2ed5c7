"""PRIMARY KEY, UNIQUE, CHECK and REFERENCES, from DDL."""

from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace
from sqlglot import exp

from bulkfence.errors import Refused
from bulkfence.tables.definition import Constraint, Reference, Table
from bulkfence.tables.types import INTEGER_BYTES, Type

_ENFORCED_ACTIONS = {f"ON {event} {action}" for event in ("DELETE", "UPDATE") for action in ("RESTRICT", "NO ACTION")}


@dataclass
class Constraints:
    """A table's constraints as they were written. Their names are not yet checked."""

    keys_and_checks: list[Constraint] = field(default_factory=list)
    references: list[Reference] = field(default_factory=list)

    def take(self, clause: exp.Expr, column: str | None = None, called: str | None = None) -> bool:
        """Note a clause of a column or of the table. False unless it is a constraint that we enforce as written."""
        own = [column] if column else [name.name for name in clause.expressions]
        if clause.args.get("options") and not isinstance(clause, exp.Reference):
            return False
        match clause:
            case exp.Constraint():
                return all(self.take(part, called=clause.name) for part in clause.expressions)
            case exp.PrimaryKey() | exp.PrimaryKeyColumnConstraint():
                self.keys_and_checks.append(Constraint("PRIMARY KEY", tuple(own), name=called))
            case exp.UniqueColumnConstraint() if not (clause.args.get("nulls") or clause.args.get("on_conflict")):
                names = own if column else [name.name for name in (clause.this.expressions if clause.this else ())]
                self.keys_and_checks.append(Constraint("UNIQUE", tuple(names), name=called))
            case exp.CheckColumnConstraint():
                self.keys_and_checks.append(Constraint("CHECK", condition=clause.this.sql("duckdb"), name=called))
            case exp.ForeignKey() | exp.Reference() if not (clause.args.get("delete") or clause.args.get("update")):
                target = clause.args.get("reference", clause)
                parent = target.find(exp.Table)
                if (
                    parent.db
                    or not {option.upper() for option in target.args.get("options") or ()} <= _ENFORCED_ACTIONS
                ):
                    return False
                theirs = tuple(name.name for name in target.this.expressions)
                self.references.append(Reference(tuple(own), parent.name, theirs))
            case _:
                return False
        return True

    def checked(self, table: Table) -> list[Constraint]:
        """The keys and checks, with columns as the table spells them. Refuses one that cannot be enforced."""
        if sum(key.kind == "PRIMARY KEY" for key in self.keys_and_checks) > 1:
            raise Refused(
                f"Table {table.name} has more than one PRIMARY KEY. For one key of several columns, write PRIMARY KEY (a, b)."
            )
        for check in (check for check in self.keys_and_checks if check.condition):
            from bulkfence.tables.conditions import require_enforceable  # brings in DuckDB

            require_enforceable(table, check.condition)
        return [
            constraint if constraint.condition else replace(constraint, columns=_key(table, constraint.columns))
            for constraint in self.keys_and_checks
        ]

    def with_references(self, table: Table, find_table: Callable[[str], Table]) -> Table:
        """The table with these references, once their names are checked."""
        parents = (
            table if reference.table.lower() == table.name.lower() else find_table(reference.table)
            for reference in self.references
        )
        references = (
            _resolved(reference, table, parent) for reference, parent in zip(self.references, parents, strict=True)
        )
        return replace(table, references=tuple(references))


def _key(table: Table, names: list[str] | tuple[str, ...]) -> tuple[str, ...]:
    columns = [table.column(name) for name in names]
    if not columns or len(set(columns)) < len(columns):
        raise Refused(f"A key of table {table.name} has to name one or more columns, and none of them twice.")
    if nested := next((column for column in columns if column.type.is_nested), None):
        raise Refused(f"{nested.name} cannot be part of a key: it is {nested.type}.")
    return tuple(column.name for column in columns)


def _resolved(reference: Reference, table: Table, parent: Table) -> Reference:
    """The reference, checked, and with its columns in the order of the parent's key."""
    if (table.is_database or parent.is_database) and _database_of(table) != _database_of(parent):
        raise Refused("A reference to or from a table on a server must stay within its database.")
    ours = _key(table, reference.columns)
    theirs = _key(parent, reference.key) if reference.key else parent.primary_key
    key = next((key for key in parent.keys if set(key) == set(theirs)), None)
    if key is None or len(ours) != len(key):
        raise Refused(f"REFERENCES must name the PRIMARY KEY or a UNIQUE key of {parent.name}, column for column.")
    ours = tuple(ours[theirs.index(name)] for name in key)
    for own, other in zip(map(table.column, ours), map(parent.column, key), strict=True):
        if _family(own.type) != _family(other.type):
            raise Refused(
                f"{own.name} is {own.type}, and cannot refer to {parent.name}.{other.name}, which is {other.type}."
            )
    return Reference(ours, parent.name, key)


def _database_of(table: Table) -> str:
    return str(table.location).partition("?")[0]


def _family(type_: Type) -> object:
    """Columns of one family can refer to each other."""
    return "integer" if type_.kind in INTEGER_BYTES else "text" if type_.is_text else (type_.kind, type_.scale)
