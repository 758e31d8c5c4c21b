"""Running handlers. An event flows one way: informer, cache, queue, handler, reporter, client."""
