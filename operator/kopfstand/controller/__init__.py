"""When an object has a pass: what wakes it, the queue, and when it runs next."""
