"""What all subjects share: a scratch folder, a throwaway key, and the upstream on a plain and a TLS port."""

import asyncio
import ipaddress
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from benchmarks.overhead.load import Load
from benchmarks.overhead.upstream import UpstreamProtocol


@dataclass(frozen=True)
class Rig:
    """The test rig: the load generator, the stand-in upstream and their key."""

    folder: Path
    load: Load
    key: rsa.RSAPrivateKey
    key_file: Path
    certificate: Path
    plain_port: int
    tls_port: int

    @property
    def origins(self) -> dict[str, str]:
        return {"plain": f"http://127.0.0.1:{self.plain_port}", "tls": f"https://127.0.0.1:{self.tls_port}"}

    def signature_cost(self, count: int = 100) -> float:
        """CPU seconds for the RSA-2048 signature that OCI demands of every request."""
        started = time.process_time()
        for _ in range(count):
            self.key.sign(bytes(250), padding.PKCS1v15(), hashes.SHA256())
        return (time.process_time() - started) / count


def _self_signed(key: rsa.RSAPrivateKey) -> bytes:
    name, now = x509.Name.from_rfc4514_string("CN=benchmark"), datetime.now(UTC)
    day = timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    return builder.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


@asynccontextmanager
async def open_rig() -> AsyncIterator[Rig]:
    with TemporaryDirectory(prefix="oci-proxy-bench-") as name:
        folder, load, key = Path(name), Load(), rsa.generate_private_key(65537, 2048)
        key_file, certificate = folder / "key.pem", folder / "certificate.pem"
        pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        key_file.write_bytes(key.private_bytes(pem, pkcs8, serialization.NoEncryption()))
        key_file.chmod(0o600)
        certificate.write_bytes(_self_signed(key))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key_file)
        protocol = partial(UpstreamProtocol, load.streams)
        listen = partial(asyncio.get_running_loop().create_server, protocol, "127.0.0.1", 0, backlog=2048)
        with closing(await listen()) as plain, closing(await listen(ssl=context)) as tls:
            plain_port, tls_port = (server.sockets[0].getsockname()[1] for server in (plain, tls))
            yield Rig(folder, load, key, key_file, certificate, plain_port, tls_port)
