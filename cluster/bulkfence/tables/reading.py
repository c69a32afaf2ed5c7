"""How to read a file: the options of a load, and the properties of an external table."""

from msgspec import Struct

SELF_DESCRIBING = ("parquet", "orc", "avro")
FORMATS = ("csv", "fixed", "jsonl", *SELF_DESCRIBING)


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
    positions: dict[str, tuple[int, int]] = {}
    """For fixed-width text: each field's first and last character, from 1."""
    serde_options: dict[str, str] = {}
    least_fields: int = 0
    """Columns past this many were added later, so a file without a header may lack them."""
    hive: bool = False
    """As in Hive's text files: a header is not expected, and an empty text is not NULL."""
