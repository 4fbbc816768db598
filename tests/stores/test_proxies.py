"""NO_PROXY, for our own requests and for those of the credential libraries. Nothing is sent."""

import os
import urllib.request

import pytest
from yarl import URL

from collector.stores.proxies import proxy_for, spell_out_no_proxy

PROXY = "http://proxy.example:3128"


@pytest.fixture(autouse=True)
def behind_a_proxy(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", PROXY.removeprefix("http://"))
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "")  # so that it is restored


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", "localhost:9000 127.0.0.1 127.1.2.3 [::1]", "minio 192.0.2.1"),
        ("192.0.2.0/25, 2001:db8::/32", "192.0.2.7:9000 [2001:db8::1]", "192.0.2.200 a.example"),
        ("192.0.2.1,2001:db8::1", "192.0.2.1:9 [2001:db8::1]:9", "192.0.2.11"),
        ("*.corp.example", "s3.corp.example a.b.corp.example", "corp.example xcorp.example"),
        (".corp.example", "s3.corp.example", "corp.example"),
        ("CORP.example", "corp.example s3.Corp.example:9000", "xcorp.example"),
        ("minio:9000,[2001:db8::1]:443", "minio:9000 [2001:db8::1]", "minio [2001:db8::1]:9"),
        ("a.example,*", "b.example 192.0.2.1", ""),
        (",bad/range,192.0.2.0/99,:,[", "", "a.example 192.0.2.1"),
    ],
)
@pytest.mark.parametrize("variable", ["NO_PROXY", "no_proxy"])
def test_the_rules_are_gos(monkeypatch, variable, no_proxy, direct, proxied):
    monkeypatch.setenv(variable, no_proxy)
    expected = dict.fromkeys(direct.split()) | dict.fromkeys(proxied.split(), PROXY)
    for _ in ("as given", "spelt out"):
        assert {host: proxy_for(URL(f"https://{host}/b")) for host in expected} == expected
        spell_out_no_proxy()


def test_libraries_that_know_no_ranges_get_the_same_result(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "192.0.2.0/25,*.corp.example")
    monkeypatch.setenv("IDENTITY_ENDPOINT", "http://192.0.2.5:2579/token")
    monkeypatch.setenv("GCE_METADATA_HOST", "192.0.2.200")
    monkeypatch.setenv("AZURE_AUTHORITY_HOST", "https://localhost/")
    hosts = ["192.0.2.5:2579", "login.corp.example", "localhost", "192.0.2.200"]
    spell_out_no_proxy()
    assert list(filter(urllib.request.proxy_bypass_environment, hosts)) == hosts[:3]
    assert os.environ["NO_PROXY"] == os.environ["no_proxy"]
