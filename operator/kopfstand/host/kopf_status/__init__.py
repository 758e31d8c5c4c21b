"""`Operator(kopf_status=True)`: the status of plain kopf handlers, by server-side apply.

It uses two public seams of kopf. `storage.py` has kopf keep its own state in the status, so that the main
object needs no write. `applying.py` sits in kopf's session, and turns each patch of a status into an apply.
"""
