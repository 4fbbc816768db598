"""From settings to a store, with no server."""

import subprocess
import sys

import pytest

from collector.settings import SettingsError, load_store
from collector.stores import open_store, oss
from collector.stores.azure.account import read_account

STRING = "AZURE_STORAGE_CONNECTION_STRING"
URL = "AZURE_STORAGE_ACCOUNT_URL"
COMPLETE = {
    "s3": {},
    "gcs": {"GCS_BUCKET": "b"},
    "azureblob": {URL: "https://a.example"},
    "aliyunoss": {"OSS_BUCKET": "b", "OSS_REGION": "cn-hangzhou"},
}


def settings(backend, variables):
    return load_store({"STORAGE_BACKEND": backend, **variables})[0]


@pytest.mark.parametrize(
    ("backend", "variables", "named"),
    [
        ("s3", {"S3_BUCKET": "s3://b/prefix"}, "STORAGE_ROOT_DIR"),
        ("s3", {"S3_ENDPOINT": "http://user:hunter2@host"}, "S3_ENDPOINT"),
        ("s3", {"S3_ENDPOINT": "host:port"}, "S3_ENDPOINT"),
        ("s3", {"S3_ENDPOINT": "ftp://host"}, "S3_ENDPOINT"),
        ("s3", {"S3_REGION": "eu west"}, "S3_REGION"),
        ("s3", {"RAY_COLLECTOR_S3_SSE": "yes"}, "aws:kms"),
        (
            "s3",
            {"RAY_COLLECTOR_S3_SSE": "AES256", "RAY_COLLECTOR_S3_SSE_KMS_KEY_ID": "k"},
            "aws:kms",
        ),
        ("gcs", {}, "GCS_BUCKET"),
        ("aliyunoss", {}, "OSS_BUCKET"),
        ("aliyunoss", {"OSS_BUCKET": "b"}, "OSS_REGION"),
        ("azureblob", {}, URL),
        ("azureblob", {"AZURE_STORAGE_AUTH_MODE": "connection_string", URL: "a.example"}, STRING),
        ("azureblob", {"AZURE_STORAGE_AUTH_MODE": "workload_identity", STRING: "hunter2"}, URL),
        ("azureblob", {URL: "http://a.example"}, "https"),
        ("azureblob", {URL: "https://a.example?sig=hunter2"}, URL),
        ("azureblob", {URL: "a.example", "AZURE_STORAGE_CONTAINER": "Bad_Name"}, "CONTAINER"),
        ("azureblob", {STRING: "hunter2"}, "AccountName"),
        ("azureblob", {STRING: "AccountName=a"}, "AccountKey"),
        ("azureblob", {STRING: "AccountName=a;AccountKey=hunter2"}, "base64"),
    ],
)
def test_bad_settings_are_named(backend, variables, named):
    with pytest.raises(SettingsError, match=named) as caught:
        open_store(settings(backend, variables))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("AccountName=a;AccountKey=aw==", "https://a.blob.core.windows.net"),
        (
            "accountname=a; accountkey=aw==;EndpointSuffix=core.example;",
            "https://a.blob.core.example",
        ),
        ("UseDevelopmentStorage=true", "http://127.0.0.1:10000/devstoreaccount1"),
    ],
)
def test_connection_strings(text, url):
    assert read_account(settings("azureblob", {STRING: text, URL: "ignored.example"})).url == url


@pytest.mark.parametrize(
    ("variables", "host"),
    [
        ({"OSS_REGION": "cn-hangzhou"}, "s3.oss-cn-hangzhou"),
        ({"OSS_REGION": "oss-cn-hangzhou"}, "s3.oss-cn-hangzhou"),
        ({"OSS_ENDPOINT": "oss-cn-hangzhou-internal.aliyuncs.com"}, "s3.oss-cn-hangzhou-internal"),
        ({"OSS_ENDPOINT": "https://s3.oss-cn-hangzhou.aliyuncs.com/"}, "s3.oss-cn-hangzhou"),
    ],
)
def test_oss_endpoints(variables, host):
    target = oss.locate(settings("aliyunoss", {"OSS_BUCKET": "b", **variables}))
    assert (target.endpoint, target.region) == (f"https://{host}.aliyuncs.com", "cn-hangzhou")


def python(script):
    start = "import sys; from collector import settings, stores\n"
    start += f"def open(name): stores.open_store(settings.load_store({COMPLETE}[name]"
    start += " | {'STORAGE_BACKEND': name})[0])\n"
    return subprocess.check_output([sys.executable, "-c", start + script], text=True)


def test_opening_imports_no_vendor_library():
    loaded = python(f"list(map(open, {list(COMPLETE)})); print(*sys.modules)").split()
    assert "collector.stores.oss" in loaded
    heavy = {"botocore", "google.auth", "azure.identity", "alibabacloud_credentials", "requests"}
    assert heavy.isdisjoint(loaded)


def test_a_missing_extra_says_what_to_install():
    said = python(
        "for name in 'google', 'azure.identity', 'alibabacloud_credentials':\n"
        "    sys.modules[name] = None\n"
        "for name in 'gcs', 'azureblob', 'aliyunoss':\n"
        "    try: open(name)\n"
        "    except settings.SettingsError as error: print(error)"
    )
    assert [line.split("[")[1].split("]")[0] for line in said.splitlines()] == [
        "gcs",
        "azure",
        "oss",
    ]
