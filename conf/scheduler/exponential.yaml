_target_: toolkit.schedules.shapes.exponential
final: 0.01
stairs: null        # decay as a staircase of this many steps
per_epoch: false
