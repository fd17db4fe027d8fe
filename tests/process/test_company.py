"""A company's month: 15 teams and 200 keys on two replicas, changed under load, moved to Valkey, and charged back."""

import asyncio
import json
import signal
from collections import Counter
from random import Random

import pytest

from benchmarks.chaos.process import ProxyProcess
from tests.support.proxy import COHERE, GROK, LLAMA, until
from tests.support.valkey import valkey_server

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

ADMIN = "sk-admin-0123456789"
TEAMS, KEYS = 15, 200
PRICES = {LLAMA: {"characters": 0.18}, COHERE: {"characters": 1.56}, GROK: {"input": 1.25, "output": 2.5}}


class Company:
    """Its people call either replica with their current secrets, and note what they were served."""

    def __init__(self):
        self.replicas = []
        self.secrets = {}
        self.served = Counter()  # requests, by team
        self.failures = []
        self._random = Random(15)

    async def admin(self, method, path, body=None):
        reply = await self._random.choice(self.replicas).request(method, f"/admin/v1{path}", key=ADMIN, json=body)
        assert reply.status in (200, 201), reply.body
        return reply.json

    async def work(self, stop):
        while not stop.is_set():
            name, model = self._random.choice(list(self.secrets)), self._random.choice(list(PRICES))
            text, streams = "Où est la marée ? " * self._random.randint(1, 9), self._random.random() < 0.5
            reply = await self._random.choice(self.replicas).chat(
                text, model=model, stream=streams, key=self.secrets[name]
            )
            if reply.status == 200 and b'"error"' not in reply.body:
                self.served[team_of(name)] += 1
            elif name in self.secrets:  # It was not revoked meanwhile.
                self.failures.append((name, reply.status, reply.body))

    async def under_load(self, changes):
        stop, before = asyncio.Event(), self.served.total()
        people = [asyncio.create_task(self.work(stop)) for _ in range(6)]
        try:
            await changes()
            await until(lambda: self.served.total() >= before + 300 or self.failures, 200)
        finally:
            stop.set()
            await asyncio.gather(*people)

    async def refuses_everywhere(self, secret):
        async with asyncio.timeout(30):
            for replica in self.replicas:
                while (await replica.get("/v1/models", key=secret)).status != 401:
                    await asyncio.sleep(0.05)


def team_of(name):
    return f"team-{int(name.removeprefix('key-')) % TEAMS}"


async def command(folder, *arguments):
    process = await ProxyProcess.start([*arguments, "--config=config.json"], folder)
    assert await process.exit_code() == 0, process.text
    return process.text


async def test_keys_change_under_load_the_state_moves_and_the_bill_is_the_emulators(served, stack, oci, tmp_path):
    company, revoked = Company(), []
    settings = {"api_keys": [{"name": "root", "key": ADMIN, "admin": True}], "models": list(PRICES), "prices": PRICES}

    async def start(state):
        company.replicas = await asyncio.gather(*(served(name, state=state, **settings).start() for name in "ab"))

    async def stop():
        for replica in company.replicas:
            replica.process.signal(signal.SIGTERM)
        assert [await replica.process.exit_code() for replica in company.replicas] == [0, 0]

    async def rotate_and_revoke():
        names = list(company.secrets)
        for name in names[:30]:
            company.secrets[name] = (await company.admin("POST", f"/keys/{name}/rotate", {"overlap_seconds": 600}))[
                "key"
            ]
        for name in names[-15:]:
            revoked.append(company.secrets.pop(name))
            await company.admin("DELETE", f"/keys/{name}")
        for secret in revoked:
            await company.refuses_everywhere(secret)

    await start(str(tmp_path / "state.db"))
    for number in range(TEAMS):
        limits = {"tokens_per_minute": 10**8, "budget": {"period": "monthly", "cost": 1000}}
        await company.admin("POST", "/teams", {"name": f"team-{number}", **limits})
    for name in (f"key-{number}" for number in range(KEYS)):
        company.secrets[name] = (await company.admin("POST", "/keys", {"name": name, "team": team_of(name)}))["key"]
    await company.under_load(rotate_and_revoke)
    await stop()

    folder, url = company.replicas[0].folder, stack.enter_context(valkey_server())
    await command(folder, "state", "export", "move.jsonl")
    await command(folder, "state", "import", "move.jsonl", f"--state={url}")
    await start(url)
    await company.under_load(rotate_and_revoke)
    assert len((await company.admin("GET", "/keys"))["data"]) == 1 + KEYS - len(revoked)
    await stop()

    assert company.failures == []
    bill = json.loads(await command(folder, "usage", "--period=all", "--group-by=team,model", "--format=json"))
    for model, total in oci.totals.items():
        rows = [row for row in bill if row["model"] == model]
        counted = [sum(row[name] for row in rows) for name in ("input_tokens", "output_tokens", "characters")]
        assert counted == [total.input_tokens, total.output_tokens, total.characters]
        rates = {"input": 0, "output": 0, "characters": 0} | PRICES[model]
        owed = sum(count * rate for count, rate in zip(counted, rates.values(), strict=True)) / 1e6
        assert sum(row["cost"] for row in rows) == pytest.approx(owed, abs=1e-7)
    billed = Counter()
    for row in bill:
        billed[row["team"]] += row["requests"]
    assert (set(oci.totals), len(billed), billed) == (set(PRICES), TEAMS, company.served)
