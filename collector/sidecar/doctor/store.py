"""A write, an append and a read in the store, and the clean-up after them."""

import asyncio
import os
import uuid

from collector.format import layout
from collector.sidecar.doctor.finding import Finding
from collector.stores.base import BytesBody, Store, StoreError

# Appending needs permissions of its own, and S3 can only append to an object of this size.
_SIZE = 5 * 2**20
_TAIL = 1024
_WORK_SECONDS = 14
_CLEANUP_SECONDS = 3


async def round_trip(store: Store) -> Finding:
    key = layout.probe(uuid.uuid4().hex)
    data = os.urandom(_TAIL) * (_SIZE // _TAIL) + os.urandom(_TAIL)
    step, is_written = "write", False
    try:
        async with asyncio.timeout(_WORK_SECONDS):
            stored = await store.put(key, BytesBody(data[:_SIZE]))
            step, is_written = "append", True
            await store.append(key, BytesBody(data), stored)
            step = "read"
            end = await store.read(key, _SIZE - _TAIL)
        finding = _judge(store, is_intact=end == data[_SIZE - _TAIL :])
    except StoreError as error:
        hint = error.hint or "check the store's variables"
        finding = Finding("FAIL", f"cannot {step} in {store.location}: {error}; {hint}")
    except TimeoutError:
        finding = Finding(
            "FAIL",
            f"the {step} in {store.location} hung for {_WORK_SECONDS}s; check the network, the "
            "credentials, and the store's address (S3_ENDPOINT or its like)",
        )
    # A write that failed may still have landed.
    trouble = await _remove(store, key)
    if not (trouble and is_written):
        return finding
    verdict = "warn" if finding.verdict == "ok" else finding.verdict
    return Finding(verdict, f"{finding.text}; {key} is left behind: {trouble}")


def _judge(store: Store, *, is_intact: bool) -> Finding:
    if not is_intact:
        return Finding("FAIL", f"{store.location} returned other bytes than were written")
    if store.append_refusal:
        return Finding(
            "warn",
            f"{store.location} refuses appends, so growing logs are sent whole; "
            f"{store.append_refusal}",
        )
    return Finding("ok", f"wrote, appended and read in {store.location}")


async def _remove(store: Store, key: str) -> str:
    """What went wrong, if anything."""
    try:
        async with asyncio.timeout(_CLEANUP_SECONDS):
            await store.delete(key)
    except StoreError as error:
        return f"{error.hint or error}; only the doctor deletes"
    except TimeoutError:
        return "deleting it hung"
    return ""
