"""Which replica may work on what: election, membership and the balancing of shards."""
