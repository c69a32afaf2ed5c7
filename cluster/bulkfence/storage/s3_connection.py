"""s3fs's client for one identity, with reads and uploads that go on while their caller does."""

import asyncio
import errno
import functools
import os
from concurrent.futures import Future
from typing import Any
from xml.etree import ElementTree

import s3fs
from aiobotocore.session import AioSession
from botocore.credentials import ReadOnlyCredentials
from botocore.utils import determine_content_length

from bulkfence.sizes import MIB, ceil_div
from bulkfence.storage.s3_settings import S3Settings
from bulkfence.storage.s3_transfers import Transfers

_TRIES = 3
_MOST_SENT_UNASKED = MIB
_PART_BYTES, _PARTS_AT_ONCE = 8 * MIB, 8


class Connection(s3fs.S3FileSystem):  # type: ignore[misc]
    cachable = False  # or fsspec would hold on to a client for all the keys that were ever used

    def __init__(self, settings: S3Settings, session: AioSession, **identity: Any) -> None:
        super().__init__(
            **identity,
            session=session,
            endpoint_url=settings.endpoint,
            client_kwargs={"region_name": settings.region},
            config_kwargs={
                "retries": {"mode": "standard", "max_attempts": _TRIES},
                "max_pool_connections": 32,
                "s3": {"addressing_style": settings.addressing},
            },
            use_listings_cache=False,
        )
        is_unsigned, given = self.anon, self.key and ReadOnlyCredentials(self.key, self.secret, self.token)

        async def current_keys() -> ReadOnlyCredentials | None:
            if is_unsigned:
                return None
            return given or await (await session.get_credentials()).get_frozen_credentials()

        # obstore cannot be made to trust only the authorities that the user has named.
        names_authorities = session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
        self._transfers = Transfers(current_keys, may_use_tls=not names_authorities)
        session.register("before-parse.s3.ListObjectsV2", _take_listed_objects)
        session.register("after-call.s3", self._transfers.note_reply)
        session.register("before-call.s3", _send_small_body_at_once)

    def begin_read(self, bucket: str, key: str, start: int, end: int) -> Future[tuple[memoryview, str]]:
        """A range of bytes, and the ETag of the object that they are from."""
        read = self._transfers.read(bucket, key, start, end, lambda: self._read_range(bucket, key, start, end))
        return asyncio.run_coroutine_threadsafe(read, self.loop)

    def begin_upload(self, bucket: str, key: str, path: str) -> Future[None]:
        """A file goes in parts if it is larger than what those hold in memory."""
        put, size = functools.partial(self._put_file, path, f"{bucket}/{key}"), os.path.getsize(path)
        if size > _PARTS_AT_ONCE * _PART_BYTES:  # by s3fs, so that a part which fails is sent again alone
            upload = put(
                chunksize=max(_PART_BYTES, ceil_div(size, s3fs.core.MAX_UPLOAD_PARTS)), max_concurrency=_PARTS_AT_ONCE
            )
        else:
            upload = self._transfers.upload(bucket, key, path, put)
        return asyncio.run_coroutine_threadsafe(upload, self.loop)

    async def _read_range(self, bucket: str, key: str, start: int, end: int) -> tuple[memoryview, str]:
        """It cannot use `cat_file`, which drops the reply's ETag."""
        for _ in range(_TRIES):
            reply = await self._call_s3("get_object", Bucket=bucket, Key=key, Range=f"bytes={start}-{end - 1}")
            try:
                # The room is taken first, since aiohttp would report a lack of memory as a reply that was cut short.
                data, filled = memoryview(bytearray(end - start)), 0
                while filled < len(data) and (chunk := await reply["Body"].read(min(len(data) - filled, MIB))):
                    data[filled : filled + len(chunk)] = chunk
                    filled += len(chunk)
                if await reply["Body"].read(1):
                    raise OSError(errno.EIO, "The store has sent more than the range that was asked for")
                return data[:filled], reply["ETag"]
            except s3fs.core.S3_RETRYABLE_ERRORS as error:
                cause = error
            finally:
                reply["Body"].close()
        raise OSError(errno.EIO, f"The reply was cut short ({cause})") from cause


def _send_small_body_at_once(params: dict[str, Any], **_: Any) -> None:
    """botocore asks before it sends any body, which costs a round trip."""
    size = determine_content_length(params["body"]) if "Expect" in params["headers"] else None
    if size is not None and size <= _MOST_SENT_UNASKED:
        del params["headers"]["Expect"]


def _take_listed_objects(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    """botocore's parser takes most of a listing's time, so it gets only the rest of the page. It still decodes the keys."""
    try:
        page = ElementTree.fromstring(response_dict["body"])
        tag, key, size, etag = (
            page.tag.removesuffix("ListBucketResult") + name for name in ("Contents", "Key", "Size", "ETag")
        )
        objects = [
            {"Key": entry.findtext(key), "Size": int(entry.findtext(size, "")), "ETag": entry.findtext(etag)}
            for entry in page.findall(tag)
        ]
    except (ElementTree.ParseError, ValueError):
        return  # botocore says what is wrong
    if objects and all(entry["Key"] and entry["ETag"] for entry in objects):
        page[:] = [child for child in page if child.tag != tag]
        response_dict["body"] = ElementTree.tostring(page).replace(b"\r", b"&#13;")  # or it would be read as \n
        customized_response_dict["Contents"] = objects
