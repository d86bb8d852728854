"""Benchmarks: the same candidates on several tasks. Each task is a comparison in its own folder."""
