"""Plans the probes for each model, runs them, and compares what they find with the model's profile."""

import asyncio
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Literal

from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.conversation import Json
from oci_proxy.formats import speech
from oci_proxy.settings import Profile
from oci_proxy.verify.exchange import Exchange, Inconclusive, Request
from oci_proxy.verify.probe import Given, Probe, Subject
from oci_proxy.verify.probes import PROBES
from oci_proxy.verify.session import Session, Throttled

MODELS_AT_ONCE = 3
Verdict = Literal["agrees", "differs", "cautious", "noted", "unknown"]
Recorder = Callable[[ServedModel, Probe, Exchange], None]


@dataclass(frozen=True, slots=True)
class Finding:
    """What one probe showed of one model."""

    probe: Probe
    verdict: Verdict
    holds: bool | None = None
    detail: str = ""
    override: Json = field(default_factory=dict)


class Trial:
    """The probes of one model. Those that ask the same share one call."""

    def __init__(self, subject: Subject, probes: Sequence[Probe]) -> None:
        self.subject, self.model = subject, subject.model
        self.probes = _with_prerequisites(subject, probes)
        self.findings: list[Finding] = []
        self.overrides: Json = {}
        self._replies: dict[bytes, Exchange | Inconclusive] = {}
        asked = {probe.ask(subject).key for probe in self.probes}
        self.max_calls = len(asked) + sum(probe.follow is not None for probe in self.probes)

    async def run(self, session: Session, record: Recorder) -> None:
        lacking: set[str] = set()
        for at, probe in enumerate(self.probes):
            if lacking.intersection(probe.needs) or not probe.applies(self.subject):
                continue
            try:
                finding = await self._try(probe, session, record)
            except Throttled as error:
                self.findings += [Finding(left, "unknown", detail=str(error)) for left in self.probes[at:]]
                break
            self.findings.append(finding)
            if probe.gates and finding.holds is not False:
                lacking.add(probe.gates)
        self._replies.clear()

    async def _try(self, probe: Probe, session: Session, record: Recorder) -> Finding:
        async def send(request: Request) -> Exchange:
            if request.key not in self._replies:
                try:
                    self._replies[request.key] = exchange = await session.send(request, self.model.name)
                except Inconclusive as error:
                    self._replies[request.key] = error
                else:
                    record(self.model, probe, exchange)
                    self._keep_speech(exchange)
            if isinstance(known := self._replies[request.key], Inconclusive):
                raise known
            return known

        try:
            exchange = await send(probe.ask(self.subject))
            if probe.follow and (second := probe.follow(self.subject, exchange)):
                exchange = replace(await send(second), is_second=True)
            holds = probe.judge(exchange)
        except Throttled:
            raise
        except Inconclusive as error:
            return Finding(probe, "unknown", detail=str(error))
        except (AttributeError, LookupError, TypeError, ValueError, struct.error):
            return Finding(probe, "unknown", detail="The reply has an unknown shape.")
        return self._conclude(probe, holds, exchange)

    def _conclude(self, probe: Probe, holds: bool, exchange: Exchange) -> Finding:
        detail = "" if exchange.status == 200 else f"{exchange.status}: {exchange.error.message}"
        if probe.assumed is None:
            return Finding(probe, "noted", holds, detail)
        profile, fix = self.subject.profile, probe.if_true if holds else probe.if_false
        if probe.assumed(profile) == holds:
            return Finding(probe, "agrees", holds, detail)
        if not (holds or fix):
            return Finding(probe, "cautious", holds, detail)
        wanted = fix(profile, exchange) if fix else {}
        override = {name: value for name, value in wanted.items() if getattr(profile, name) != value}
        self.overrides |= override
        self.subject.profile = Profile.model_validate(profile.model_dump() | override)
        return Finding(probe, "differs", holds, detail, override)

    def _keep_speech(self, exchange: Exchange) -> None:
        request = exchange.request
        if request.path == speech.PATH and request.body and exchange.content_type.startswith("audio/"):
            audio = bytes(speech.decode(bytearray(exchange.body), "audio/")) if exchange.body else b""
            self.subject.speech.setdefault(request.body["response_format"], audio)


def _with_prerequisites(subject: Subject, wanted: Sequence[Probe]) -> list[Probe]:
    chosen = {probe.name for probe in wanted if probe.applies(subject)}
    needs = {need for probe in wanted if probe.name in chosen for need in probe.needs}
    # A probe that needs nothing settles how the model is called, so every other builds on it.
    return [
        probe
        for probe in PROBES
        if chosen and probe.applies(subject) and (probe.name in chosen or probe.gates in needs or not probe.needs)
    ]


def matching(patterns: Sequence[str]) -> list[Probe]:
    """The probes that a pattern names, by their own name or their switch's. With no pattern, all of them."""
    return [
        probe
        for probe in PROBES
        if any(fnmatchcase(name, pattern) for pattern in patterns or "*" for name in (probe.name, probe.switch or ""))
    ]


def plan(models: Sequence[ServedModel], probes: Sequence[Probe], given: Given) -> list[Trial]:
    speaks = any(model.profile.kind == "speech" for model in models)
    # These stand in for the audio while calls are counted.
    audio = dict.fromkeys(("wav", "mp3") if speaks else (), b"")
    trials = [Trial(Subject(model, model.profile, given, audio), probes) for model in models]
    audio.clear()
    return [trial for trial in trials if trial.probes]


async def run_all(trials: Sequence[Trial], session: Session, record: Recorder, done: Callable[[Trial], None]) -> None:
    """Speech models go first, since their audio is played to the models that hear."""
    slots = asyncio.Semaphore(MODELS_AT_ONCE)

    async def run(trial: Trial) -> None:
        async with slots:
            await trial.run(session, record)
        done(trial)

    for speaks in (True, False):
        await asyncio.gather(*(run(trial) for trial in trials if (trial.model.profile.kind == "speech") == speaks))
