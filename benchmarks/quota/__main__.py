"""`make bench-quota`. It exits with 1 if a target is missed."""

import asyncio
import logging
import os
import platform
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from multiprocessing import Manager
from random import Random
from threading import Barrier

import click
import structlog

from benchmarks.overhead.subjects import LITELLM_VERSION, ROOT, Unavailable
from benchmarks.quota import plan, report
from benchmarks.quota.loads import Load, Trace, drive
from benchmarks.quota.plan import Figure
from benchmarks.quota.simulation import simulate
from benchmarks.quota.subjects import EMBED, SUBJECTS, Deployment, prepare
from oci_proxy.emulator import Quota

OUTPUT = ROOT / "build/bench-quota"
SEEDS = 10
EMBEDDING_INPUTS, EMBEDDING_CALLS = 2048, 22


async def run_load(deployment: Deployment, load: Load) -> list[Figure]:
    model = deployment.models[load.title]
    trace = deployment.oci.traces[model] = Trace(replace(load, workers=deployment.subject.replicas))
    await drive(trace, partial(deployment.ask, model), Random(1))
    return list(plan.figures(trace))


async def run_embedding(deployment: Deployment) -> list[Figure]:
    oci, title = deployment.oci, f"{EMBEDDING_INPUTS:,} inputs to embed"
    oci.quotas.append(Quota(120, burst=10, model=EMBED))
    served = await deployment.post("embeddings", {"model": EMBED, "input": ["a"] * EMBEDDING_INPUTS}, "large")
    useful = served * EMBEDDING_CALLS / oci.totals[EMBED].requests
    return [Figure(title, "paid calls that reached the client", useful, "%", plan.ALL)]


async def run_subject(name: str, all_started: Barrier) -> list[Figure]:
    """Each contest has a fresh gateway, and the steady loads share one, so that no backlog is carried over."""
    subject, figures = SUBJECTS[name], []
    rounds = [[plan.PERSON_AND_BULK], [plan.TWO_KEYS], *([plan.STEADY] if subject.is_single else [])]
    # Refused clients that ask again at once take much CPU, so the peers' contests do not run beside ours.
    order = rounds if subject.program == "ours" else [rounds[-1], *rounds[:-1]]
    for loads in order:
        async with AsyncExitStack() as stack:
            deployment = Deployment(subject, loads, OUTPUT / name / str(rounds.index(loads)), stack)
            try:
                await deployment.start()
            except BaseException:
                all_started.abort()
                raise
            if loads is order[0]:
                await asyncio.to_thread(all_started.wait)
            runs = [run_load(deployment, load) for load in loads]
            runs += [run_embedding(deployment)] if loads is plan.STEADY and subject.program != "litellm" else []
            measured = [figure for result in await asyncio.gather(*runs) for figure in result]
        click.echo(
            f"{name}, {', '.join(load.title for load in loads)}: {', '.join(one.text for one in measured)}", err=True
        )
        figures.append((rounds.index(loads), measured))
    return [figure for _, measured in sorted(figures) for figure in measured]


def run_in_process(name: str, all_started: Barrier) -> list[Figure]:
    return asyncio.run(run_subject(name, all_started))


def run_all(names: list[str]) -> report.Results:
    """Each subject's clients and emulator have a process of their own, so that no subject delays another's."""
    if not names:
        return {}
    with Manager() as manager, ProcessPoolExecutor(len(names)) as processes:
        run = partial(run_in_process, all_started=manager.Barrier(len(names)))
        return dict(zip(names, processes.map(run, names), strict=True))


def run_swings() -> list[Figure]:
    with ProcessPoolExecutor(initializer=_log_warnings_only) as processes:
        runs = [processes.map(partial(simulate, load), range(SEEDS)) for load in (*plan.SWINGS, plan.BRIEF_SWING)]
        return [figure for traces in runs for figure in plan.settling(list(traces))]


def _log_warnings_only() -> None:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))


@click.command(help=__doc__)
@click.option("--subjects", default=",".join(SUBJECTS), show_default=True, help="Empty runs only the injected clock.")
@click.option("--write-docs", is_flag=True, help="Renew the figures and the chart in docs/quota.md.")
@click.option("--install-only", is_flag=True, help="Install the peers and stop, since the run itself has no network.")
def main(subjects: str, write_docs: bool, install_only: bool) -> None:
    _log_warnings_only()
    names = []
    for name in filter(None, subjects.split(",")):
        if name not in SUBJECTS:
            raise click.BadParameter(f"{name!r} is not one of {', '.join(SUBJECTS)}", param_hint="--subjects")
        try:
            prepare(SUBJECTS[name])
            names.append(name)
        except Unavailable as reason:
            click.echo(f"Skipping {name}: {reason}.", err=True)
    if install_only:
        return
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir(parents=True)
    click.echo(f"This takes about seven minutes. Logs and the chart go to {OUTPUT.relative_to(ROOT)}.", err=True)
    results = run_all(names)
    load_average = os.getloadavg()[1]
    results[report.SIMULATED] = run_swings()
    machine = f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    note = f"Measured on {machine}, at a load average of {load_average:.1f}. LiteLLM is {LITELLM_VERSION}."
    chart = report.draw(results)
    click.echo(report.render(results, note))
    (OUTPUT / "quota.svg").write_text(chart)
    if write_docs:
        report.write_docs(report.render(results, note, has_targets=False), chart)
    if missed := report.misses(results):
        sys.exit("\n".join(["Missed:", *missed]))
    click.echo("Every target was met.")


if __name__ == "__main__":
    main()
