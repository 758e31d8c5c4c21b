"""What an operator's decorators said, and its settings. Manifests are made from these alone."""
