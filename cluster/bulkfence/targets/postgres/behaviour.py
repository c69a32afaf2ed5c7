"""What the server does with a table's rows besides storing them: its rules, triggers and policies."""

from dataclasses import dataclass

from bulkfence.targets.postgres.cascades import REACHED
from bulkfence.targets.postgres.sessions import Connection

# In tgtype, 1 is FOR EACH ROW, 2 is BEFORE and 64 is INSTEAD OF.
_BEHAVIOUR = f"""{REACHED},
    triggers AS (SELECT tgtype FROM pg_trigger JOIN reached ON tgrelid = relation WHERE NOT tgisinternal AND tgenabled <> 'D'),
    types AS (SELECT atttypid FROM pg_attribute JOIN reached ON attrelid = relation),
    expressions (classid, objid) AS (
        SELECT tableoid, oid FROM pg_constraint WHERE conrelid IN (SELECT relation FROM reached) OR contypid IN (TABLE types)
        UNION ALL SELECT tableoid, oid FROM pg_attrdef WHERE adrelid IN (SELECT relation FROM reached)
        UNION ALL SELECT tableoid, oid FROM pg_type WHERE oid IN (TABLE types) AND typtype = 'd')
    SELECT (SELECT relkind IN ('r', 'p') FROM pg_class WHERE oid = to_regclass(%(table)s)),
        EXISTS (SELECT FROM pg_rewrite JOIN reached ON ev_class = relation WHERE ev_type <> '1'),
        EXISTS (SELECT FROM triggers),
        EXISTS (SELECT FROM pg_class JOIN reached ON oid = relation WHERE row_security_active(oid)),
        EXISTS (SELECT FROM pg_constraint JOIN reached ON conrelid = relation
            WHERE confrelid IN (SELECT relation FROM reached) OR confrelid IN (SELECT pg_partition_ancestors(relation))),
        EXISTS (SELECT FROM triggers WHERE tgtype & 1 > 0 AND tgtype & 66 > 0),
        EXISTS (SELECT FROM triggers WHERE tgtype & 64 > 0)
            OR EXISTS (SELECT FROM pg_constraint JOIN reached ON conrelid = relation
                WHERE contype IN ('p', 'u', 'x') AND condeferrable)
            OR EXISTS (SELECT FROM triggers, pg_class JOIN reached ON oid = relation WHERE relkind = 'r' AND relhassubclass),
        EXISTS (SELECT FROM pg_index WHERE indrelid = to_regclass(%(table)s) AND indisprimary)
            AND NOT EXISTS (SELECT FROM pg_class JOIN reached ON oid = relation WHERE relkind = 'r' AND relhassubclass)
            AND NOT EXISTS (SELECT FROM pg_index JOIN reached ON indrelid = relation
                WHERE (indisunique OR indisexclusion) AND NOT indisprimary),
        EXISTS (SELECT FROM expressions JOIN pg_depend USING (classid, objid)
            JOIN pg_proc ON refclassid = pg_proc.tableoid AND refobjid = pg_proc.oid
            JOIN pg_language ON pg_language.oid = prolang WHERE lanname NOT IN ('c', 'internal'))"""
_DESTINATIONS = f"""{REACHED},
    columns AS (SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(%(table)s) AND attnum > 0 AND NOT attisdropped)
    SELECT relation FROM reached
    UNION
    SELECT attrelid FROM pg_attribute JOIN columns USING (attname) JOIN pg_class ON oid = attrelid AND relkind = 'r'
    GROUP BY attrelid HAVING count(*) = (SELECT count(*) FROM columns)"""


@dataclass(frozen=True)
class Behaviour:
    is_table: bool
    """False for a view or a foreign table."""
    has_rules: bool
    """COPY bypasses them, and in a statement of many rows their conditions do not see the earlier rows."""
    has_triggers: bool
    has_policies: bool
    refers_to_itself: bool
    takes_on_conflict: bool
    """Whether ON CONFLICT DO NOTHING is allowed, and finds every duplicate."""
    has_one_key: bool
    """Whether the primary key names at most one row, and no other index can set two rows against each other."""
    calls_functions: bool
    """Whether a constraint or a default calls a user's function, which may read the table."""
    destinations: tuple[int, ...]
    """If a rule or trigger can take a row out of a statement's count: the OIDs of the tables where it is still loaded.

    Those are the table, all that lies beneath it, and every table that has all of its columns.
    """

    @classmethod
    def of(cls, connection: Connection, qualified: str) -> "Behaviour":
        keys = {"table": qualified, "all_rows": False}
        (facts,) = connection.execute(_BEHAVIOUR, keys)
        is_table, has_rules, has_triggers, has_policies, refers_to_itself, diverts, hides_conflicts, *others = facts
        has_one_key, calls_functions = others
        destinations = [oid for (oid,) in connection.execute(_DESTINATIONS, keys)] if diverts or has_rules else []
        return cls(
            is_table=is_table,
            has_rules=has_rules,
            has_triggers=has_triggers,
            has_policies=has_policies,
            refers_to_itself=refers_to_itself,
            takes_on_conflict=not (has_rules or hides_conflicts),
            has_one_key=has_one_key,
            calls_functions=calls_functions,
            destinations=tuple(destinations),
        )

    @property
    def takes_copy(self) -> bool:
        return self.is_table and not self.has_policies

    @property
    def takes_any_order(self) -> bool:
        """Whether records with different keys have the same results in whatever order they are applied."""
        runs_code = self.has_rules or self.has_triggers or self.has_policies or self.calls_functions
        return (
            self.is_table and self.has_one_key and self.takes_on_conflict and not (runs_code or self.refers_to_itself)
        )

    @property
    def rows_written(self) -> str:
        """An expression for how many rows this session has changed in the destinations, and in heirs made since."""
        known = f"CAST(ARRAY{list(self.destinations)} AS oid[])"
        changed = " + ".join(f"pg_stat_get_xact_tuples_{how}(one)" for how in ("inserted", "updated", "deleted"))
        tables = f"SELECT unnest({known}) UNION SELECT inhrelid FROM pg_inherits WHERE inhparent = ANY ({known})"
        return f"(SELECT sum({changed}) FROM ({tables}) AS tables (one))"
