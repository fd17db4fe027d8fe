"""An emulated region that can be made to fail."""

from collections import Counter
from random import Random

from oci_proxy.emulator import Emulator, Quota, Script

FAILURE_RATE = 0.7  # of a faulty region's calls
STALL_WEIGHT = 0.15  # a stall holds a client for seconds, so there are fewer
PACED_SHARE = 0.2  # of the calls, whose tokens come one by one; that costs far more CPU than all at once
TOKEN_INTERVAL = 0.001
TIGHT_QUOTAS = (Quota(5, window=1), Quota(5, "fixed", window=1), Quota(500, "sliding", "tokens", window=1))

FAULTS = {
    "throttles": [Script(429), Script(429, headers={"Retry-After": "1"})],
    "5xx": [Script(status) for status in (500, 502, 503, 504)],
    "missing models": [Script(404, {"code": "404", "message": "Entity with key x not found"})],
    "resets": [Script(end="reset", after=after) for after in (0, 1, 5)],
    "cut replies": [Script(after=after) for after in (0, 1, 5)],
    "stalls": [Script(delay=3600), Script(end="hang", after=0), Script(end="hang", after=3)],
    "garbage": [
        Script(body="<html><body>Bad gateway</body></html>", content_type="text/html"),
        Script(body=bytes(range(255, 0, -1))),
        Script(body={"unexpected": ["shape"]}),
        Script(body="[]"),
        Script(chunks=[b'data: {"message": {"content": [{"ty\n\n']),
        Script(body="not gzip", headers={"Content-Encoding": "gzip"}),
    ],
}


class Region(Emulator):
    """An emulator that fails most calls, in ways chosen at random, while `is_faulty` is set.

    While `is_hung` is set, it answers none.
    """

    def __init__(self, name: str, rng: Random, injected: Counter[str]) -> None:
        super().__init__()
        self.name = name
        self.is_faulty = self.is_hung = False
        self._rng, self._injected = rng, injected

    async def heal(self) -> None:
        self.is_faulty = self.is_hung = False
        self.set_quotas()
        if not self._runner:
            await self.start()

    def _next_script(self, path: str) -> Script:
        if "/actions/" not in path or self.scripts:
            return super()._next_script(path)
        if self.is_hung:
            self._injected["calls to a hung region"] += 1
            return Script(delay=3600)
        if not self.is_faulty or self._rng.random() > FAILURE_RATE:
            return Script(interval=TOKEN_INTERVAL if self._rng.random() < PACED_SHARE else 0)
        [kind] = self._rng.choices(list(FAULTS), [STALL_WEIGHT if kind == "stalls" else 1 for kind in FAULTS])
        self._injected[kind] += 1
        return self._rng.choice(FAULTS[kind])
