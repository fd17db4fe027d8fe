"""What the emulator has recorded, and what it has been told to play next."""

import asyncio
import weakref
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import orjson
from aiohttp import web

from oci_proxy.emulator.failures import throttled
from oci_proxy.emulator.models import Model
from oci_proxy.emulator.playback import Script
from oci_proxy.emulator.quotas import Quota, QuotaMeters
from oci_proxy.emulator.replay import Replay


@dataclass(eq=False)
class Record:
    """A call that the emulator received, and how it ended."""

    method: str
    path: str
    query: dict[str, str]
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    connection: int
    status: int | None = None
    reason: str | None = None
    """Why it was refused, in more detail than OCI gives."""
    abandoned: bool = False
    ended: asyncio.Event = field(default_factory=asyncio.Event, repr=False)

    @property
    def json(self) -> Any:
        try:
            return orjson.loads(self.body)
        except orjson.JSONDecodeError:
            return None


@dataclass
class Total:
    """The requests and tokens that one model has served."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    """Reasoning included."""
    characters: int = 0
    """Of prompts and replies."""


class EmulatorState:
    """The part of the emulator that a test reads and sets, in Python or over HTTP."""

    def __init__(self) -> None:
        self.failure: str | None = None
        self.max_records = 1000
        self.max_recorded_bytes = 64 * 2**20
        self.requests: list[Record] = []
        self.totals: defaultdict[str, Total] = defaultdict(Total)
        self.scripts: list[Script] = []
        self.replay = Replay()
        self.quotas: list[Quota] = []
        self.throttled: Counter[str] = Counter()
        """The calls that a quota has refused, by model."""
        self._meters = QuotaMeters()
        self._connections: weakref.WeakKeyDictionary[asyncio.Task[None], int] = weakref.WeakKeyDictionary()
        self._connection_ids = count(1)

    def script(self, *scripts: Script) -> None:
        self.scripts.extend(scripts)

    def set_quotas(self, *quotas: Quota) -> None:
        """Replace the quotas, and forget what was used of them."""
        self.quotas, self._meters = list(quotas), QuotaMeters()

    def _record(self, request: web.Request, body: bytes) -> Record:
        if request.task not in self._connections:
            self._connections[request.task] = next(self._connection_ids)
        connection = self._connections[request.task]
        record = Record(request.method, request.path, dict(request.query), request.headers, body, connection)
        self.requests.append(record)
        del self.requests[: -self.max_records]
        if len(body) > self.max_recorded_bytes // self.max_records:
            excess = sum(len(kept.body) for kept in self.requests[:-1]) - self.max_recorded_bytes
            while excess > 0:
                excess -= len(self.requests.pop(0).body)
        return record

    def _next_script(self, path: str) -> Script:
        for index, script in enumerate(self.scripts):
            if script.matches(path):
                if script.times == 1:
                    del self.scripts[index]
                elif script.times:
                    self.scripts[index] = replace(script, times=script.times - 1)
                return script
        return Script()

    def _count(self, model: Model, input_tokens: int, output_tokens: int, characters: int = 0) -> None:
        """Count a call that is about to be answered, or raise a 429 if a quota has no room for it."""
        now = asyncio.get_running_loop().time()
        if not self._meters.admit(self.quotas, model.name, input_tokens + output_tokens, now):
            self.throttled[model.name] += 1
            raise throttled()
        total = self.totals[model.name]
        total.requests += 1
        total.input_tokens += input_tokens
        total.output_tokens += output_tokens
        total.characters += characters
