"""The built-in stages, by family. `toolkit.optim` exports them."""
