"""Stops the clock in SQL expressions, which a load works out many times and must get one answer from."""

from datetime import datetime

from sqlglot import exp

_TYPES_BY_NODE: dict[type[exp.Expr], str] = {
    exp.CurrentTimestamp: "TIMESTAMPTZ",
    exp.CurrentDate: "DATE",
    exp.CurrentTime: "TIMETZ",
    exp.Localtimestamp: "TIMESTAMP",
    exp.Localtime: "TIME",
}
_TYPES_BY_FUNCTION = {
    "now": "TIMESTAMPTZ",
    "get_current_timestamp": "TIMESTAMPTZ",
    "transaction_timestamp": "TIMESTAMPTZ",
    "pg_postmaster_start_time": "TIMESTAMPTZ",
    "pg_conf_load_time": "TIMESTAMPTZ",
    "current_localtime": "TIME",
}


def at_time(expression: exp.Expr, now: datetime) -> exp.Expr:
    """A copy in which each of DuckDB's ways to read the clock gives `now`."""

    def moment(type_: str) -> exp.Expr:
        instant = exp.cast(exp.Literal.string(now.isoformat()), "TIMESTAMPTZ", dialect="duckdb")
        # Only a time without a zone can be cut down to its time of day.
        return exp.cast(exp.cast(instant, "TIMESTAMP") if type_ == "TIME" else instant, type_, dialect="duckdb")

    def stopped(node: exp.Expr) -> exp.Expr:
        call = (
            node.expression if isinstance(node, exp.Dot) and node.this.name.lower() in ("main", "pg_catalog") else node
        )
        name = call.name.lower() if isinstance(call, exp.Anonymous) else ""
        if type_ := _TYPES_BY_NODE.get(type(call)) or _TYPES_BY_FUNCTION.get(name):
            return moment(type_)
        if name in ("age", "ago") and len(call.expressions) == 1:
            argument = at_time(call.expressions[0], now)
            if name == "age":  # as of midnight
                return exp.Anonymous(this="age", expressions=[exp.cast(moment("DATE"), "TIMESTAMP"), argument])
            return exp.paren(exp.Sub(this=moment("TIMESTAMPTZ"), expression=exp.cast(argument, "INTERVAL")))
        return node

    return expression.transform(stopped)
