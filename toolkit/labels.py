"""What data and losses agree on about targets."""

IGNORED = -100
"""The label of a position that is context or padding."""
