_target_: toolkit.losses.cross_entropy
weight: null        # balanced, a list, or a mapping by class
ignore_index: null
label_smoothing: 0.0
reduction: mean
