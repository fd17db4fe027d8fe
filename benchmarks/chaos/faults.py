"""An emulated region that can be made to fail."""

from collections import Counter
from random import Random

from oci_proxy.emulator import Emulator, Script

FAILURE_RATE = 0.7  # of a faulty region's calls
STALL_WEIGHT = 0.15  # a stall holds a client for seconds, so there are fewer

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
    """An emulator that fails most calls, in ways chosen at random, while `is_faulty` is set."""

    def __init__(self, name: str, rng: Random, injected: Counter[str]) -> None:
        super().__init__(token_interval=0.001)
        self.name = name
        self.is_faulty = False
        self._rng, self._injected = rng, injected

    async def heal(self) -> None:
        self.is_faulty = False
        if not self._runner:
            await self.start()

    def _next_script(self, path: str) -> Script:
        if not self.is_faulty or "/actions/" not in path or self._rng.random() > FAILURE_RATE:
            return super()._next_script(path)
        [kind] = self._rng.choices(list(FAULTS), [STALL_WEIGHT if kind == "stalls" else 1 for kind in FAULTS])
        self._injected[kind] += 1
        return self._rng.choice(FAULTS[kind])
