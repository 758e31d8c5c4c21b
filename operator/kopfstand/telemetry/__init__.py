"""How an operator says what it is doing: logs, Events, metrics, probes and traces."""
