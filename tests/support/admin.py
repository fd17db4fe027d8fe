"""Calls to the admin API."""

ROOT = "sk-root"
ROOT_KEY = {"name": "root", "key": ROOT, "admin": True}


async def admin(proxy, method, path, body=None):
    return await proxy.request(method, f"/admin/v1/{path}", key=ROOT, json=body)


async def make_key(proxy, name, **fields):
    """Returns its secret."""
    result = await admin(proxy, "POST", "keys", {"name": name, **fields})
    assert result.status == 201, result.body
    return result.json["key"]


async def status_of(proxy, key):
    return (await proxy.get("/v1/models", key=key)).status
