"""One pass over one object: its context, reads, children, finalizer and status."""
