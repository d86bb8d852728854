"""The statistics of a comparison: errors, bounds, the decision and the effects of factors."""
