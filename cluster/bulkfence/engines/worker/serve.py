"""What engines and sinks do with one call, apart from the actors that they are."""

import traceback
from collections.abc import Callable
from typing import Any

from bulkfence import failpoints
from bulkfence.engines.messages import EngineFailure, RequestFailure
from bulkfence.errors import AccessFailed, Error, is_out_of_memory
from bulkfence.formats import user_code
from bulkfence.sizes import format_size
from bulkfence.storage import Storage, describe
from bulkfence.work.request import Context, Request, WithRows


def run_request(request: Request[Any], context: Context, is_shared: Callable[[], bool]) -> tuple[Any, Any]:
    """The request's result, or its failure; and apart from that, any rows.

    `is_shared` says whether the engine has had other requests meanwhile, which may have taken the memory.
    """
    user_code.use(context.code)
    try:
        result = request.run(context)
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # frees what the request held
        trace = traceback.format_exc()
        if is_out_of_memory(error):
            detail = f"ran out of its {format_size(context.memory)} of memory"
            return EngineFailure("memory", detail, "suspect" if is_shared() else "culprit", trace), None
        if isinstance(error, Error):
            return RequestFailure(error.with_traceback(None), trace), None
        return RequestFailure(AccessFailed(f"Failed while {request.describe()}: {describe(error)}."), trace), None
    if isinstance(result, WithRows):
        return result.value, result.rows
    return result, None


def store_rejects(storage: Storage, url: str, rejects: bytes) -> OSError | None:
    """Make a batch of rejects durable. The name belongs to one attempt, so a batch sent again finds itself there."""
    try:
        failpoints.reach("before-sink-write")
        storage.at(url).create(url, rejects)
        failpoints.reach("before-sink-acknowledgement")
    except OSError as error:
        return error
    return None
