"""A token server on loopback, which speaks as much of each cloud's protocol as its library needs.

It trades the present content of `token_file` for a token, and only its last token is `current`.
"""

import contextlib
import datetime
import ipaddress
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.s3 import ACCESS_KEY, SECRET_KEY

_PROOFS = ("WebIdentityToken", "OIDCToken", "subject_token", "client_assertion")


class TokenServer:
    def __init__(self, folder):
        self.token_file = folder / "projected-token"
        self.certificate = folder / "token-server.pem"
        self.url = self.tls_address = None
        self.lifetime = 3600
        self.is_down = False
        self.issued = 0
        self.current = None
        self.secrets = []
        self.rotate()

    def rotate(self):
        """Replace the pod's token, as the kubelet does."""
        self.secrets.append(f"eyJhbGciOiJSUzI1NiJ9.pod{len(self.secrets)}.signature")
        self.token_file.write_text(self.secrets[-1])

    def answer(self, path, fields, headers):
        if "/computeMetadata/" in path and not path.endswith("/token"):
            return 200, json.dumps({"email": "default", "scopes": []}) if "acc" in path else "p"
        if path == "/" and not fields:
            return 200, ""  # Google's library asks whether this is a metadata server.
        proof = next(filter(None, map(fields.get, _PROOFS)), headers.get("Authorization"))
        if self.is_down or (proof and proof != self.token_file.read_text()):
            return 400, _refusal(fields, f"cannot accept {proof}")
        self.issued += 1
        self.current = f"issued-token-{self.issued}"
        self.secrets.append(self.current)
        return 200, self._grant(fields.get("Action"))

    def _grant(self, action):
        expires = int(time.time() + self.lifetime)
        date = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(expires))
        key = {"AccessKeyId": ACCESS_KEY, "Expiration": date}
        if action == "AssumeRoleWithOIDC":
            key |= {"AccessKeySecret": SECRET_KEY, "SecurityToken": self.current}
            return json.dumps({"Credentials": key})
        key["SecretAccessKey"] = SECRET_KEY
        if action == "AssumeRoleWithWebIdentity":
            key["SessionToken"] = self.current
            inner = "".join(f"<{name}>{value}</{name}>" for name, value in key.items())
            result = f"<{action}Result><Credentials>{inner}</Credentials></{action}Result>"
            return f"<{action}Response>{result}</{action}Response>"
        oauth = {"access_token": self.current, "token_type": "Bearer", "resource": "storage"}
        oauth |= {"expires_in": self.lifetime, "expires_on": expires}
        return json.dumps(oauth | key | {"Token": self.current})


def _refusal(fields, text):
    if "WebIdentityToken" in fields:
        error = f"<Error><Code>InvalidIdentityToken</Code><Message>{text}</Message></Error>"
        return f"<ErrorResponse>{error}</ErrorResponse>"
    return json.dumps({"error": "invalid_grant", "error_description": text})


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        url = urlsplit(self.path)
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        fields = dict(parse_qsl(url.query) + parse_qsl(form))
        status, text = self.server.tokens.answer(url.path, fields, self.headers)
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if text[:1] == "{" else "text/xml")
        self.send_header("Content-Length", str(len(text)))
        self.send_header("Metadata-Flavor", "Google")
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST = serve

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def token_server(folder):
    tokens = TokenServer(folder)
    plain, secure = servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(write_certificate(tokens.certificate))
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    tokens.url = f"http://127.0.0.1:{plain.server_port}"
    tokens.tls_address = f"127.0.0.1:{secure.server_port}"
    for server in servers:
        server.tokens = tokens
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield tokens
    finally:
        for server in servers:
            server.shutdown()
            server.server_close()


def write_certificate(path):
    """A self-signed certificate for 127.0.0.1, with its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(f"CN={path.stem}")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([address]), critical=False)
    certificate = builder.sign(key, hashes.SHA256())
    path.write_text(certificate.public_bytes(serialization.Encoding.PEM).decode() + pem(key))
    return path


def pem(key):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption()).decode()
