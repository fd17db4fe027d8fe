"""Sends the requests, at a fixed concurrency or rate, and keeps a record of each."""

import asyncio
import json
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from oci_proxy.loadtest.client import ChatReply, Endpoint, RequestFailure
from oci_proxy.loadtest.prompts import BenchPrompt, estimate_tokens

FIRST_BACKOFF = 0.5
MAX_WAIT = 30


@dataclass(frozen=True)
class Plan:
    """How many requests to send, how fast, and with what parameters."""

    requests: int = 20
    concurrency: int | None = 1
    rate: float | None = None
    arrivals: str = "even"
    stream: bool = True
    warmup: int = 0
    retries: int = 0
    max_output_tokens: int = 256
    parameters: dict[str, Any] = field(default_factory=dict)
    seed: int = 0


@dataclass
class Measurement:
    """One request, its retries included. Times are in seconds."""

    number: int
    started: float
    latency: float
    time_to_first_token: float | None
    time_per_token: float | None
    input_tokens: int
    output_tokens: int
    tokens_estimated: bool
    finish_reason: str | None
    error: str | None
    error_message: str | None
    retried: list[str]
    prompt: str
    answer: str
    reasoning: str


@dataclass
class Run:
    """One model's requests. Each is added as it ends, so an interrupted run keeps those that finished."""

    model: str
    records: list[Measurement] = field(default_factory=list)


class Runner:
    """Sends the requests of a `Plan` to one endpoint."""

    def __init__(self, endpoint: Endpoint, plan: Plan, prompt_for: Callable[[int], BenchPrompt]) -> None:
        self._endpoint = endpoint
        self._plan = plan
        self._prompt_for = prompt_for

    async def send_all(self, model: str, numbers: range, on_record: Callable[[Measurement], None]) -> None:
        plan, origin, waiting = self._plan, time.perf_counter(), iter(numbers)

        async def send(number: int) -> None:
            on_record(await self._send(model, number, origin))

        async def send_in_turn() -> None:
            for number in waiting:
                await send(number)

        async with asyncio.TaskGroup() as group:
            if plan.rate is None:
                for _ in range(min(plan.concurrency or 1, len(numbers))):
                    group.create_task(send_in_turn())
                return
            # Starts never wait for replies, or a slow server would lower its own load.
            due, chance = origin, random.Random(plan.seed)
            for number in numbers:
                await asyncio.sleep(due - time.perf_counter())
                group.create_task(send(number))
                due += chance.expovariate(plan.rate) if plan.arrivals == "poisson" else 1 / plan.rate

    def _body(self, model: str, prompt: BenchPrompt) -> bytes:
        plan = self._plan
        body: dict[str, Any] = {"model": model, "messages": prompt.messages, "stream": plan.stream}
        if "max_completion_tokens" not in plan.parameters:
            body["max_tokens"] = plan.max_output_tokens
        if plan.stream:
            body["stream_options"] = {"include_usage": True}
        sent = {name: value for name, value in (body | plan.parameters).items() if value is not None}
        return json.dumps(sent).encode()

    async def _send(self, model: str, number: int, origin: float) -> Measurement:
        prompt = self._prompt_for(number)
        body = self._body(model, prompt)
        retried: list[str] = []
        started = time.perf_counter()
        while True:
            reply, failure = ChatReply(), None
            try:
                await self._endpoint.chat(body, reply)
            except RequestFailure as error:
                failure = error
            if failure is None or not failure.retryable or len(retried) == self._plan.retries:
                break
            backoff = FIRST_BACKOFF * 2 ** len(retried)
            await asyncio.sleep(min(backoff if failure.retry_after is None else failure.retry_after, MAX_WAIT))
            retried.append(failure.kind)
        latency = time.perf_counter() - started
        answer, reasoning = "".join(reply.text), "".join(reply.reasoning)
        counted = reply.pieces if reply.pieces > 1 else estimate_tokens(answer + reasoning)
        output_tokens = reply.output_tokens or counted
        return Measurement(
            number=number + 1,
            started=started - origin,
            latency=latency,
            time_to_first_token=reply.first_piece - started if self._plan.stream and reply.first_piece else None,
            time_per_token=_time_per_token(reply, output_tokens),
            input_tokens=reply.input_tokens or prompt.tokens,
            output_tokens=output_tokens,
            tokens_estimated=reply.input_tokens is None or (reply.output_tokens is None and counted > 0),
            finish_reason=reply.finish_reason,
            error=failure.kind if failure else None,
            error_message=str(failure) if failure else None,
            retried=retried,
            prompt=prompt.text,
            answer=answer,
            reasoning=reasoning,
        )


def _time_per_token(reply: ChatReply, output_tokens: int) -> float | None:
    # Reasoning that was not streamed was done before the first piece, outside the time that is divided here.
    streamed = output_tokens if any(reply.reasoning) else output_tokens - reply.reasoning_tokens
    if reply.first_piece is None or reply.last_piece is None or reply.pieces < 2 or streamed < 2:
        return None
    return (reply.last_piece - reply.first_piece) / (streamed - 1)
