"""What the parts of one pass share.

A `scene` holds it all: the object (`owner`), what has been said and done (`journal`), the record
(`recorder`) and the way to the outside (`calls`). `reads`, `status` and `finalizer` are the pass's own
requests. `gate` has the rules for deleting, and `result` is all that outlives the pass.
"""
