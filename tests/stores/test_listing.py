"""Paging and placeholders. The emulators never page early, so the proxy plays their pages."""

import asyncio
import json

import pytest

from collector.stores.base import StoreError
from tests.support.fault_proxy import Reply
from tests.support.stores import content, keys

DATE = "Tue, 01 Sep 2026 10:00:00 GMT"


def s3_page(names, token):
    items = "".join(
        f"<Contents><Key>{name}</Key><Size>1</Size><LastModified>{DATE}</LastModified></Contents>"
        for name in names
    )
    more = f"<NextContinuationToken>{token}</NextContinuationToken>" if token else ""
    truncated = f"<IsTruncated>{str(bool(token)).lower()}</IsTruncated>"
    return f"<ListBucketResult>{items}{truncated}{more}</ListBucketResult>"


def gcs_page(names, token):
    items = [{"name": name, "size": "1", "updated": "2026-09-01T10:00:00.000Z"} for name in names]
    return json.dumps({k: v for k, v in {"items": items, "nextPageToken": token}.items() if v})


def azure_page(names, token):
    def blob(name):
        kind = "directory" if name.endswith("/") else "file"
        facts = f"<Last-Modified>{DATE}</Last-Modified><Content-Length>1</Content-Length>"
        encoded = name.removesuffix("/").replace("/", "%2F")
        return (
            f'<Blob><Name Encoded="true">{encoded}</Name>'
            f"<Properties>{facts}<ResourceType>{kind}</ResourceType></Properties></Blob>"
        )

    blobs = "".join(map(blob, names))
    inner = f"<Blobs>{blobs}</Blobs><NextMarker>{token}</NextMarker>"
    return f'\ufeff<?xml version="1.0"?><EnumerationResults>{inner}</EnumerationResults>'


@pytest.mark.parametrize(
    ("backend", "parameter", "render"),
    [
        ("minio", "continuation-token", s3_page),
        ("gcs", "pageToken", gcs_page),
        ("azure", "marker", azure_page),
    ],
)
async def test_pages_are_followed_past_an_empty_one(store, proxy, parameter, render):
    pages = {
        None: (["root/dir/a/", "root/dir/a/1"], "x+/= 1"),
        "x+/= 1": ([], "y"),
        "y": (["root/dir/b"], ""),
    }
    proxy.intercept = lambda r: Reply(200, render(*pages[r.query.get(parameter)]).encode())
    assert await keys(store) == ["a/1", "b"]


@pytest.mark.parametrize("backend", ["minio"])
async def test_real_pages(open_with, server, bucket):
    store = open_with(server.env(bucket))
    names = sorted(f"{n}/k" for n in range(1001))
    for start in range(0, len(names), 32):
        await asyncio.gather(*(store.put(name, content(0)) for name in names[start : start + 32]))
    assert await keys(store) == names
    assert len([name async for name in store.folders("")]) == 1001


@pytest.mark.parametrize("backend", ["minio"])
@pytest.mark.parametrize(
    ("encoding", "name"), [("<EncodingType>url</EncodingType>", "a b+é"), ("", "a+b%2B%C3%A9")]
)
async def test_names_are_decoded_only_if_the_server_encoded_them(store, proxy, encoding, name):
    page = s3_page(["root/dir/a+b%2B%C3%A9"], "").replace("<IsT", f"{encoding}<IsT")
    proxy.intercept = lambda _: Reply(200, page.encode())
    [entry] = [entry async for entry in store.objects("")]
    assert (entry.key, entry.size, entry.modified) == (name, 1, 1788256800)


@pytest.mark.parametrize("backend", ["minio"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<NextContinuationToken>x</NextContinuationToken>", ""),
        ("<IsTruncated>true</IsTruncated>", ""),
        ("<Size>1", "<Size>one"),
        (DATE, "yesterday"),
        ("2026", "9" * 30),
        ("</ListBucketResult>", ""),
        ("<ListBucketResult>", '<?xml version="1.0" encoding="none"?><ListBucketResult>'),
    ],
)
async def test_a_damaged_page_is_an_error_and_not_a_short_list(store, proxy, old, new):
    page = s3_page(["root/dir/a"], "x").replace(old, new)
    proxy.intercept = lambda _: Reply(200, page.encode())
    with pytest.raises(StoreError, match="unexpected answer"):
        await keys(store)
