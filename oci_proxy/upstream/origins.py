"""Where an upstream's calls go: origins, forward proxies and trusted certificates, all looked up once."""

import base64
import functools
import os
import ssl
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings.addresses import is_loopback
from oci_proxy.settings.sections import UpstreamSettings
from oci_proxy.upstream.transport import Service

_HOST_PREFIXES: dict[Service, str] = {"inference": "inference.generativeai", "control": "generativeai"}


@dataclass(frozen=True, slots=True)
class ForwardProxy:
    """An HTTP proxy. Its login is in `headers` and not in `url`, so that the URL can be logged."""

    url: str
    headers: dict[str, str] = field(repr=False)


@dataclass(frozen=True, slots=True, eq=False)
class Origin:
    """The scheme, host and port of one OCI service, and how to reach it."""

    url: str
    authority: str  # the Host header
    tls: ssl.SSLContext | None
    proxy: ForwardProxy | None

    def __str__(self) -> str:
        return self.authority + (f" through the proxy {self.proxy.url}" if self.proxy else "")


Origins = dict[Service, Origin]


def setting_name(settings: UpstreamSettings, key: str) -> str:
    return f"`{key}` of upstream {settings.name}" if settings.name else f"The upstream's `{key}`"


def check_ca_file(settings: UpstreamSettings) -> None:
    if settings.ca_file:
        _tls_context(*_ca_source(settings))


def find_origins(settings: UpstreamSettings, region: str) -> Origins:
    """Blocks. Without a region there may be no origin for control calls."""
    inference, control = settings.endpoint or "", settings.control_endpoint or ""
    if not control and _is_this_machine(inference):
        control = inference
    urls: dict[Service, str] = {"inference": inference, "control": control}
    return {
        service: _origin(settings, url or _regional_url(service, region))
        for service, url in urls.items()
        if url or region
    }


def _is_this_machine(origin: str) -> bool:
    host = urlsplit(origin).hostname or ""
    return is_loopback(host) or host in ("0.0.0.0", "::") or host.endswith(".localhost")


def _regional_url(service: Service, region: str) -> str:
    from oci.regions import endpoint_for

    name = _HOST_PREFIXES[service]
    dual_stack = "ds." if os.environ.get("OCI_DUAL_STACK_ENDPOINT_ENABLED", "").lower() == "true" else ""
    template = f"https://{name}.{{region}}.{dual_stack}oci.{{secondLevelDomain}}"
    return str(endpoint_for(name, region, service_endpoint_template=template, endpoint_service_name=name))


def _origin(settings: UpstreamSettings, url: str) -> Origin:
    is_secure = urlsplit(url).scheme == "https"
    tls = _tls_context(*_ca_source(settings)) if is_secure else None
    # The local emulator cannot be reached through a forward proxy, whose loopback is another machine's.
    proxy = _find_proxy(url) if is_secure or not _is_this_machine(url) else None
    return Origin(url, urlsplit(url).netloc, tls, proxy)


def _find_proxy(origin: str) -> ForwardProxy | None:
    from oci._vendor.requests.utils import get_environ_proxies, select_proxy

    text = (select_proxy(origin, get_environ_proxies(origin)) or "").strip()
    if not text:
        return None
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        if url.scheme != "http" or not url.hostname or url.port == 0:  # reading a bad port raises too
            raise ValueError
    except ValueError:
        # The value is not quoted back: it may hold a password.
        variable = f"{urlsplit(origin).scheme.upper()}_PROXY"
        raise ConfigError(f"{variable} (or ALL_PROXY) must look like `http://host:port`. Correct it.") from None
    login = f"{unquote(url.username or '')}:{unquote(url.password or '')}".encode()
    headers = {"proxy-authorization": f"Basic {base64.b64encode(login).decode()}"} if url.username else {}
    return ForwardProxy(f"http://{url.netloc.rpartition('@')[2]}", headers)


def _ca_source(settings: UpstreamSettings) -> tuple[str, str]:
    """The path of the certificates to trust, and what chose it."""
    if settings.ca_file:
        return os.path.expanduser(settings.ca_file), "`ca_file`"
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if path := os.environ.get(variable):
            return path, variable
    from oci._vendor.requests.certs import where

    return where(), "The SDK"


@functools.cache  # loading a bundle is slow, so upstreams share the result
def _tls_context(path: str, chosen_by: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    try:
        if os.path.isdir(path):
            context.load_verify_locations(capath=path)
        else:
            context.load_verify_locations(cafile=path)
    except OSError as error:
        problem = "holds no certificates" if isinstance(error, ssl.SSLError) else f"cannot be read ({error.strerror})"
        raise ConfigError(f"{chosen_by} names {path}, which {problem}. Give a PEM file of certificates.") from None
    return context
