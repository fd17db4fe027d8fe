"""Removes expired rows, so that a jump of the clock destroys nothing.

Reads go by the clock, so a row is hidden as soon as it expires, and shows again if the clock is put back. Removal
goes by the trusted time, which follows the clock with a delay that grows with the size of each step forward. The
row `clock` holds the trusted time and the reading that is next to be trusted, so this holds across restarts too.
"""

from oci_proxy.state.executor import StoreExecutor
from oci_proxy.state.store import EXPIRY_INDEX, Transaction, expiry_of

CLOCK = "clock"
MIN_DELAY = 60
MAX_DELAY = 86400
MAX_REMOVALS = 200  # in one transaction, so that the store is never locked for long


def trusted_time(tx: Transaction) -> float:
    """Whatever expired before this moment may be destroyed."""
    trusted, _ = tx.get(CLOCK) or (0, 0)
    return min(float(trusted), tx.now)


def record_time(tx: Transaction) -> None:
    """Trusts a reading once the clock has run on from it for a tenth of the step that led to it. Guard `CLOCK`."""
    trusted, reading = (row := tx.get(CLOCK)) or (tx.now, tx.now)
    if row is None or tx.now < reading - MIN_DELAY:
        tx.put(CLOCK, [min(trusted, tx.now), tx.now])
    elif tx.now >= reading + min(max((reading - trusted) / 10, MIN_DELAY), MAX_DELAY):
        tx.put(CLOCK, [reading, tx.now])


async def remove_expired(executor: StoreExecutor) -> bool:
    """Returns whether more may be left to remove."""

    def find_due(tx: Transaction) -> list[str]:
        record_time(tx)
        return tx.names(EXPIRY_INDEX, end=f"{int(trusted_time(tx)):012d}", limit=MAX_REMOVALS)

    def remove(tx: Transaction) -> None:
        limit = trusted_time(tx)
        tx.delete(due)
        # A row that was written again has a later entry in the index, or none.
        tx.delete(name for name, value in tx.fetch(names).items() if expiry_of(value) <= limit)

    due = await executor.write(find_due, CLOCK)
    names = [entry.split("/", 2)[2] for entry in due]
    if due:
        await executor.write(remove, *names)
    return len(due) == MAX_REMOVALS
