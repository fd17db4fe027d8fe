import pytest

from tests.support.admin import ROOT, ROOT_KEY, admin


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
async def test_a_refused_reload_shows_until_one_succeeds_and_is_audited_once(served, workers):
    proxy = await served(workers=workers, api_keys=[ROOT_KEY]).start()
    for settings, refused in (({"port": "x"}, 1), ({"port": 0, "teams": [{"name": "red"}]}, 0)):
        proxy.configure(**settings)
        await proxy.process.reload()
        assert f"oci_proxy_reload_refused {refused}.0".encode() in (await proxy.get("/metrics", key=ROOT)).body
    assert [entry["name"] for entry in (await admin(proxy, "GET", "audit")).json["data"]] == ["red"]
