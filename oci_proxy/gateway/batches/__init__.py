"""Runs batches on spare quota.

`intake` divides a batch into parts. The `scheduler` of each worker takes parts under leases, and `part` runs their
lines and stores each result as it comes. `ending` joins the parts' results into files.
"""
