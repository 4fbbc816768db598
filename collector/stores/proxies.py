"""Which requests go through a proxy. NO_PROXY is read by the rules of Go, as KubeRay reads it."""

import ipaddress
import os
import re
import urllib.request

from yarl import URL

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address
# Where the libraries look for credentials unless a variable names another address. A key file
# can name one too, which may be a helper on loopback.
_USUAL_HOSTS = ("169.254.169.254", "100.100.100.200", "127.0.0.1")
_CREDENTIAL_VARIABLE = re.compile(r"(AWS|AZURE|GCE|IDENTITY|MSI)_\w*(URI|URL\w*|HOST|IP|ENDPOINT)")


def proxy_for(url: URL) -> str | None:
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or _is_exempt(url.raw_host or "", url.port):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def spell_out_no_proxy() -> None:
    """Rewrite NO_PROXY with the same meaning, in a form that the credential libraries understand.

    They know only host names and suffixes, so each address that they may ask is listed by itself
    if a range or the rule for loopback exempts it.
    """
    if not urllib.request.getproxies().keys() & {"http", "https"}:
        return
    entries = _entries()
    entries += [host for host in _credential_hosts() if _is_exempt(host, None)]
    text = "*" if "*" in entries else ",".join(dict.fromkeys(entries))
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = text


def _credential_hosts() -> list[str]:
    hosts = list(_USUAL_HOSTS)
    for name, value in os.environ.items():
        if _CREDENTIAL_VARIABLE.fullmatch(name):
            hosts.append(_split(value.strip().rpartition("://")[2].partition("/")[0])[0])
    return hosts


def _entries() -> list[str]:
    text = f"{os.environ.get('NO_PROXY', '')},{os.environ.get('no_proxy', '')}"
    return [re.sub(r"^\*\.", ".", entry) for entry in re.findall(r"[^,\s]+", text.lower())]


def _is_exempt(host: str, port: int | None) -> bool:
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    return any(_matches(entry, host, address, port) for entry in _entries())


def _matches(entry: str, host: str, address: _Address | None, port: int | None) -> bool:
    if entry == "*":
        return True
    if "/" in entry:
        try:
            return address is not None and address in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return False
    name, only_port = _split(entry)
    if only_port not in ("", str(port)):
        return False
    if address:
        return address == _address(name)
    # `example.com` also covers its subdomains, and `.example.com` covers only those.
    return host == name or host.endswith("." + name.removeprefix("."))


def _split(place: str) -> tuple[str, str]:
    """The host and the port, which may be empty. An IPv6 address has a port only in brackets."""
    found = re.fullmatch(r"(\[.*\]|[^:]*)(?::(\d*))?", place)
    return (found[1].strip("[]"), found[2] or "") if found else (place, "")


def _address(host: str) -> _Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
