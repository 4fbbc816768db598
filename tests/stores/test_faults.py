"""What every remote store does when the network or the server fails."""

import asyncio
import json

import pytest

from collector.stores.base import PART_BYTES, Denied, Immutable, StoreError, TooLarge
from tests.support.clouds import ACCOUNT_KEY
from tests.support.fault_proxy import Reply, s3_error
from tests.support.s3 import SECRET_KEY
from tests.support.stores import MIB, content, first, holds, keys

THREE_PARTS = content(2 * PART_BYTES + 1)


@pytest.fixture(params=["minio", "gcs", "azure"])
def backend(request):
    return request.param


def every_call(store, stored):
    return [
        lambda: store.put("k", content(1)),
        lambda: store.put("k", content(PART_BYTES + 1)),
        lambda: store.append("k", content(stored.size + 1), stored),
        lambda: store.stat("k"),
        lambda: store.read("k"),
        lambda: keys(store),
        lambda: store.delete("k"),
    ]


@pytest.mark.parametrize("fault", ["down", "slowdown", Reply(429), Reply(403), Reply(401)], ids=str)
async def test_errors_say_what_to_do_and_pass(store, proxy, fault):
    stored = await store.put("k", content(5 * MIB))
    proxy.intercept = lambda request: fault
    for call in every_call(store, stored):
        with pytest.raises(StoreError) as caught:
            await call()
        error = caught.value
        is_denial = isinstance(fault, Reply) and fault.status != 429
        assert error.event == ("store_denied" if is_denial else "store_unavailable")
        assert error.op and error.hint
    proxy.heal()
    assert store.can_append(stored)
    await store.append("k", content(5 * MIB + 1), stored)
    assert await holds(store, "k", content(5 * MIB + 1))


async def test_backing_off_is_left_to_the_caller(store, proxy):
    for _ in ("before any success", "after one"):
        proxy.reset_counts()
        proxy.mode = "slowdown"
        with pytest.raises(StoreError):
            await store.put("k", content(1))
        assert len(proxy.requests) == 1
        proxy.heal()
        await store.put("k", content(1))


@pytest.mark.parametrize("fault", ["down", "slowdown", "lose"])
async def test_a_blip_repeats_one_part_only(store, proxy, fault):
    await store.put("k", content(1))
    parts = []

    def is_second_part(request):
        parts.extend([request] * (request.size == PART_BYTES))
        return request.size == PART_BYTES and len(parts) > 1

    proxy.intercept = first(2, is_second_part, fault)
    await store.put("k", THREE_PARTS)
    assert 2 <= len(parts) <= 4
    assert await holds(store, "k", THREE_PARTS)


@pytest.mark.parametrize("size", [1, PART_BYTES], ids=["waiting", "sending"])
async def test_a_hung_request_fails_by_itself(store, proxy, patience, size):
    await store.put("k", content(1))
    patience(0.2)
    proxy.mode = "hang"
    with pytest.raises(StoreError, match="no progress"):
        await store.put("k", content(size))


@pytest.mark.parametrize("backend", ["minio"])
async def test_a_slow_transfer_is_left_alone(store, proxy, patience):
    await store.put("k", content(1))
    patience(1)
    proxy.bandwidth = 2 * MIB  # Each way takes twice as long as the patience lasts.
    await store.put("k", content(4 * MIB))
    assert await holds(store, "k", content(4 * MIB))


async def test_cancelling_ends_a_hung_write(store, proxy, monkeypatch):
    monkeypatch.setattr("collector.stores.remote.CLEANUP_SECONDS", 0.05)
    await store.put("k", content(1))

    def hang_from_the_first_part(request):
        if request.size == PART_BYTES:
            proxy.mode = "hang"
            loop.call_soon_threadsafe(task.cancel)

    loop, proxy.intercept = asyncio.get_running_loop(), hang_from_the_first_part
    task = asyncio.create_task(store.put("k", THREE_PARTS))
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_a_web_server_is_not_taken_for_a_store(store, proxy):
    proxy.intercept = lambda request: Reply(200, b"<html><body>Sign in</body></html>")
    for call in (store.put("k", content(1)), store.put("k", THREE_PARTS), keys(store)):
        with pytest.raises(StoreError) as caught:
            await call
        assert "check" in caught.value.hint


async def test_a_bucket_is_created_once_and_only_when_missing(store, proxy):
    def creations():
        return [r for r in proxy.requests if "root/dir" not in r.path + r.query.get("name", "")]

    proxy.latency = 0.05
    await asyncio.gather(*(store.put(f"k{n}", content(1)) for n in range(8)))
    assert 1 <= len(creations()) < 8
    proxy.reset_counts()
    await store.put("k", content(1))
    assert len(proxy.requests) == 1


async def test_a_bucket_that_may_not_be_created(store, proxy):
    proxy.intercept = lambda request: None if request.size == 777 else Reply(403)
    with pytest.raises(Denied) as caught:
        await store.put("k", content(777))
    assert caught.value.hint.startswith("create ")


async def test_appends_that_are_denied_become_rewrites(store, proxy):
    stored = await store.put("k", content(5 * MIB))

    def deny_reading(request):
        copies = request.operation == "UploadPartCopy" or request.path.endswith("/compose")
        return Reply(403) if copies or request.method in ("GET", "HEAD") else None

    proxy.intercept = deny_reading
    stored = await store.append("k", content(5 * MIB + 1), stored)
    assert not store.can_append(stored)
    proxy.heal()
    assert await holds(store, "k", content(5 * MIB + 1))


NGINX_413 = Reply(413, b"<html>\r\n<head><title>413</title></head><body><hr></body>\r\n</html>")


@pytest.mark.parametrize(
    ("backend", "refusal"),
    [
        *((backend, NGINX_413) for backend in ("minio", "gcs", "azure")),
        ("minio", Reply(413, b"too large")),
        ("minio", s3_error(400, "EntityTooLarge")),
        ("azure", Reply(413, headers={"x-ms-error-code": "RequestBodyTooLarge"})),
    ],
)
async def test_a_size_limit_is_named_and_small_writes_go_on(store, proxy, refusal):
    stored = await store.put("k", content(5 * MIB))
    proxy.intercept = lambda request: refusal if request.size > MIB else None
    for write in (store.put("k", content(MIB + 1)), store.append("k", content(7 * MIB), stored)):
        with pytest.raises(TooLarge) as caught:
            await write
        assert "size limit" in caught.value.hint
    assert store.can_append(await store.append("k", content(5 * MIB + 1), stored))


def s3_refusal(status, code, message):
    return Reply(status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode())


def gcs_refusal(reason, message):
    error = {"message": message, "errors": [{"reason": reason}]}
    return Reply(403, json.dumps({"error": error}).encode())


@pytest.mark.parametrize(
    ("backend", "refusal"),
    [
        ("minio", s3_refusal(400, "InvalidRequest", "Object is WORM protected")),
        ("minio", s3_refusal(403, "AccessDenied", "because object protected by object lock.")),
        ("minio", s3_error(409, "ObjectLockedByBucketPolicy")),
        ("minio", s3_error(409, "FileImmutable")),
        ("gcs", gcs_refusal("retentionPolicyNotMet", "k is retained")),
        ("gcs", gcs_refusal("forbidden", "k is under active Temporary hold and cannot be deleted")),
        ("gcs", gcs_refusal("forbidden", "k is subject to bucket's retention policy")),
        ("azure", Reply(409, headers={"x-ms-error-code": "BlobImmutableDueToPolicy"})),
        ("azure", Reply(409, headers={"x-ms-error-code": "BlobImmutableDueToLegalHold"})),
    ],
)
async def test_an_object_that_cannot_be_replaced_does_not_end_appends(store, proxy, refusal):
    stored = await store.put("k", content(5 * MIB))

    def protect(request):
        is_named = request.path.endswith(("/k", "/k/compose")) or "/k" in request.query.get(
            "name", ""
        )
        is_change = request.method in ("PUT", "POST", "DELETE") and "uploads" not in request.query
        return refusal if is_named and is_change else None

    proxy.intercept = protect
    grown = content(5 * MIB + 1)
    for call in (store.put("k", content(1)), store.append("k", grown, stored), store.delete("k")):
        with pytest.raises(Immutable) as caught:
            await call
        assert "retention" in caught.value.hint
    assert store.can_append(stored)
    await store.put("new", content(1))


@pytest.mark.parametrize(
    ("backend", "variable", "right", "wrong"),
    [
        ("minio", "AWS_SECRET_ACCESS_KEY", SECRET_KEY, "a-wrong-secret"),
        ("oss", "ALIBABA_CLOUD_ACCESS_KEY_SECRET", SECRET_KEY, "a-wrong-secret"),
        ("azure", "AZURE_STORAGE_CONNECTION_STRING", ACCOUNT_KEY, "YS13cm9uZy1zZWNyZXQ="),
    ],
)
async def test_a_wrong_secret(connect, server, proxy, bucket, variable, right, wrong):
    store = connect(**{variable: server.env(bucket, proxy.port)[variable].replace(right, wrong)})
    with pytest.raises(Denied) as caught:
        await store.put("k", content(1))
    assert variable in caught.value.hint
    assert wrong not in f"{caught.value} {caught.value.hint} {store.location}"
