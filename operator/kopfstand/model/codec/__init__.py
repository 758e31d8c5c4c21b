"""Converting between objects as the server sends them and objects as Python holds them."""
