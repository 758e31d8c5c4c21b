"""What the parts of one pass share.

A `scene` holds it all: the object (`owner`), what has been said and done (`journal`), and the pass's `reads`,
`status` and record (`recorder`). `result` is what a pass leaves behind.
"""
