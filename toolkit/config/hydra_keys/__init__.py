"""Hydra's own keys: which are supported, their resolved settings, callbacks and launchers."""
