"""Tells a fault of one file from trouble that any file would meet."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from bulkfence.errors import AccessFailed, Error, KeysDiffer, is_out_of_memory
from bulkfence.storage import Storage, describe

_OF_ONE_FILE = (errno.ENOENT, errno.EACCES)


@dataclass(frozen=True)
class Failure:
    """A file error that is handed back as a result, so that the other files of a request still get theirs."""

    error: Error
    is_unfinished: bool
    """Whether the file is still being written."""

    @classmethod
    def of(cls, error: Error, storage: Storage, *, is_unfinished: bool = False) -> Self:
        error.message = storage.redact(error.message)
        return cls(error.with_traceback(None), is_unfinished)


@contextmanager
def blaming(url: str, doing: str) -> Iterator[None]:
    """What goes wrong in the block is raised as an Error whose `source` is this file, unless storage or memory failed."""
    try:
        yield
    except Exception as error:
        is_storage = isinstance(error, OSError) and error.filename is not None and error.errno not in _OF_ONE_FILE
        if is_storage or is_out_of_memory(error) or isinstance(error, KeysDiffer):
            raise
        if not isinstance(error, Error):
            cause = describe(error).removeprefix(f"{url}: ")
            raise AccessFailed(f"Failed while {doing} {url}: {cause}.", source=url) from error
        error.source = url
        raise
