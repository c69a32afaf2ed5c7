"""Moves the bytes of files to and from S3 with obstore, which takes a fraction of s3fs's CPU time and needs no GIL.

It decides nothing. It goes where s3fs's last good request for the bucket went, with the same keys, and tries once. If
that fails, s3fs makes the request, so retries, redirects and error messages are all its own.
"""

import atexit
import math
import mmap
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote
from urllib.request import getproxies

from botocore.credentials import ReadOnlyCredentials
from obstore.store import S3Store as Client

from bulkfence.sizes import MIB

_READ_SECONDS, _UPLOAD_SECONDS = 15, 60
_REST_SECONDS = 5
_EXIT_SECONDS, _HANDOVER_SECONDS = 5, 0.02
_BUFFER_BYTES = MIB // 2
"""About what one request needs besides its reply."""
_OWN_VARIABLES = ("AWS_SERVER_SIDE_ENCRYPTION", "AWS_SSE_", "AWS_PROXY_")
"""obstore obeys these, s3fs does not, and no option overrules them."""
_Reply = TypeVar("_Reply")


class _Route(NamedTuple):
    base: str
    """The URL that a key is appended to."""
    region: str


class _Traffic:
    """All of this process's requests through obstore, whose threads abort it where Python would raise an error."""

    def __init__(self) -> None:
        self._bytes, self._last_end, self._is_exiting = 0, -math.inf, False

    @contextmanager
    def admitting(self, size: int) -> Iterator[None]:
        """Raises OSError unless the process may still allocate all that is under way, with a reply of this size."""
        self._bytes += size + _BUFFER_BYTES
        try:
            if self._is_exiting:
                raise InterruptedError
            mmap.mmap(-1, self._bytes + 8 * MIB, flags=mmap.MAP_PRIVATE).close()
            yield
        finally:
            self._last_end = time.monotonic()
            self._bytes -= size + _BUFFER_BYTES

    def drain(self) -> None:
        """A reply must not arrive while the interpreter shuts down, and one that was read ahead may be on its way."""
        self._is_exiting, deadline = True, time.monotonic() + _EXIT_SECONDS
        while (self._bytes or time.monotonic() < self._last_end + _HANDOVER_SECONDS) and time.monotonic() < deadline:
            time.sleep(_HANDOVER_SECONDS)


_traffic = _Traffic()
atexit.register(_traffic.drain)


class Transfers:
    """The transfers of one s3fs client. All of it runs on that client's event loop."""

    def __init__(self, current_keys: Callable[[], Awaitable[ReadOnlyCredentials | None]], *, may_use_tls: bool) -> None:
        self._current_keys, self._may_use_tls = current_keys, may_use_tls
        self._may_stand_in = _would_do_as_s3fs()
        self._routes: dict[str, _Route] = {}
        self._clients: dict[tuple[str, bool], tuple[_Route, ReadOnlyCredentials | None, Client]] = {}
        self._resting_until: dict[tuple[str, bool], float] = {}

    def note_reply(self, http_response: Any, context: dict[str, Any], **_: Any) -> None:
        """For botocore's `after-call` event, by when it has settled the host, the addressing style and the region."""
        asked, signing = context.get("input_params", {}), context.get("signing", {})
        if http_response.status_code >= 300 or "Bucket" not in asked or signing.get("signing_name", "s3") != "s3":
            return
        url, key = str(http_response.url).partition("?")[0], quote(asked.get("Key", ""), safe="/~")
        is_open_to_it = self._may_stand_in and (self._may_use_tls or url.startswith("http:"))
        if is_open_to_it and url.endswith(key) and (region := signing.get("region") or context.get("client_region")):
            self._routes[asked["Bucket"]] = _Route(url.removesuffix(key).rstrip("/"), region)

    async def read(
        self, bucket: str, key: str, start: int, end: int, otherwise: Callable[[], Awaitable[tuple[memoryview, str]]]
    ) -> tuple[memoryview, str]:
        """A range of bytes, and the ETag of the object that they are from."""

        async def get(client: Client) -> tuple[memoryview, str]:
            with _traffic.admitting(end - start):
                reply = await client.get_async(key, options={"range": (start, end)})
                etag = reply.meta["e_tag"] or ""
                return memoryview(await reply.bytes_async()), etag

        return await self._try(bucket, key, get, otherwise, is_upload=False)

    async def upload(self, bucket: str, key: str, path: str, otherwise: Callable[[], Awaitable[None]]) -> None:
        """In one request."""

        async def put(client: Client) -> None:
            with _traffic.admitting(0):
                await client.put_async(key, _mapped(path), use_multipart=False)

        await self._try(bucket, key, put, otherwise, is_upload=True)

    async def _try(
        self,
        bucket: str,
        key: str,
        request: Callable[[Client], Awaitable[_Reply]],
        otherwise: Callable[[], Awaitable[_Reply]],
        *,
        is_upload: bool,
    ) -> _Reply:
        is_resting = time.monotonic() < self._resting_until.get((bucket, is_upload), 0)
        if is_resting or bucket not in self._routes or not _is_plain(key):
            return await otherwise()
        with suppress(Exception):
            return await request(await self._client(bucket, is_upload))
        reply = await otherwise()
        # It may lack something that s3fs has, and would then fail every time.
        self._resting_until[bucket, is_upload] = time.monotonic() + _REST_SECONDS
        return reply

    async def _client(self, bucket: str, is_upload: bool) -> Client:
        route, keys = self._routes[bucket], await self._current_keys()
        known = self._clients.get((bucket, is_upload))
        if known is None or known[:2] != (route, keys):
            known = self._clients[bucket, is_upload] = route, keys, _connect(bucket, route, keys, is_upload)
        return known[2]


def _would_do_as_s3fs() -> bool:
    """The two also differ in which variables name a proxy, and in how they read NO_PROXY."""
    has_proxy = not getproxies().keys().isdisjoint(("http", "https", "all"))
    return not (has_proxy or any(name.upper().startswith(_OWN_VARIABLES) for name in os.environ))


def _mapped(path: str) -> memoryview:
    """A file's bytes, without a copy that would count against an engine's memory."""
    with open(path, "rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if os.path.getsize(path) else b"")


def _is_plain(key: str) -> bool:
    """obstore drops the slashes at the ends of a key, which would name another object."""
    return {"", ".", ".."}.isdisjoint(key.split("/"))


def _connect(bucket: str, route: _Route, keys: ReadOnlyCredentials | None, is_upload: bool) -> Client:
    """What is left unsaid, obstore takes from this process's variables, and those are not the caller's."""
    config: Any = {
        "endpoint": route.base,
        "aws_endpoint_url_s3": route.base,
        "virtual_hosted_style_request": True,  # which only means that it adds no bucket to the endpoint
        "region": route.region,
        "skip_signature": keys is None,
        "unsigned_payload": False,
        "request_payer": False,
        "s3_express": False,
    }

    def credentials() -> Any:
        key, secret, token = (keys.access_key, keys.secret_key, keys.token) if keys else ("", "", None)
        return {"access_key_id": key, "secret_access_key": secret, "token": token, "expires_at": None}

    return Client(
        bucket,
        config=config,
        credential_provider=credentials,
        client_options={
            "allow_http": route.base.startswith("http:"),
            "allow_invalid_certificates": False,
            # Its clock for silence also runs while a body is being sent.
            "read_timeout": timedelta(seconds=_UPLOAD_SECONDS if is_upload else _READ_SECONDS),
            "timeout": timedelta(hours=1),
        },
        retry_config={"max_retries": 0},
    )
