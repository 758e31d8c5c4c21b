"""The children of a pass: what is stated, whose an object is, converging on it, and pruning."""
