"""How the ledger's documents are stored: JSON, inside an envelope that gives the format's version."""

from typing import TypeVar

import msgspec

from bulkfence.errors import Error
from bulkfence.storage import Store

_Document = TypeVar("_Document")


class _Envelope(msgspec.Struct):
    version: int
    body: msgspec.Raw


class Damaged(Error):
    """A stored document cannot be read."""


def _version(kind: type) -> int:
    return getattr(kind, "FORMAT_VERSION", 1)


def encode(document: object) -> bytes:
    return msgspec.json.encode({"version": _version(type(document)), "body": document})


def load(store: Store, url: str, kind: type[_Document]) -> _Document:
    return decode(store.read(url), url, kind)


def decode(data: bytes, url: str, kind: type[_Document]) -> _Document:
    try:
        envelope = msgspec.json.decode(data, type=_Envelope)
        if envelope.version > _version(kind):
            raise Error(f"{url} has format version {envelope.version}: upgrade bulkfence to open it.")
        return msgspec.json.decode(envelope.body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Damaged(f"{url} is damaged: {error}.") from error
