"""The GPU benchmark. `workloads` and `with_toolkit` can be imported without PyTorch."""
