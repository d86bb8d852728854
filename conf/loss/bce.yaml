_target_: toolkit.losses.bce
weight: null        # balanced, a list, or a mapping by class
pos_weight: null
reduction: mean
