"""Real `oci-proxy` processes, and bare connections to a proxy."""

import asyncio
import json
import socket
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import aiohttp
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from benchmarks.chaos.process import ProxyProcess
from tests.support.proxy import LLAMA, Proxy


class Served(Proxy):
    """`oci-proxy serve` in a process, with the ways of calling it that `Proxy` has."""

    def __init__(self, stack, folder, settings):
        self.stack, self.folder, self.settings = stack, folder, settings
        folder.mkdir(exist_ok=True)
        self.configure()

    def configure(self, **changes):
        self.settings |= changes
        (self.folder / "config.json").write_text(json.dumps(self.settings))

    async def launch(self, listener=None, variables=None):
        self.process = await ProxyProcess.start(["serve", "--config=config.json"], self.folder, listener, variables)
        self.stack.push_async_callback(self.process.aclose)
        return self.process

    async def start(self, listener=None, variables=None):
        await self.launch(listener, variables)
        self.url = (await self.process.wait_for("listening"))["url"]
        self.port = int(self.url.rpartition(":")[2])
        self.http = await self.stack.enter_async_context(
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))
        )
        return self


def settings_for(oci, **settings):
    defaults = {"port": 0, "upstreams": [oci.upstream(name="main")], "discovery": False, "discovery_wait": 60}
    return defaults | {"state": "state.db", "models": [{"name": LLAMA}]} | settings


def chat_request(text="Hello", **fields):
    body = json.dumps({"model": LLAMA, "messages": [{"role": "user", "content": text}]} | fields).encode()
    return b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


def get_request(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


class Wire:
    """One connection, with nothing between the test and its bytes."""

    def __init__(self, reader, writer):
        self.reader, self.send, self.writer = reader, writer.write, writer

    @classmethod
    async def open(cls, stack, port, ca_file=None):
        client = socket.socket()
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
        client.connect(("127.0.0.1", port))
        tls = {"ssl": ssl.create_default_context(cafile=ca_file), "server_hostname": "localhost"} if ca_file else {}
        wire = cls(*await asyncio.open_connection(sock=client, **tls))
        stack.callback(wire.writer.transport.abort)
        return wire

    async def reply(self):
        """The head and the body of a whole reply."""
        head = (await self.reader.readuntil(b"\r\n\r\n")).decode()
        length = int(head.lower().partition("content-length: ")[2].partition("\r")[0])
        return head, await self.reader.readexactly(length)

    async def rest(self):
        """Everything up to the connection's end."""
        data = bytearray()
        with suppress(ConnectionError):
            while chunk := await self.reader.read(1 << 20):
                data += chunk
        return bytes(data)


def write_certificate(path):
    """A new self-signed certificate for localhost, with its key in the same file."""
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=localhost"),
        datetime.now(UTC),
    )
    day, pem = timedelta(days=1), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    return str(path)


def is_running(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def spare_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]
