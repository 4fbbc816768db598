"""What is peculiar to S3, against MinIO."""

import asyncio
import itertools
import time
import types
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.settings import SettingsError
from collector.stores import objects
from collector.stores.base import PART_BYTES, Denied, StoreError
from collector.stores.s3 import multipart
from tests.support.fault_proxy import Reply, s3_error
from tests.support.processes import wait_until
from tests.support.s3 import ACCESS_KEY, SECRET_KEY
from tests.support.stores import MIB, WatchedBody, content, first, holds, keys

LARGE = content(PART_BYTES + 1)
NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


@pytest.fixture
def backend():
    return "minio"


@pytest.fixture
def client(server, bucket):
    client = server.client()
    client.create_bucket(Bucket=bucket)
    return client


@pytest.fixture
def open_uploads(client, bucket):
    # MinIO lists the uploads of a whole key only.
    return lambda key="root/dir/k": client.list_multipart_uploads(Bucket=bucket, Prefix=key).get(
        "Uploads", []
    )


@given(kept=st.just(0) | st.integers(5 * MIB, 2**42), added=st.integers(1, 2**40))
def test_parts_stay_within_the_limits(kept, added):
    copies, sends = multipart.plan(kept, kept + added)
    parts = copies + sends
    assert (parts[0][0], sends[0][0], parts[-1][1]) == (0, kept, kept + added)
    assert all(a[1] == b[0] for a, b in itertools.pairwise(parts))
    assert len(parts) <= 10_000
    assert all(5 * MIB <= end - start <= 5 * 2**30 for start, end in parts[:-1])


async def test_several_copied_parts(store, proxy, monkeypatch):
    monkeypatch.setattr(multipart, "COPY_BYTES", 10 * MIB)
    stored = await store.put("k", content(10 * MIB + 1))
    await store.append("k", content(11 * MIB), stored)
    assert proxy.operations["UploadPartCopy"] == 2
    assert await holds(store, "k", content(11 * MIB))


async def test_requests_are_plain(store, proxy, client):
    await store.put("a", content(1))
    await store.put("b", content(MIB))
    assert proxy.operations == {"PutObject": 2}
    await store.append("k", content(LARGE.size + 1), await store.put("k", LARGE))
    names = {name.lower() for request in proxy.requests for name in request.headers}
    assert not [name for name in names if "checksum" in name or name in ("expect", "content-md5")]


@pytest.mark.parametrize("op", ["UploadPart", "CompleteMultipartUpload"])
async def test_a_failed_upload_is_aborted(store, proxy, open_uploads, op):
    proxy.refuse(op, status=500, code="InternalError")
    with pytest.raises(StoreError):
        await store.put("k", LARGE)
    assert proxy.operations[op] == 4
    assert open_uploads() == []


@pytest.mark.parametrize("op", ["CreateMultipartUpload", "UploadPart"])
async def test_a_cancelled_upload_is_aborted(store, proxy, open_uploads, op):
    def cancel(request):
        if request.operation == op:
            loop.call_soon_threadsafe(task.cancel)
            proxy.intercept = None

    loop, proxy.intercept = asyncio.get_running_loop(), cancel
    task = asyncio.create_task(store.put("k", LARGE))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert proxy.operations["AbortMultipartUpload"] == 1
    assert open_uploads() == []


async def test_an_upload_whose_id_is_lost_is_aborted(store, proxy, open_uploads):
    proxy.refuse("CreateMultipartUpload", fault="lose")
    with pytest.raises(StoreError):
        await store.put("k", LARGE)
    assert proxy.operations["AbortMultipartUpload"] == 1
    assert open_uploads() == []


@pytest.mark.parametrize("later", ["small write", "same key", "close"])
async def test_a_failed_abort_is_tried_again(store, proxy, open_uploads, later):
    proxy.refuse("UploadPart", "AbortMultipartUpload", fault="slowdown")
    with pytest.raises(StoreError):
        await store.put("k", LARGE)
    assert len(open_uploads()) == 1
    proxy.heal()
    if later == "close":
        await store.close()
    else:
        await (store.put("k", LARGE) if later == "same key" else store.put("a", content(1)))
    assert open_uploads() == []


async def test_a_restart_aborts_what_a_kill_left(drive, store, proxy, client, bucket, open_uploads):
    client.create_multipart_upload(Bucket=bucket, Key="root/dir/k2")
    proxy.refuse("UploadPart", fault="hang")
    killed = drive(STORAGE_ROOT_DIR="root/dir")
    killed.start_put("k", LARGE.size)
    wait_until(lambda: proxy.operations["UploadPart"], "the upload")
    killed.process.kill()
    killed.process.wait()
    assert len(open_uploads()) == 1
    proxy.heal()
    proxy.reset_counts()
    await store.put("k", LARGE)
    await store.put("k", LARGE)
    assert proxy.operations["ListMultipartUploads"] == 1
    assert (len(open_uploads()), len(open_uploads("root/dir/k2"))) == (0, 1)


async def test_put_object_is_the_only_permission_needed(store, proxy, client):
    proxy.intercept = lambda request: (
        None
        if request.operation in ("PutObject", "UploadPart") or request.method == "POST"
        else s3_error(403, "AccessDenied")
    )
    stored = await store.append("k", content(LARGE.size + 1), await store.put("k", LARGE))
    assert not store.can_append(stored)
    with pytest.raises(Denied) as caught:
        await store.stat("none")
    assert "s3:GetObject" in caught.value.hint and "s3:ListBucket" in caught.value.hint
    proxy.heal()
    assert await holds(store, "k", content(LARGE.size + 1))


@pytest.mark.parametrize(
    ("op", "fault"),
    [
        ("UploadPartCopy", s3_error(501, "NotImplemented")),
        ("UploadPartCopy", s3_error(403, "AccessDenied")),
        ("UploadPartCopy", Reply(200, headers={"ETag": '"empty"'})),
        ("CompleteMultipartUpload", s3_error(400, "InvalidPart")),
    ],
)
async def test_refused_copies_are_not_tried_again(store, proxy, open_uploads, op, fault):
    stored = await store.put("k", content(5 * MIB))
    proxy.refuse(op, fault=fault)
    for size in (5 * MIB + 1, 5 * MIB + 2):
        stored = await store.append("k", content(size), stored)
        assert not store.can_append(stored)
    assert proxy.operations["CreateMultipartUpload"] == 1
    assert await holds(store, "k", content(size))
    assert open_uploads() == []


@pytest.mark.parametrize(
    ("status", "code"), [(400, "KMS.ThrottlingException"), (403, "RequestLimitExceeded")]
)
async def test_a_throttled_copy_is_retried(store, proxy, status, code):
    stored = await store.put("k", content(5 * MIB))
    proxy.reset_counts()
    proxy.refuse("UploadPartCopy", status=status, code=code, times=2)
    assert store.can_append(await store.append("k", content(5 * MIB + 1), stored))
    assert (proxy.operations["UploadPartCopy"], proxy.bytes_sent < MIB) == (3, True)


async def test_a_refusal_expires_and_lasts_longer_when_repeated(store, proxy, monkeypatch):
    now = 0
    monkeypatch.setattr(objects, "clock", types.SimpleNamespace(now=lambda: now))
    stored = await store.put("k", content(5 * MIB))
    for is_refused, pause in [(True, 30), (True, 60), (False, 0), (True, 30)]:
        proxy.refuse("UploadPartCopy", times=int(is_refused))
        stored = await store.append("k", content(stored.size + 1), stored)
        now += pause - 1
        assert store.can_append(stored) != is_refused
        now += 1
        assert store.can_append(stored)
    assert await holds(store, "k", content(stored.size))


@pytest.mark.parametrize(
    ("variables", "demanded"),
    [
        ({"RAY_COLLECTOR_S3_SSE": "aes256"}, {"": "AES256"}),
        ({"RAY_COLLECTOR_S3_SSE_KMS_KEY_ID": "test"}, {"": "aws:kms", "-aws-kms-key-id": "test"}),
    ],
)
async def test_a_policy_that_demands_encryption(
    connect, proxy, client, bucket, variables, demanded
):
    def policy(request):
        given = {end: request.headers[f"x-amz-server-side-encryption{end}"] for end in demanded}
        is_judged = request.operation in ("PutObject", "CreateMultipartUpload")
        return s3_error(403, "AccessDenied") if is_judged and given != demanded else None

    proxy.intercept = policy
    with pytest.raises(Denied) as caught:
        await connect().put("a", content(1))
    assert "RAY_COLLECTOR_S3_SSE" in caught.value.hint
    store = connect(**variables)
    await store.put("a", content(1))
    stored = await store.append("k", content(5 * MIB + 1), await store.put("k", content(5 * MIB)))
    assert store.can_append(stored)
    assert await holds(store, "k", content(5 * MIB + 1))
    assert (
        client.head_object(Bucket=bucket, Key="root/dir/k")["ServerSideEncryption"] == demanded[""]
    )


async def test_the_keys_of_kuberay_1_6(connect):
    old = {"AWS_S3ID": ACCESS_KEY, "AWS_S3SECRET": SECRET_KEY, "AWS_S3TOKEN": ""}
    await connect(**NO_KEYS, **old).put("k", content(1))
    with pytest.raises(Denied) as caught:
        await connect(**NO_KEYS, AWS_S3SECRET="a-wrong-secret").put("k", content(1))
    assert "AWS_S3SECRET" in caught.value.hint
    assert await keys(connect()) == ["k"]  # AWS's own variables win over that wrong secret.
    with pytest.raises(SettingsError, match="both AWS_S3ID and AWS_S3SECRET"):
        connect(**NO_KEYS, AWS_S3SECRET=None)


async def test_a_bucket_in_the_endpoint(connect, proxy, server, bucket):
    store = connect(S3_ENDPOINT=f"http://127.0.0.1:{proxy.port}/{bucket}/team")
    await store.put("k", content(1))
    assert (await keys(store), list(server.contents(bucket))) == (["k"], ["team/root/dir/k"])


async def test_a_missing_source_that_looks_denied_does_not_end_appends(store, proxy):
    stored = await store.put("k", content(5 * MIB))
    await store.delete("k")
    proxy.refuse("UploadPartCopy", "HeadObject", times=1)
    assert store.can_append(await store.append("k", content(5 * MIB + 1), stored))


async def test_an_error_inside_a_200(store, proxy):
    for op in ("UploadPartCopy", "CompleteMultipartUpload"):
        proxy.refuse(op, status=200, code="InternalError", times=1)
    stored = await store.append("k", content(6 * MIB), await store.put("k", content(5 * MIB)))
    assert store.can_append(stored)
    assert await holds(store, "k", content(6 * MIB))


async def test_a_long_copy_gets_time(store, proxy, patience, monkeypatch):
    stored = await store.put("k", content(5 * MIB))
    monkeypatch.setattr(multipart, "_SLOWEST_COPY", MIB // 8)
    patience(1)
    proxy.intercept = lambda request: time.sleep(1.3 * (request.operation == "UploadPartCopy"))
    assert (await store.append("k", content(5 * MIB + 1), stored)).size == 5 * MIB + 1


async def test_minio_drops_a_body_that_breaks_off(open_with, server, bucket):
    store = open_with(server.env(bucket))
    await store.put("k", content(3))
    with pytest.raises(ZeroDivisionError):
        await store.put("k", WatchedBody(content(4 * MIB), lambda start, end: 1 / (end < 3 * MIB)))
    assert await holds(store, "k", content(3))


async def test_object_lock_gets_its_checksums(store, proxy):
    missing = Reply(
        400, b"<Error><Code>InvalidRequest</Code><Message>Content-MD5 is required</Message></Error>"
    )
    proxy.intercept = lambda request: (
        missing
        if request.method == "PUT" and request.size and "Content-MD5" not in request.headers
        else None
    )
    for body in (content(10), content(MIB), LARGE):
        await store.put("k", body)
        assert await holds(store, "k", body)


@pytest.mark.parametrize("region", ["", "eu-west-1"])
@pytest.mark.parametrize("status", [301, 400])
async def test_the_buckets_region_is_found(connect, proxy, client, region, status):
    def insist(request):
        if "/ap-south-1/s3/" in request.headers["Authorization"]:
            return None
        if status == 301:
            return s3_error(301, "PermanentRedirect", headers={"x-amz-bucket-region": "ap-south-1"})
        return s3_error(400, "AuthorizationHeaderMalformed", "<Region>ap-south-1</Region>")

    proxy.intercept = insist
    store = connect(S3_REGION=region, AWS_DEFAULT_REGION="", AWS_REGION="")
    for key in "abc":
        await store.put(key, content(MIB))
    assert proxy.operations == {"PutObject": 4}
    assert await holds(store, "a", content(MIB))


@pytest.mark.parametrize("backend", ["moto"])
async def test_a_bucket_is_created_in_its_region(connect, server, bucket):
    await connect(S3_REGION="", AWS_REGION="eu-west-1").put("k", content(1))
    assert server.client().get_bucket_location(Bucket=bucket)["LocationConstraint"] == "eu-west-1"


async def test_a_key_file_that_appears_and_changes(connect, tmp_path):
    path = tmp_path / "credentials"
    store = connect(**NO_KEYS, AWS_SHARED_CREDENTIALS_FILE=str(path))
    for secret in ("a-wrong-secret", SECRET_KEY):
        with pytest.raises(Denied) as caught:
            await store.put("k", content(1))
        assert "AWS_ACCESS_KEY_ID" in caught.value.hint
        path.write_text(
            f"[default]\naws_access_key_id={ACCESS_KEY}\naws_secret_access_key={secret}"
        )
    await store.put("k", content(1))
    assert await keys(store) == ["k"]


async def test_a_secret_with_a_newline(connect):
    store = connect(AWS_ACCESS_KEY_ID=f"{ACCESS_KEY}\n", AWS_SECRET_ACCESS_KEY=f"{SECRET_KEY}\n")
    assert (await store.put("k", content(1))).size == 1


async def test_an_echoed_secret_is_hidden(store, proxy):
    body = f"<Error><Code>InvalidToken</Code><Message>bad {SECRET_KEY}</Message></Error>"
    proxy.intercept = first(1, bool, Reply(400, body.encode()))
    with pytest.raises(Denied, match=r"InvalidToken: bad \*\*\*$"):
        await store.put("k", content(1))


def test_memory_does_not_grow_with_an_object(drive, server):
    status = Path("/proc/self/status")
    if not status.exists():
        pytest.skip("needs /proc")
    store = drive(S3_ENDPOINT=f"127.0.0.1:{server.port}")
    status = Path(f"/proc/{store.process.pid}/status")

    def peak_after(size):
        assert store.put("k", size) is None
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024

    assert -peak_after(1) + peak_after(128 * MIB) < PART_BYTES
