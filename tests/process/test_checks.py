import asyncio
import socket
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization

from oci_proxy.core.errors import ConfigError
from oci_proxy.emulator import Script
from oci_proxy.process.checks import NEED_RESTART, check, keep_fixed
from oci_proxy.process.listeners import bind, tls_context
from oci_proxy.settings import Settings
from tests.support.processes import write_certificate
from tests.support.proxy import GROK, LLAMA, until


def test_a_busy_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ConfigError, match=f"127.0.0.1 port {port}: Address already in use. Stop .* --port"):
            bind("127.0.0.1", port)


def test_all_addresses_of_a_name_share_one_free_port():
    listeners = bind("localhost", 0)
    assert len({listener.getsockname()[1] for listener in listeners}) == 1
    for listener in listeners:
        listener.close()


def test_bad_tls_files_are_explained(tmp_path):
    one, other = (write_certificate(tmp_path / name) for name in ("one.pem", "other.pem"))
    with pytest.raises(ConfigError, match=r"one\.pem and .*other\.pem: key values mismatch"):
        tls_context(Settings(tls_cert_file=one, tls_key_file=other))
    key = serialization.load_pem_private_key(Path(one).read_bytes(), None)
    locked = serialization.BestAvailableEncryption(b"phrase")
    Path(other).write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked))
    with pytest.raises(ConfigError, match="the key is encrypted"):
        tls_context(Settings(tls_cert_file=one, tls_key_file=other))
    Path(one).write_text("not a certificate")
    with pytest.raises(ConfigError, match="both in PEM"):
        tls_context(Settings(tls_cert_file=one))


async def test_one_usable_upstream_is_enough(oci, tmp_path):
    broken = [{"name": name, "config_file": str(tmp_path / name), "endpoint": oci.url} for name in ("a", "b")]
    check(Settings(upstreams=[*broken, oci.upstream()]), ["127.0.0.1"])
    with pytest.raises(ConfigError, match=r"No upstream has usable credentials.\n  a: .*no such OCI config.*\n  b: "):
        check(Settings(upstreams=broken), ["127.0.0.1"])


async def test_exposure_is_judged_by_the_address_listened_on(oci):
    upstreams = [oci.upstream()]
    with pytest.raises(ConfigError, match=r"0\.0\.0\.0 can be reached"):
        check(Settings(host="127.0.0.1", upstreams=upstreams), ["127.0.0.1", "0.0.0.0"])
    check(Settings(host="0.0.0.0", upstreams=upstreams), ["::1"])
    check(Settings(api_keys=["sk-one"], upstreams=upstreams), ["0.0.0.0"])


def test_settings_that_need_a_restart_keep_their_values(tmp_path):
    running = Settings(host="0.0.0.0", api_keys=["sk-one"], tls_cert_file=write_certificate(tmp_path / "tls.pem"))
    fresh = Settings(api_keys=["sk-two"], workers=2, limits={"in_flight": 5, "drain_timeout": 7})
    merged, names = keep_fixed(running, fresh)
    assert names == ["host", "workers", "limits.in_flight", "tls_cert_file", "tls_key_file"]
    assert (merged.host, merged.workers, merged.limits.in_flight) == ("0.0.0.0", 1, None)
    assert merged.tls_cert_file == running.tls_cert_file
    assert (merged.api_keys, merged.limits.drain_timeout) == (fresh.api_keys, 7)


def test_a_reload_does_not_move_the_files(tmp_path):
    merged, names = keep_fixed(Settings(), Settings(files={"folder": tmp_path, "max_bytes": 7}))
    assert (names, merged.files.folder, merged.files.max_bytes) == (["files.folder"], None, 7)


def test_the_manual_lists_what_needs_a_restart():
    page = (Path(__file__).parents[2] / "docs/operating.md").read_text()
    paragraph = page.partition("These need a restart")[2].partition("\n\n")[0]
    assert [name for name in NEED_RESTART if f"`{name}`" not in paragraph] == []


async def test_a_model_asked_for_before_the_first_listing_is_not_called_unknown(start_proxy, oci):
    oci.script(Script(hold=(hold := asyncio.Event()), path="/models"))
    proxy = await start_proxy(discovery=True, discovery_wait=0, allow_unlisted_models=False, models=[{"name": LLAMA}])
    assert (await proxy.chat()).status == 200
    early = await proxy.chat(model=GROK)
    assert (early.status, early.error["code"], early.headers["Retry-After"]) == (503, "models_not_listed", "1")
    hold.set()
    await until(lambda: proxy.gateway.config.catalog.listings)
    assert [(await proxy.chat(model=model)).status for model in (GROK, "no-such-model")] == [200, 404]
