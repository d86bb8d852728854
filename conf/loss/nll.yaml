_target_: toolkit.losses.nll
weight: null        # balanced, a list, or a mapping by class
ignore_index: null
reduction: mean
