"""The two protocols of sd_notify(3) and sd_listen_fds(3). Outside systemd they do nothing."""

import asyncio
import os
import socket
import time
from contextlib import suppress

from oci_proxy.core.errors import ConfigError

FIRST_PASSED_DESCRIPTOR = 3


def passed_sockets() -> list[socket.socket]:
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return []
    descriptors = range(FIRST_PASSED_DESCRIPTOR, FIRST_PASSED_DESCRIPTOR + _number("LISTEN_FDS"))
    with suppress(OSError):
        sockets = [socket.socket(fileno=descriptor) for descriptor in descriptors]
        if all(one.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN) for one in sockets):
            return sockets
    raise ConfigError("systemd passed something other than a listening socket. Use ListenStream= and Accept=no.")


def notify(**fields: object) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        lines = [f"{name}={' '.join(str(value).split())[:1000]}" for name, value in fields.items()]
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.settimeout(1)
            sender.sendto(
                "\n".join(lines).encode(errors="replace"), "\0" + address[1:] if address[0] == "@" else address
            )


def notify_reloading() -> None:
    notify(RELOADING=1, MONOTONIC_USEC=time.monotonic_ns() // 1000)


async def feed_watchdog() -> None:
    """It runs on the event loop, so a loop that is stuck starves it."""
    interval = _number("WATCHDOG_USEC") / 1e6 / 3
    while interval and _number("WATCHDOG_PID") in (0, os.getpid()):
        notify(WATCHDOG=1)
        await asyncio.sleep(interval)


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0
