"""`make bench-batch`: prints the figures beside their targets, and fails if one is missed."""

import asyncio
import os
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import click

from benchmarks.batch.run import Figures, Run
from benchmarks.manual import write_figures

IN_FLIGHT = 32  # the lines that the killed replica may have had with OCI


async def _measure(lines: int, rate: float, *, has_faults: bool) -> Figures:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        return await Run(stack, folder, lines).measure(rate, has_faults=has_faults)


def _rows(small: Figures, full: Figures) -> list[tuple[str, str, str, bool]]:
    extra, ratio = max(full.waits) - full.usual_wait, full.cpu_seconds / small.cpu_seconds
    served = len(full.waits) - full.refused
    cpu = f"{ratio:.1f} times ({full.cpu_seconds:.1f} s and {small.cpu_seconds:.1f} s)"
    return [
        ("Each `custom_id` is in the results once", "yes" if full.exactly_once else "no", "yes", full.exactly_once),
        ("Calls repeated", str(full.repeated), f"at most {IN_FLIGHT}", full.repeated <= IN_FLIGHT),
        ("Quota used", f"{full.quota_used:.1%}", "at least 90%", full.quota_used >= 0.9),
        ("The person's requests served", f"{served} of {len(full.waits)}", "all", not full.refused),
        ("Their longest extra wait", f"{extra:.2f} s", "at most 1 s", extra <= 1),
        ("A replica's peak memory above idle", f"{full.memory_mib:.0f} MiB", "at most 100 MiB", full.memory_mib <= 100),
        ("CPU, beside a tenth of the lines", cpu, "at most 12 times", ratio <= 12),
    ]


@click.command()
@click.option("--lines", default=50_000, type=click.IntRange(100), show_default=True, help="Of 4,000 bytes each.")
@click.option("--rate", default=300.0, show_default=True, help="The hidden quota, in calls a second.")
@click.option("--write-docs", is_flag=True, help="Put the figures into docs/batches.md.")
def main(lines: int, rate: float, write_docs: bool) -> None:
    small = asyncio.run(_measure(lines // 10, rate, has_faults=False))
    full = asyncio.run(_measure(lines, rate, has_faults=True))
    rows = _rows(small, full)
    summary = (
        f"On {os.cpu_count()} cores, {lines:,} lines and {full.megabytes:.0f} MB took {full.seconds:.0f} s "
        f"under a quota of {rate:g} calls a second.\n\n"
    )
    click.echo(f"{summary}| | Measured | Target | |\n|---|---|---|---|")
    for name, value, target, is_met in rows:
        click.echo(f"| {name} | {value} | {target} | {'met' if is_met else 'missed'} |")
    if write_docs:
        text = f"{summary}| | Measured |\n|---|---|\n" + "".join(f"| {name} | {value} |\n" for name, value, *_ in rows)
        write_figures("batches.md", "batch", text)
    if not all(is_met for *_, is_met in rows):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
