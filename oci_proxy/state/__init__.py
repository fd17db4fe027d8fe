"""What outlives a request: limits, usage, stored responses and history.

service      `State`, through which the rest of the proxy reaches all of this
meter        sends admissions and usage to the store, and applies limits locally while it is down
limits       the rules for one key
ledger       usage by hour, key and model
responses    stored responses; `response_rows` lays them out
history      requests and replies as JSON Lines
leases       work that one worker owns, and that another takes over if it dies
expiry       removing expired rows, in a way that a jump of the clock cannot trigger
executor     the thread in which a store is used, and the report of its health
store        the seam: named rows, changed in transactions; `sqlite` and `valkey` implement it
"""

from oci_proxy.state.executor import StoreExecutor
from oci_proxy.state.ledger import Entry, UsageRow
from oci_proxy.state.limits import Ticket
from oci_proxy.state.service import State
from oci_proxy.state.store import StoreError, Transaction
from oci_proxy.state.timings import Timings

__all__ = ["Entry", "State", "StoreError", "StoreExecutor", "Ticket", "Timings", "Transaction", "UsageRow"]
