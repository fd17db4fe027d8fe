import asyncio
import sys

import pytest

from oci_proxy.state.leases import Lease, LeaseLost
from tests.state.support import DAY, START, stored_rows, until

SHORT = 0.04
LONG = 3600  # never renewed within a test, like the lease of a frozen worker


def lease_of(state, seconds=SHORT):
    return Lease(state.executor("jobs"), "batch/1", seconds)


async def nothing():
    pass


async def begin(lease):
    """Starts a job that ends when its event is set."""
    started, finish = asyncio.Event(), asyncio.Event()

    async def job():
        started.set()
        await finish.wait()

    task = asyncio.create_task(lease.run(job))
    await until(started.is_set)
    return task, finish


async def test_one_of_many_workers_gets_the_job(start, location):
    finish = asyncio.Event()
    workers = [await start(location) for _ in range(4)]
    tasks = [asyncio.create_task(lease_of(state, LONG).run(finish.wait)) for state in workers]
    await until(lambda: sum(task.done() for task in tasks) == 3)
    finish.set()
    assert sorted(await asyncio.gather(*tasks)) == [False, False, False, True]
    assert stored_rows(location) == {}


async def test_a_lease_is_renewed_while_its_job_runs(start, location, clock):
    task, finish = await begin(lease_of(await start(location)))
    clock.now += 60
    await until(lambda: stored_rows(location)["lease/batch/1"]["until"] > clock.now)
    assert not await lease_of(await start(location)).run(nothing)
    finish.set()
    assert await task


async def test_a_holder_that_was_replaced_can_neither_commit_nor_release(start, location, clock):
    old, new = lease_of(await start(location), LONG), lease_of(await start(location))
    old_task, old_finish = await begin(old)
    await old.write(lambda tx: tx.put("result", "first"))
    clock.now += LONG
    new_task, new_finish = await begin(new)
    with pytest.raises(LeaseLost):
        await old.write(lambda tx: tx.put("result", "stale"))
    old_finish.set()
    await old_task
    await new.write(lambda tx: tx.put("result", tx.get("result") + ", second"))
    new_finish.set()
    assert await new_task
    assert stored_rows(location) == {"result": "first, second"}


async def test_losing_the_lease_cancels_the_job(state):
    task, _ = await begin(lease_of(state))
    rival = {"holder": "rival", "until": START + 1}
    await state.executor("test").write(lambda tx: tx.put("lease/batch/1", rival), "lease/batch/1")
    assert await asyncio.wait_for(task, 30) is False


async def test_a_jump_of_the_clock_does_not_take_a_job_from_a_living_holder(start, location, clock):
    holder, other = await start(location), await start(location)
    task, finish = await begin(lease_of(holder))
    other.executor("jobs").clock = lambda: START + 10 * DAY
    attempt = asyncio.create_task(lease_of(other, 1).run(nothing))
    while not attempt.done():
        clock.now += 0.001
        await asyncio.sleep(0.005)
    assert attempt.result() is False
    finish.set()
    assert await task


async def test_a_job_that_fails_or_is_cancelled_frees_its_lease(state, location):
    async def fail():
        raise KeyError

    with pytest.raises(KeyError):
        await lease_of(state).run(fail)
    assert stored_rows(location) == {}
    task, _ = await begin(lease_of(state))
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() and stored_rows(location) == {}


WORKER = """
import asyncio, sys
from oci_proxy.settings import Settings
from oci_proxy.state import State
from oci_proxy.state.leases import Lease
from tests.state.support import DAY, PATIENT, START

async def main():
    state = State(Settings(state=sys.argv[1]), lambda: START + 10 * DAY, PATIENT)
    await state.start()
    lease = Lease(state.executor("jobs"), "batch/1")

    async def job():
        await lease.write(lambda tx: tx.put("lines", 7))
        print("working", flush=True)
        await asyncio.sleep(60)

    await lease.run(job)

asyncio.run(main())
"""


@pytest.mark.slow
async def test_the_job_of_a_killed_worker_is_taken_over_even_if_its_clock_was_ahead(state, location, pytestconfig):
    worker = await asyncio.create_subprocess_exec(
        sys.executable, "-c", WORKER, location, stdout=asyncio.subprocess.PIPE, cwd=pytestconfig.rootpath
    )
    try:
        await worker.stdout.readuntil(b"working")
    finally:
        worker.kill()
        await worker.communicate()
    lease = lease_of(state)
    assert await lease.run(lambda: lease.write(lambda tx: tx.put("lines", tx.get("lines") + 1)))
    assert stored_rows(location) == {"lines": 8}
