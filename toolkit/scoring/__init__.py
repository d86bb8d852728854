"""From a model's outputs to predictions and metrics.

A `heads.Head` turns outputs into predictions, with any `calibration`. A `scorer.Scorer` scores them
by the task's metrics and by those of the `catalogue`. `baselines` scores simple models likewise.
"""
