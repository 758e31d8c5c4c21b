"""One pass over one object: putting it together, the order of its steps, and the handler's `ctx`."""
