"""The CPU's fused forms of ops that are too long to stand beside their definitions."""
