_target_: toolkit.schedules.shapes.exponential
final: 0.01
stairs: null        # fall in this many flat stretches
per_epoch: false
