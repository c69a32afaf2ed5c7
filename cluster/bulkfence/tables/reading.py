"""How to read a file: the options of a load, and the properties of an external table."""

from msgspec import Struct


class Reading(Struct, frozen=True, omit_defaults=True):
    """None leaves a thing to be found out."""

    format: str | None = None
    delimiter: str | None = None
    quote: str = '"'
    escape: str = ""
    header: bool | None = None
    skip: int = 0
    single_line: bool = False
    pad: bool = False
    null: tuple[str, ...] = ()
    round: bool = False
    map: dict[str, str] = {}
