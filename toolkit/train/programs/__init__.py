"""Steps that are recorded once and then replayed: as programs on the CPU, or as CUDA graphs."""
