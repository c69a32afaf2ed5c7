"""What local disk and S3 both offer."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from bulkfence.storage.uploads import Uploads

INSIDE = "!/"
"""In a source's URL, what leads from a file into it, as in `a.zip!/x.csv` and `a.xlsx!/Sheet1`."""


class Member(Struct, frozen=True, omit_defaults=True, gc=False):
    """Where in an archive a file is."""

    archive: "FileInfo"
    kind: Literal["zip", "tar"]
    place: int
    """Its number in a zip, or the offset of its bytes in a tar once that is decompressed."""


class FileInfo(Struct, frozen=True, omit_defaults=True, gc=False):
    """A file, or a source inside one: an archive's member, or a part such as a sheet."""

    url: str
    size: int
    stamp: str
    """Changes whenever the bytes may have."""
    compression: str | None = None
    """How its bytes are packed, if that is not as its name says."""
    member: Member | None = None
    part: str = ""
    """Which of the file's several sets of records is meant. The URL ends in this, and the bytes are the whole file's."""
    fault: str = ""
    """Why its members or parts cannot be listed. Reading it is then a file error."""

    def with_part(self, part: str) -> "FileInfo":
        """The source that is one part of this file."""
        return replace(self, url=f"{self.url}{INSIDE}{part}", part=part)

    @property
    def whole_url(self) -> str:
        """Its URL without any part, which ends in the file's own suffix."""
        return self.url.removesuffix(INSIDE + self.part) if self.part else self.url

    @property
    def stored(self) -> "FileInfo":
        """The file that holds it, as a store lists that."""
        return self.member.archive.stored if self.member else FileInfo(self.whole_url, self.size, self.stamp)

    @property
    def folder_format(self) -> str | None:
        """For a folder that is read as one file, such as a Delta table, its format. Its stamp starts with that."""
        return self.stamp.partition(":")[0] if self.stamp.startswith(("arrow:", "delta:")) else None


class FileFacts(NamedTuple):
    """What shows whether a file is finished, and whether it was known under another name."""

    file: FileInfo
    modified: float
    """In seconds since 1970."""
    inode: str = ""
    """Stays the same when the file is renamed. Empty where there is no such thing."""
    is_open: bool = False
    """Whether some process is known to have it open for writing."""


class Store(Protocol):
    def facts(self, url: str) -> FileFacts | None:
        """None unless a file is there."""

    def stat(self, url: str) -> FileInfo | None:
        """A file's size and stamp, or None unless a file is there."""

    def stat_series(self, folder: str, names: list[str]) -> list[FileInfo | None]:
        """`stat` for names that are in order and have few others between them. It takes one request, as a rule.

        If such files are deleted in order and the first is found, none that is missing has been deleted.
        """

    def names(self, folder: str) -> list[str]:
        """The sorted names of a folder's files and folders; none if it is missing."""

    def walk(self, folder: str, *, hidden: bool = False, shown: str = "") -> list[FileInfo]:
        """All files below a folder. Names that start with `.` or `_` count as hidden, but for the name `shown`.

        Links are followed, and what they lead to is listed once. With `hidden`, as for deleting, none is followed.
        """

    def glob(self, pattern: str) -> dict[str, FileInfo | None]:
        """By URL, what matches. None for anything but a file."""

    def is_folder(self, url: str) -> bool: ...

    def is_readable(self, url: str) -> bool:
        """False where this user is known to lack the right."""

    def read(self, url: str) -> bytes: ...

    def read_into(self, url: str, offset: int, buffer: memoryview) -> int:
        """Fill the buffer, or as much of it as the file has."""

    def begin_read(self, file: FileInfo, start: int, end: int) -> Callable[[], memoryview | None]:
        """Asks for a range of bytes.

        The result waits for the bytes, and gives None if it finds that the file has changed.
        """

    def create(self, url: str, data: bytes) -> bool:
        """Write durably and whole, unless the file exists. True if it now holds `data` through this call."""

    def write(self, url: str, data: bytes) -> None:
        """Write durably and whole, over what may be there."""

    def swap(self, url: str, expected: bytes, data: bytes | None) -> bool:
        """Replace a small file, or delete it if `data` is None. False, with nothing done, unless it held `expected`."""

    def writing(self, url: str, uploads: Uploads | None = None) -> AbstractContextManager[str]:
        """A local path to write to. It becomes `url` only if the block ends well; see `sync`.

        With `uploads`, that may take until their block ends too.
        """

    def sync(self, urls: Iterable[str]) -> None:
        """Make files that came from `writing` or `move` survive a power cut."""

    def move(self, source: str, target: str) -> None: ...

    def delete(self, urls: Iterable[str]) -> None:
        """Files that are already gone are no error."""

    def delete_folder(self, folder: str) -> None: ...

    def delete_empty_folders(self, folder: str) -> None:
        """The folder itself too, if no file is below it."""


def is_hidden(name: str) -> bool:
    # A partition column's name may itself start with an underscore.
    return name.startswith(".") or (name.startswith("_") and "=" not in name)
