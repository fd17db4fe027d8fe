"""The listening sockets, and TLS on them."""

import errno
import resource
import socket
import ssl
from contextlib import ExitStack, suppress

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings import Settings

BACKLOG = 65535  # the kernel caps it at net.core.somaxconn
MAX_OPEN_FILES = 1024 * 1024
MACOS_OPEN_FILES = 10240
_FIXES = {
    errno.EADDRINUSE: "Stop the program that has this port, or choose another with --port.",
    errno.EACCES: "Choose a port above 1023, or let systemd open it with the socket unit.",
}


def bind(host: str, port: int) -> list[socket.socket]:
    """One socket for each address of the host, all on one port."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise ConfigError(f"Cannot listen on {host}: no address has that name. Set `host` to 127.0.0.1.") from None
    listeners: list[socket.socket] = []
    with ExitStack() as on_failure:
        for family, address in sorted({(entry[0], entry[4]) for entry in found}):
            try:
                listener = socket.create_server((address[0], port, *address[2:]), family=family, backlog=BACKLOG)
            except OSError as error:
                if listeners and error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    continue  # `localhost` names ::1 even where IPv6 is off
                cause = (error.strerror or str(error)).partition(" (while")[0]
                fix = _FIXES.get(error.errno or 0, "Set `host` to an address of this machine.")
                raise ConfigError(f"Cannot listen on {host} port {port}: {cause}. {fix}") from None
            listeners.append(on_failure.enter_context(listener))
            port = listener.getsockname()[1]
        on_failure.pop_all()
    return listeners


def bound_hosts(listeners: list[socket.socket]) -> list[str]:
    return [listener.getsockname()[0] for listener in listeners if listener.family != socket.AF_UNIX]


def url_of(listener: socket.socket, settings: Settings) -> str:
    if listener.family == socket.AF_UNIX:
        return f"unix:{listener.getsockname()!s}"
    host, port = listener.getsockname()[:2]
    return f"{'https' if settings.tls_cert_file else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls_cert_file:
        return None
    files = " and ".join(str(path) for path in (settings.tls_cert_file, settings.tls_key_file) if path)

    def refuse_to_prompt() -> str:
        raise ConfigError(f"Cannot serve TLS with {files}: the key is encrypted. Decrypt it with `openssl pkey`.")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_cert_chain(settings.tls_cert_file, settings.tls_key_file, refuse_to_prompt)
    except ssl.SSLError as error:
        cause = "give a certificate and its private key, both in PEM, as `tls_cert_file` and `tls_key_file`"
        if error.reason:
            cause = f"{error.reason.lower().replace('_', ' ')}; {cause}"
        raise ConfigError(f"Cannot serve TLS with {files}: {cause}.") from None
    except OSError as error:
        raise ConfigError(f"Cannot serve TLS with {files}: {error.strerror}.") from None
    return context


def raise_open_file_limit() -> None:
    """A stream takes two descriptors, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (MAX_OPEN_FILES, MACOS_OPEN_FILES):
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or soft >= limit:
            return
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return
