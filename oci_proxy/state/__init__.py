"""What outlives a request: keys, limits, usage, stored responses, files and history.

service      `State`, through which the rest of the proxy reaches all of this
meter        sends admissions and usage to the store, and applies limits locally while it is down
sync         the transaction in which it does so
limits       the rules for a key or team; `admission` has what is asked of them, and their answers
budgets      how much of each budget is spent, and which thresholds have been reported
ledger       writes usage down, at the cost that `prices` gives it
reports      adds usage up, for one of the `periods`; `usage_csv` writes it out
responses    stored responses; `response_rows` and `response_items` lay them out
allowance    bounds what a key keeps in `conversations` and `background` responses
files        uploads, whose bytes are `blobs` in a folder or a `bucket`; `batches` has the rows of batches
directory    stored keys, teams and `people`; `registry` changes them, and `audit` records each change
exposure     whether a proxy that others can reach will ask them for a key
backup       the whole store as a file; `erasure` removes one key's or one end user's part
history      requests and replies as JSON Lines
leases       work that one worker owns, and that another takes over if it dies
expiry       removing expired rows, in a way that a jump of the clock cannot trigger
executor     the thread in which a store is used, and the report of its health; `timings` has the waits
store        the seam: named rows, changed in transactions; `sqlite` and `valkey` implement it
location     from the `state` setting to a store
row_shapes   what each kind of row holds, to tell damage from a bug
"""

from oci_proxy.state.admission import Demand, Ticket
from oci_proxy.state.executor import StoreExecutor
from oci_proxy.state.ledger import Entry
from oci_proxy.state.reports import Query, UsageRow
from oci_proxy.state.service import State
from oci_proxy.state.store import StoreError, Transaction
from oci_proxy.state.timings import Timings

__all__ = [
    "Demand",
    "Entry",
    "Query",
    "State",
    "StoreError",
    "StoreExecutor",
    "Ticket",
    "Timings",
    "Transaction",
    "UsageRow",
]
