# A penalty. Chosen alone, it is added to the task's usual loss.
_target_: toolkit.losses.l1
coefficient: 1e-4
of: weights         # or outputs
match: kind:matrix
reduction: sum
