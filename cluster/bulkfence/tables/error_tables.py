"""The columns of TABLE_e1 and TABLE_e2."""

import re

from bulkfence.tables.definition import Column
from bulkfence.tables.types import Kind, Type

ERROR_FIELD_LENGTH = 120
SETTLED_BY = Column("SettledBy", Type("VARCHAR"))
"""Derived from the table's history whenever it is read, so that error files never change."""
_ERROR_TABLE = re.compile(r"(.+)_e([12])", re.IGNORECASE | re.DOTALL)


def error_columns(number: int) -> tuple[Column, ...]:
    return (*stored_error_columns(number), SETTLED_BY)


def stored_error_columns(number: int) -> tuple[Column, ...]:
    kinds: dict[str, Kind] = {
        "LoadId": "VARCHAR",
        "SourceFile": "VARCHAR",
        "SourceSeq": "BIGINT",
        "SourceLine": "BIGINT",
        "ByteOffset": "BIGINT",
        "ErrorCode" if number == 1 else "DBCErrorCode": "INTEGER",
        "SQLCode": "INTEGER",
        "ErrorName": "VARCHAR",
        "ErrorField": "VARCHAR",
        "DMLGroup": "INTEGER",
        "DMLSeq": "INTEGER",
        "BadRecNo": "BIGINT",
        "Message": "VARCHAR",
        "Record": "VARBINARY",
    }
    return tuple(Column(name, Type(kind)) for name, kind in kinds.items())


def error_table_of(name: str) -> tuple[str, int] | None:
    """The table whose rejects a name such as orders_e1 holds, and the error table's number."""
    match = _ERROR_TABLE.fullmatch(name)
    return (match[1], int(match[2])) if match else None


def owner_of(name: str) -> str:
    """The table itself, given its name or that of one of its error tables."""
    named = error_table_of(name)
    return named[0] if named else name
