_target_: toolkit.losses.hinge
margin: 1.0
reduction: mean
