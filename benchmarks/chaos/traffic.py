"""Clients that ask, sometimes leave, and never retry."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count
from random import Random

import aiohttp
import orjson

from benchmarks.chaos.cases import Case, Outcome, judge

REQUEST_TIMEOUT = 150
MAX_EXAMPLES = 10


class Traffic:
    """Concurrent clients, and the counts of their outcomes."""

    def __init__(
        self,
        url: str,
        key: str,
        make_case: Callable[[Random, int], Case],
        rng: Random,
        clients: int,
        disconnect_rate: float = 0,
        is_scarce: bool = False,
    ) -> None:
        """`is_scarce` says that no upstream has quota enough, so that a request may be refused after its wait."""
        self._is_scarce = is_scarce
        self.outcomes: Counter[Outcome] = Counter()
        self.examples: list[str] = []  # of the outcomes that a healthy upstream rules out
        self.in_flight: set[int] = set()
        self.has_sent_all = False
        self._url, self._rng, self.clients, self._disconnect_rate = url, rng, clients, disconnect_rate
        self._headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        self._make_case, self._numbers = make_case, count()

    async def drive(self, requests: int, until: asyncio.Future[None] | None = None) -> None:
        """Sends so many requests, then more for as long as `until` is pending."""

        def turns() -> Iterator[int]:
            for sent in count():
                if sent >= requests and (until is None or until.done()):
                    self.has_sent_all = True
                    return
                yield next(self._numbers)

        shared, self.has_sent_all = turns(), False
        await asyncio.gather(*(self._client(shared) for _ in range(self.clients)))
        if until:
            until.result()

    async def _client(self, turns: Iterator[int]) -> None:
        timeout = aiohttp.ClientTimeout(total=REQUEST_TIMEOUT)
        async with aiohttp.ClientSession(headers=self._headers, timeout=timeout) as http:  # one kept-alive connection
            for number in turns:
                case = self._make_case(self._rng, number)
                self.in_flight.add(number)
                try:
                    outcome, detail = await self._ask(http, case)
                except (aiohttp.ClientError, TimeoutError) as error:
                    outcome, detail = Outcome.WRONG, repr(error)
                self.in_flight.remove(number)
                self.outcomes[outcome] += 1
                if outcome in (Outcome.WRONG, Outcome.ERROR_BEFORE_CONTENT) and len(self.examples) < MAX_EXAMPLES:
                    self.examples.append(f"{outcome}: {case.path} {case.body.get('model')}: {detail}")

    async def _ask(self, http: aiohttp.ClientSession, case: Case) -> tuple[Outcome, str]:
        disconnects = self._rng.random() < self._disconnect_rate
        at_headers = disconnects and self._rng.random() < 0.5
        leaving = asyncio.timeout(self._rng.uniform(0, 0.1) if disconnects and not at_headers else None)
        try:
            async with leaving, http.post(self._url + case.path, data=orjson.dumps(case.body)) as response:
                if at_headers and response.status == 200:
                    response.close()
                    return Outcome.DISCONNECTED, ""
                body = await response.read()
        except TimeoutError:
            if leaving.expired():
                return Outcome.DISCONNECTED, ""
            raise
        detail = f"{response.status} {response.headers.get('x-request-id')} {body[-400:]!r}"
        outcome = judge(case, response.status, body)
        is_refused = self._is_scarce and outcome is Outcome.ERROR_BEFORE_CONTENT and b"(limits.quota_wait)" in body
        return Outcome.REFUSED if is_refused else outcome, detail
