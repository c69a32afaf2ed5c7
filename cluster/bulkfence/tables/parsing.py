"""Splitting a script into statements, and parsing the ones that bulkfence runs itself."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

import sqlglot
from sqlglot import exp, tokens
from sqlglot.dialects.dialect import Dialect, DialectType
from sqlglot.parser import Parser
from sqlglot.tokenizer_core import Token, TokenType

from bulkfence.errors import Error, Refused
from bulkfence.tables.types import quoted

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # what it cannot parse is refused here instead

_PASSWORD = re.compile(
    r"(://[^/@:\s']*:)(?:[^'\n]|'')*(?=@)"  # before a URL's host
    r"|((?:password|secret)\w*(?:=|' *= *))(?:'[^']*'|[^&\s']*)",  # among its options, or as a property
    re.IGNORECASE,
)


def without_passwords(text: str) -> str:
    return _PASSWORD.sub(lambda found: f"{found[1] or found[2]}***", text)


@contextmanager
def hiding_passwords() -> Iterator[None]:
    """Takes passwords out of any error that leaves the block.

    Messages quote parts of statements, and a LOCATION may have been typed with its password.
    """
    try:
        yield
    except Error as error:
        error.message = without_passwords(error.message)
        error.args = (error.message,)
        raise


class _Definitions(Dialect):
    class Tokenizer(tokens.Tokenizer):
        IDENTIFIERS: ClassVar = ['"', "`"]
        COMMANDS: ClassVar = set[TokenType]()
        # A query may quote text as DuckDB does, and a semicolon in that ends no statement.
        BYTE_STRINGS: ClassVar = [("e'", "'"), ("E'", "'")]
        BYTE_STRING_ESCAPES: ClassVar = ["'", "\\"]
        HEREDOC_STRINGS: ClassVar = ["$"]
        HEREDOC_TAG_IS_IDENTIFIER = True
        HEREDOC_STRING_ALTERNATIVE = TokenType.PARAMETER
        SINGLE_TOKENS: ClassVar = {**tokens.Tokenizer.SINGLE_TOKENS, "$": TokenType.PARAMETER}
        VAR_SINGLE_TOKENS: ClassVar = {"$"}
        # As in standard SQL and PostgreSQL. sqlglot's own readings of these would hold less.
        KEYWORDS: ClassVar = {**tokens.Tokenizer.KEYWORDS, "INT8": TokenType.BIGINT, "FLOAT": TokenType.DOUBLE}
        KEYWORDS["SERDEPROPERTIES"] = TokenType.SERDE_PROPERTIES

    def tokenize(self, sql: str, dialect: DialectType = None) -> list[Token]:
        """A name may start with a dollar sign, as MongoDB's $oid does."""
        joined: list[Token] = []
        for token in super().tokenize(sql, dialect):
            start = token.start - 1
            follows_sign = joined and (joined[-1].token_type, joined[-1].start) == (TokenType.PARAMETER, start)
            if follows_sign and sql[start] == "$" and sql[token.start].isidentifier():
                joined[-1] = Token(TokenType.VAR, sql[start : token.end + 1], token.line, token.col, start, token.end)
            else:
                joined.append(token)
        return joined


@dataclass(frozen=True)
class Statement:
    text: str
    tokens: list[Token]
    start: int
    """Where the text begins in the script, which is what its tokens count from."""

    def words(self, count: int) -> list[str]:
        return [token.text.upper() for token in self.tokens[:count]]

    def parse(self, text: str | None = None) -> exp.Expr:
        try:
            parsed = sqlglot.parse_one(text or self.text, read=_Definitions)
        except sqlglot.errors.ParseError as error:
            first = error.errors[0] if error.errors else {}
            # The piece of text that it stopped at may be any part of a password.
            highlight = "" if _PASSWORD.search(self.text) else first.get("highlight")
            place = f" at line {first['line']}" if first.get("line") else ""
            if highlight:
                place += f", near {highlight!r}"
            raise Refused(f"The {self.words(1)[0]} statement has a syntax error{place}.") from None
        if parsed.find(exp.ByteString, exp.Heredoc, exp.RawString):
            raise Refused(
                f"In a {self.words(1)[0]} statement, write text in plain single quotes, and not as E'...' or $$...$$."
            )
        if isinstance(parsed, exp.Command):
            shown = " ".join(without_passwords(self.text).split())
            raise Refused(f"This statement has syntax that is not supported: {shown[:200]}")
        return parsed


def split_statements(script: str) -> list[Statement]:
    try:
        found = _Definitions().tokenize(script)
    except sqlglot.errors.TokenError:
        raise Refused("The SQL has a quote or a comment that is not closed.") from None
    groups: list[list[Token]] = [[]]
    for token in found:
        if token.token_type == TokenType.SEMICOLON:
            groups.append([])
        else:
            groups[-1].append(token)
    return [Statement(script[group[0].start : group[-1].end + 1], group, group[0].start) for group in groups if group]


def outside_parentheses(tokens: list[Token]) -> Iterator[Token]:
    depth = 0
    for token in tokens:
        depth += token.token_type == TokenType.L_PAREN
        if not depth:
            yield token
        depth -= token.token_type == TokenType.R_PAREN


def as_typed_check(condition: str) -> str:
    """A stored check, which is in DuckDB's dialect, as CREATE TABLE reads it."""
    try:
        if sqlglot.parse_one(condition, read=_Definitions).sql("duckdb") == condition:
            return condition
    except sqlglot.errors.SqlglotError:
        pass
    return sqlglot.parse_one(condition, read="duckdb").sql(_Definitions)


def quoted_if_needed(name: str) -> str:
    is_word = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name.upper() not in _Definitions.Tokenizer.KEYWORDS
    return name if is_word and name.upper() not in Parser.CONSTRAINT_PARSERS else quoted(name)
