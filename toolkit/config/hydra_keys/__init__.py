"""Hydra's own keys: which of them work, what they are settled into, and what carries them out."""
