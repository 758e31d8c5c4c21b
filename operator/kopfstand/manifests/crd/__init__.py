"""CustomResourceDefinitions: generating them from models, reading them, and comparing them."""
