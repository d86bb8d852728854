"""From overrides to a validated plan, and from a plan to a finished run.

This is the only place that builds from config.
"""
