"""The source of the CPU's jobs, one family to a module. `jobs.kernels` is how they are called.

A job is a function `(*arguments, part, parts)` that does one thread's share of some work. It
allocates nothing, raises nothing and returns nothing. Its arrays are C-contiguous.
"""
