"""Finds the add actions of live files with all of their fields. deltalake leaves out tags, row ids and clustering."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bulkfence.ledger.home import Home
from bulkfence.storage import Storage, Store
from bulkfence.storage.at_once import map_at_once
from bulkfence.storage.delta import LOG_FOLDER, entry_url, file_url
from bulkfence.targets.delta import log as delta_log
from bulkfence.targets.delta.log import Action

Add = dict[str, Any]

_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint\.(?:\d{10}\.(\d{10})\.|([0-9a-fA-F-]{36})\.)?(?:parquet|json)")
_ENTRIES_AT_ONCE = 16
_encoder = msgspec.json.Encoder(decimal_format="number")


class _Hint(msgspec.Struct):
    version: int


def whole_adds(home: Home, location: str, version: int, paths: Collection[str]) -> dict[str, Add]:
    """By path, as the log spells it. Each of the files has to be in that version, so its newest add is the one."""
    found: dict[str, Add] = {}
    wanted = set(paths)
    for add in _adds_backwards(home, location, version, wanted) if wanted else ():
        if add["path"] in wanted:
            found.setdefault(add["path"], add)
            if len(found) == len(wanted):
                return found
    if missing := sorted(wanted - found.keys()):
        raise OSError(0, f"The log no longer has the add action of {missing[0]}", f"{location}/{LOG_FOLDER}")
    return found


def _adds_backwards(home: Home, location: str, version: int, paths: set[str]) -> Iterator[Add]:
    """Those of the entries since the last checkpoint, newest first, and then the checkpoint's for these paths."""
    store = home.storage.at(location)
    known = _hinted_checkpoint(store, location, version) or store.names(f"{location}/{LOG_FOLDER}")
    checkpoint, names = _last_checkpoint(known, version)
    for newest in range(version, checkpoint, -_ENTRIES_AT_ONCE):
        urls = [entry_url(location, number) for number in range(newest, max(newest - _ENTRIES_AT_ONCE, checkpoint), -1)]
        for url, lines in zip(urls, map_at_once(location, store.read, urls), strict=True):
            yield from delta_log.of_kind(delta_log.decode(lines, url), "add")
    for name in names:
        yield from _checkpoint_adds(home.storage, location, f"{location}/{LOG_FOLDER}/{name}", paths)


def _hinted_checkpoint(store: Store, location: str, version: int) -> list[str]:
    """The name of the last checkpoint, if that is one classic file. It saves listing a log that grows with each load."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        hinted = msgspec.json.decode(store.read(f"{location}/{LOG_FOLDER}/_last_checkpoint"), type=_Hint).version
        if hinted <= version and store.stat(url := entry_url(location, hinted, "checkpoint.parquet")):
            return [url.rpartition("/")[2]]
    return []


def _last_checkpoint(names: list[str], version: int) -> tuple[int, list[str]]:
    """The version and the files of the newest whole checkpoint that is not after this version. -1 if there is none."""
    parts = defaultdict(list)
    for name in names:
        if ".checkpoint." in name and (match := _CHECKPOINT.fullmatch(name)) and int(match[1]) <= version:
            parts[int(match[1]), int(match[2] or 1), "" if match[2] else name].append(name)
    return max(
        ((number, files) for (number, count, _), files in parts.items() if len(files) == count), default=(-1, [])
    )


def _checkpoint_adds(storage: Storage, location: str, url: str, paths: set[str]) -> Iterator[Add]:
    data = storage.at(url).read(url)
    for action in delta_log.decode(data, url) if url.endswith(".json") else _parquet_actions(data, paths):
        if action.get("add"):
            yield action["add"]
        elif action.get("sidecar"):
            sidecar = file_url(f"{location}/{LOG_FOLDER}/_sidecars", action["sidecar"]["path"])
            yield from _checkpoint_adds(storage, location, sidecar, paths)


def _parquet_actions(data: bytes, paths: set[str]) -> Iterator[Action]:
    """A checkpoint's sidecars, and its adds of these paths."""
    file = pq.ParquetFile(pa.BufferReader(data))
    kinds = [kind for kind in ("add", "sidecar") if kind in file.schema_arrow.names]
    wanted = pa.array(paths, pa.string())
    for batch in file.iter_batches(columns=kinds):
        if "sidecar" in kinds:
            yield from ({"sidecar": sidecar} for sidecar in batch["sidecar"].drop_null().to_pylist())
        if "add" in kinds:
            adds = batch["add"].filter(pc.is_in(pc.struct_field(batch["add"], "path"), wanted))
            yield from ({"add": _as_logged(add)} for add in adds)


def _as_logged(add: pa.StructScalar) -> Add:
    """A checkpoint's add as an entry would have it. Its statistics may be there only as a struct."""
    fields = (name for name in add if not name.endswith("_parsed") and add[name].is_valid)
    logged = {name: add[name].as_py(maps_as_pydicts="lossy") for name in fields}
    if "stats" not in logged and "stats_parsed" in add and (statistics := _statistic(add["stats_parsed"])):
        logged["stats"] = _encoder.encode(statistics).decode()
    return logged


def _statistic(value: pa.Scalar) -> Any:
    """None for one that JSON cannot state exactly, and which is then left out."""
    type_ = value.type
    if not value.is_valid or pa.types.is_binary(type_):
        return None
    if pa.types.is_struct(type_):
        return {name: part for name in value if (part := _statistic(value[name])) is not None}
    if pa.types.is_timestamp(type_) and type_.unit == "ns":  # INT96, which has no zone and may have wrapped
        return None
    try:
        plain = value.as_py()
    except OverflowError:
        return None
    return None if isinstance(plain, float) and not math.isfinite(plain) else plain
