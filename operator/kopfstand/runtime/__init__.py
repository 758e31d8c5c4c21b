"""Building an operator from its parts, supervising their tasks, and holding the Lease."""
