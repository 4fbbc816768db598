"""The bucket in the path or in the host name. All names go to the proxy, with no look-up."""

import re

import pytest

from collector.stores.base import Denied, NotFound, StoreError
from tests.support.fault_proxy import Reply, s3_error
from tests.support.s3 import SECRET_KEY
from tests.support.stores import MIB, content, holds, keys

REFUSALS = [s3_error(403, "SecondLevelDomainForbidden"), s3_error(403, "AccessDenied"), Reply(400)]


@pytest.fixture
def backend():
    return "minio"


@pytest.fixture
def named(connect, proxy):
    def named(force_path_style=None, **variables):
        route = {"S3_ENDPOINT": "store.test", "http_proxy": f"http://127.0.0.1:{proxy.port}"}
        return connect(S3FORCE_PATH_STYLE=force_path_style, **route | variables)

    return named


def is_virtual(request):
    return request.headers["Host"] != "store.test"


def styles(proxy):
    return ["virtual" if is_virtual(request) else "path" for request in proxy.requests]


@pytest.mark.parametrize(
    ("force", "style"), [("true", "path"), ("false", "virtual"), (None, "path")]
)
async def test_the_setting_chooses_the_style(named, proxy, force, style):
    store = named(force)
    await store.put("k", content(1))
    assert await keys(store) == ["k"]
    assert set(styles(proxy)) == {style}


@pytest.mark.parametrize("refusal", REFUSALS, ids=["named", "denied", "bare"])
async def test_a_store_that_takes_only_virtual_hosts_is_found(named, proxy, refusal):
    proxy.intercept = lambda request: None if is_virtual(request) else refusal
    store = named()
    with pytest.raises(NotFound):
        await store.stat("k")
    stored = await store.put("k", content(5 * MIB))  # This also creates the bucket.
    proxy.reset_counts()
    assert store.can_append(await store.append("k", content(5 * MIB + 1), stored))
    assert await holds(store, "k", content(5 * MIB + 1))
    assert set(styles(proxy)) == {"virtual"}
    assert await keys(named()) == ["k"]


@pytest.mark.parametrize(
    "fault", ["down", s3_error(404, "NoSuchBucket", "<BucketName>root</BucketName>")]
)
async def test_a_missing_permission_is_not_hidden_by_the_other_style(named, proxy, fault):
    proxy.intercept = lambda request: fault if is_virtual(request) else REFUSALS[1]
    store = named()
    with pytest.raises(Denied) as caught:
        await store.put("k", content(1))
    assert "s3:PutObject" in caught.value.hint

    # Once the path has worked, nothing else is tried.
    proxy.heal()
    await store.put("k", content(1))
    proxy.reset_counts()
    proxy.refuse("PutObject")
    with pytest.raises(Denied):
        await store.put("k", content(1))
    assert styles(proxy) == ["path"]


@pytest.mark.parametrize(
    ("force", "refusal", "advice"),
    [
        ("true", REFUSALS[0], "false"),
        ("false", s3_error(404, "NoSuchBucket", "<BucketName>root</BucketName>"), "true"),
    ],
)
async def test_the_wrong_style_is_named(named, proxy, force, refusal, advice):
    proxy.intercept = lambda request: refusal
    with pytest.raises(StoreError) as caught:
        await named(force).put("k", content(1))
    assert f"S3FORCE_PATH_STYLE={advice}" in caught.value.hint


async def test_a_directory_bucket_is_signed_with_its_session(named, proxy):
    """No server here knows S3 Express, so the proxy gives the answers."""
    session = (
        "<CreateSessionResult><Credentials><SessionToken>session-token</SessionToken>"
        f"<SecretAccessKey>{SECRET_KEY}</SecretAccessKey><AccessKeyId>session-key</AccessKeyId>"
        "<Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></CreateSessionResult>"
    )
    bucket = "history--use1-az4--x-s3"
    store = named("true", S3_BUCKET=bucket)
    for refusal, advice in [
        (s3_error(403, "AccessDenied"), "s3express:CreateSession"),
        (s3_error(404, "NoSuchBucket"), "create the directory bucket"),
    ]:
        proxy.intercept = lambda request, refusal=refusal: refusal
        with pytest.raises(StoreError) as caught:
            await store.put("k", content(1))
        assert advice in caught.value.hint

    proxy.reset_counts()
    stored = Reply(200, headers={"ETag": '"1"'})
    proxy.intercept = lambda r: Reply(200, session.encode()) if "session" in r.query else stored
    for key in "ab":
        await store.put(key, content(7))
    _, *puts = proxy.requests
    assert [(put.path, put.size) for put in puts] == [("/root/dir/a", 7), ("/root/dir/b", 7)]
    for put in puts:
        assert put.headers["Host"] == f"{bucket}.store.test"
        assert put.headers["x-amz-s3session-token"] == "session-token"
        assert re.search(r"=session-key/\d+/us-east-1/s3express/", put.headers["Authorization"])
