# Add terms by preset name, as in loss.terms.nll=1.2 loss.terms.l1=1e-4.
_target_: toolkit.losses.weighted_sum
terms: {}
