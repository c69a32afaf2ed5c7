"""How many rejects a load may have."""

import re
from fractions import Fraction

from bulkfence.display.text import counted
from bulkfence.errors import Refused

_FREE_REJECTS, _DEFAULT_PERCENT = 10, 5
HOPELESS_RECORDS, HOPELESS_GOOD = 10_000, 10
"""Under the default limit, a load ends early if fewer than 10 of its first 10,000 records are good."""


class RejectLimit:
    def __init__(self, text: str | None, *, wants_a_good_record: bool = True) -> None:
        """A round of --every wants none: how its records fall into loads is chance."""
        self.is_default, self._wants_a_good_record = text is None, wants_a_good_record
        self._count: int | None = None
        self._percent: Fraction | None = None
        text = (text or "unlimited").strip().lower()
        if re.fullmatch(r"[0-9]+", text):
            self._count = int(text)
        elif re.fullmatch(r"[0-9]*\.?[0-9]+ ?%", text):
            self._percent = Fraction(text[:-1].strip())
        elif text != "unlimited":
            raise Refused(f"max_rejects must be a number, a percentage such as 2%, or unlimited, not {text!r}.")

    def broken_by(self, rejects: int, read: int, *, is_whole: bool) -> str | None:
        """The limit in words, if it is broken. A share is known only once the whole source has been read."""
        if self._count is not None and rejects > self._count:
            return f"the limit of {self._count:,}"
        if not is_whole:
            return None
        if self._percent is not None and rejects * 100 > self._percent * read:
            return f"the limit of {float(self._percent):g}%"
        too_many = rejects > _FREE_REJECTS and rejects * 100 > _DEFAULT_PERCENT * read
        if self.is_default and too_many:
            return f"the default limit of {_DEFAULT_PERCENT}%"
        return None

    def breach(self, rejects: int, read: int, *, is_whole: bool, of: str = "") -> str | None:
        """A sentence that says how the limit is broken, if it is. `of` names a file that is judged by itself."""
        records = f"{'' if is_whole else 'the first '}{counted(read, 'record')}{of and f' of {of}'}"
        if limit := self.broken_by(rejects, read, is_whole=is_whole):
            return f"{rejects:,} of {records} {'was' if rejects == 1 else 'were'} rejected, which is more than {limit}."
        if is_whole and self.is_default and self._wants_a_good_record and 0 < rejects == read:
            return (
                f"The only {records.removeprefix('1 ')} was rejected." if read == 1 else f"All {records} were rejected."
            )
        return None

    def is_hopeless(self, rejects: int, read: int) -> bool:
        """Whether so many of one file's records are rejects that the file is at fault, and not they."""
        return self.is_default and _FREE_REJECTS < rejects == read
