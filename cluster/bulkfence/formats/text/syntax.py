"""Packs the options for reading text into the array that the scanners' kernels take."""

import numpy as np

from bulkfence.formats.io.shared_cache import SharedCache
from bulkfence.kernels import syntax as k
from bulkfence.kernels.arrays import Int64s
from bulkfence.tables.parse_options import ParseOptions

_ESCAPES = {"marks": k.ESCAPES_MARKS, "quotes": k.ESCAPES_QUOTES, "all": k.ESCAPES_ALL}
_latest = SharedCache[tuple[str, str], tuple[ParseOptions, Int64s]](size=8)
"""Each of a load's files asks for the same."""


def syntax_of(parse_options: ParseOptions, delimiter: str = "", line_end: str = "") -> Int64s:
    """An array that other scanners share, so it must not be changed."""
    known = _latest.get((delimiter, line_end))
    if known is None or known[0] != parse_options:
        known = parse_options, _packed(parse_options, delimiter, line_end)
        _latest.put((delimiter, line_end), known)
    return known[1]


def _packed(parse_options: ParseOptions, delimiter: str, line_end: str) -> Int64s:
    rules, quote, escape = parse_options.rules, parse_options.quote, parse_options.escape
    markers = [number for marker in parse_options.null for number in _sized(marker)]
    syntax = np.concatenate([np.zeros(k.LETTERS, np.int64), np.arange(256), np.array(markers, np.int64)])
    syntax[k.QUOTE] = ord(quote) if quote else k.UNUSED
    syntax[k.ESCAPE] = k.UNUSED if escape in ("", quote) else ord(escape)
    syntax[k.ESCAPES] = _ESCAPES[rules.escapes]
    otherwise = k.EMPTY_NUL_BYTE if rules.empty == "nul_byte" else k.EMPTY_NULL
    syntax[k.EMPTY] = k.EMPTY_TEXT if parse_options.empty_is_text else otherwise
    syntax[k.SINGLE_LINE], syntax[k.PAD], syntax[k.TRIM] = (
        parse_options.single_line,
        parse_options.pad,
        parse_options.trim,
    )
    syntax[k.IS_EXPORTER], syntax[k.IS_POSTGRES] = rules.is_exporter, parse_options.dialect == "postgres"
    syntax[k.PADS_BLANKS] = parse_options.hive and parse_options.pad
    for slot, text in ((k.DELIMITER, delimiter), (k.LINE_END, line_end), (k.COMMENT, parse_options.comment)):
        sized = _sized(text)
        syntax[slot : slot + len(sized)] = sized
    for letter, meaning in rules.letters.items():
        syntax[k.LETTERS + ord(letter)] = ord(meaning)
    return syntax


def _sized(text: str) -> list[int]:
    return [len(text.encode()), *text.encode()]
