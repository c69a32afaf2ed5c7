"""CREATE, ALTER, DROP, SHOW and DESCRIBE."""

import secrets

import pyarrow as pa
from msgspec.structs import replace
from sqlglot import exp

from bulkfence.errors import Refused
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.storage import normalise
from bulkfence.tables import ddl
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.error_tables import error_columns, error_table_of, owner_of
from bulkfence.targets import open_target


def create(home: Home, statement: exp.Create) -> None:
    if statement.kind != "TABLE":
        ddl.unsupported(f"CREATE {statement.kind}")
    create_table(home, ddl.table_from(statement), if_missing=bool(statement.args.get("exists")))


def create_table(home: Home, table: Table, if_missing: bool) -> None:
    catalog = Catalog(home)
    if not catalog.find(table.name):
        table = replace(table, identity=secrets.token_hex(4), location=table.location and normalise(table.location))
        if catalog.add(open_target(home, table).create()):
            return
        _delete_data(home, table)
    if not if_missing:
        raise Refused(f"There is already a table {table.name}.")


def drop(home: Home, statement: exp.Drop) -> None:
    if statement.kind != "TABLE" or statement.args.get("cascade"):
        ddl.unsupported(statement)
    catalog, names = Catalog(home), [ddl.table_name(each) for each in statement.args["tables"]]
    for table in [catalog.find(name) if statement.args.get("exists") else catalog.get(name) for name in names]:
        if table:
            catalog.remove(table)
            _delete_data(home, table)


def _delete_data(home: Home, table: Table) -> None:
    if table.location is None:
        home.store.delete_folder(Catalog(home).location(table))


def alter(home: Home, statement: exp.Alter) -> None:
    if statement.kind != "TABLE":
        ddl.unsupported(f"ALTER {statement.kind}")
    catalog, name = Catalog(home), ddl.table_name(statement.this)
    table = catalog.find(name) if statement.args.get("exists") else catalog.get(name)
    if table is None:
        return
    added: list[Column] = []
    for action in statement.actions:
        for definition in action.expressions if isinstance(action, exp.Schema) else [action]:
            column = ddl.column_from(definition)
            if not column.nullable or column.default:
                raise Refused(
                    f"{column.name} cannot be NOT NULL or have a DEFAULT, since it is NULL in the rows already there."
                )
            if not (
                definition.args.get("exists")
                and any(each.name.lower() == column.name.lower() for each in table.columns)
            ):
                added.append(column)
    changed = ddl.checked_table(replace(table, columns=(*table.columns, *added)), table.partitioned_by)
    for column in added:
        open_target(home, table).add_column(column)
    catalog.update(changed)


def show_tables(home: Home) -> pa.Table:
    catalog = Catalog(home)
    rows = [
        {
            "name": table.name,
            "kind": "external" if table.kind == "folder" else table.kind,
            "format": table.reading.format,
            "location": catalog.location(table),
        }
        for table in catalog.tables()
    ]
    return pa.Table.from_pylist(rows, pa.schema((name, pa.string()) for name in ("name", "kind", "format", "location")))


def describe(home: Home, name: str) -> pa.Table:
    named = error_table_of(name)
    table = Catalog(home).get(owner_of(name))
    columns = error_columns(named[1]) if named else table.columns
    return pa.table(
        {
            "name": [column.name for column in columns],
            "type": [str(column.type) for column in columns],
            "nullable": [column.nullable for column in columns],
            "default": pa.array([_default(column) for column in columns], pa.string()),
            "partition": [not named and column.name in table.partitioned_by for column in columns],
        }
    )


def _default(column: Column) -> str | None:
    if column.default and column.default.now:
        return "CURRENT_DATE" if column.type.kind == "DATE" else "CURRENT_TIMESTAMP"
    return column.default.text if column.default else None
