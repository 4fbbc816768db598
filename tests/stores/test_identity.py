"""Each cloud's own credential library, against our token server. The proxy checks the tokens."""

import json

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from collector.stores.base import Denied
from tests.support.clouds import OssServer
from tests.support.fault_proxy import Reply, s3_error
from tests.support.processes import free_port, wait_until
from tests.support.s3 import SECRET_KEY
from tests.support.stores import content
from tests.support.token_server import pem, token_server, write_certificate

EMPTY_KEYS = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE"], "")


def irsa(tokens):
    return EMPTY_KEYS | {
        "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/collector",
        "AWS_WEB_IDENTITY_TOKEN_FILE": str(tokens.token_file),
        "AWS_ENDPOINT_URL_STS": f"https://{tokens.tls_address}",
    }


def eks_pod_identity(tokens):
    return EMPTY_KEYS | {
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{tokens.url}/v1/credentials",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(tokens.token_file),
    }


def gke_workload_identity(tokens):
    address = tokens.url.removeprefix("http://")
    return {"NO_GCE_CHECK": None, "GCE_METADATA_HOST": address, "GCE_METADATA_IP": address}


def _google_file(tokens, **document):
    path = tokens.token_file.with_name("google.json")
    path.write_text(json.dumps(document))
    return {"GOOGLE_APPLICATION_CREDENTIALS": str(path), "GOOGLE_CLOUD_PROJECT": "p"}


def google_federation(tokens):
    return _google_file(
        tokens,
        type="external_account",
        audience="pool",
        subject_token_type="urn:ietf:params:oauth:token-type:jwt",
        token_url=f"https://{tokens.tls_address}/v1/token",
        credential_source={"file": str(tokens.token_file)},
    )


def google_key_file(tokens):
    return _google_file(
        tokens,
        type="service_account",
        client_email="collector@example.invalid",
        private_key=pem(rsa.generate_private_key(65537, 2048)),
        token_uri=f"https://{tokens.tls_address}/token",
    )


def azure_workload_identity(tokens):
    return {
        "AZURE_STORAGE_AUTH_MODE": "workload_identity",
        "AZURE_AUTHORITY_HOST": f"https://{tokens.tls_address}",
        "AZURE_CLIENT_ID": "client",
        "AZURE_TENANT_ID": "tenant",
        "AZURE_FEDERATED_TOKEN_FILE": str(tokens.token_file),
    }


def azure_default_chain(tokens):
    # The chain's managed identity would ask the metadata address, if it had no other endpoint.
    return {
        "AZURE_TOKEN_CREDENTIALS": "prod",
        "IDENTITY_ENDPOINT": f"{tokens.url}/msi/token",
        "IDENTITY_HEADER": "header",
    }


def rrsa(tokens):
    return {
        "ALIBABA_CLOUD_ACCESS_KEY_ID": "",
        "ALIBABA_CLOUD_ROLE_ARN": "acs:ram::1:role/collector",
        "ALIBABA_CLOUD_OIDC_PROVIDER_ARN": "acs:ram::1:oidc-provider/ack",
        "ALIBABA_CLOUD_OIDC_TOKEN_FILE": str(tokens.token_file),
        "ALIBABA_CLOUD_STS_ENDPOINT": tokens.tls_address,
    }


FLOWS = [
    ("moto", irsa),
    ("moto", eks_pod_identity),
    ("gcs", gke_workload_identity),
    ("gcs", google_federation),
    ("gcs", google_key_file),
    ("azure", azure_workload_identity),
    ("azure", azure_default_chain),
    ("oss", rrsa),
]


@pytest.fixture
def oss_backend(moto_backend, bucket):
    # MinIO takes no session token but its own. moto finds the bucket in the host name too.
    moto_backend.client().create_bucket(Bucket=bucket)
    return OssServer(moto_backend.port)


@pytest.fixture
def tokens(tmp_path):
    with token_server(tmp_path) as tokens:
        yield tokens


@pytest.fixture
def guarded(backend, server, proxy, tokens):
    """Makes the store take the current token only. Gives the variables that lead to it."""

    def check(request):
        if backend in ("moto", "oss"):
            is_current = request.headers["X-Amz-Security-Token"] == tokens.current
            return None if is_current else s3_error(400, "ExpiredToken")
        if request.headers["Authorization"] != f"Bearer {tokens.current}":
            return Reply(401)
        if backend == "azure":
            del request.headers["Authorization"]
            request.target += ("&" if request.query else "?") + server.signature()
        return None

    proxy.intercept = check
    trust = {"SSL_CERT_FILE": str(tokens.certificate)}
    if backend != "oss":
        # Nothing listens there, so a library that sent loopback to the proxy would fail.
        trust |= dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], f"http://127.0.0.1:{free_port()}")
    if backend == "gcs":
        address = f"http://127.0.0.1:{proxy.port}"
        return trust | {"STORAGE_EMULATOR_HOST": None, "TEST_GCS_ENDPOINT": address}
    if backend == "azure":
        url = server.url(proxy.port)
        return trust | {"AZURE_STORAGE_CONNECTION_STRING": "", "AZURE_STORAGE_ACCOUNT_URL": url}
    return trust


@pytest.mark.parametrize(("backend", "flow"), FLOWS)
def test_tokens_rotate(drive, guarded, tokens, flow):
    store = drive(**guarded | flow(tokens))

    # No token at first: an error that says what to check.
    tokens.is_down = True
    error = store.put("a")
    assert (error["event"], bool(error["op"])) == ("store_denied", True)
    assert "_" in error["hint"]

    # It recovers by itself, and keeps its token.
    tokens.is_down = False
    assert [store.put("a"), store.put("b"), store.put("c")] == [None] * 3
    assert tokens.issued == 1

    # The pod's token is replaced and ours is revoked: no write fails.
    tokens.rotate()
    tokens.current, tokens.lifetime = None, 2
    assert store.put("d") is None

    # That token is about to expire, and is replaced before the store rejects it.
    tokens.rotate()
    tokens.lifetime, before = 3600, tokens.issued
    wait_until(lambda: store.put("e") is None and tokens.issued > before, "a new token")

    said = json.dumps(error) + store.log.read_text()
    assert [secret for secret in [*tokens.secrets, SECRET_KEY] if secret in said] == []
    assert "Traceback" not in said


@pytest.mark.parametrize("backend", ["moto"])
async def test_every_named_authority_counts_for_sts(connect, tokens, tmp_path):
    other = str(write_certificate(tmp_path / "other.pem"))
    missing = {"AWS_CA_BUNDLE": other, "SSL_CERT_FILE": str(tmp_path / "none.pem")}
    with pytest.raises(Denied, match="certificate") as caught:
        await connect(**irsa(tokens), **missing).put("k", content(1))
    assert "none.pem, which cannot be read" in caught.value.hint

    unset = dict.fromkeys(["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
    right = str(tokens.certificate)
    for trust in (
        {"AWS_CA_BUNDLE": right},
        {"REQUESTS_CA_BUNDLE": right},
        {"AWS_CA_BUNDLE": other, "SSL_CERT_FILE": right},
    ):
        await connect(**irsa(tokens), **unset | trust).put("k", content(1))
    assert tokens.issued == 3
