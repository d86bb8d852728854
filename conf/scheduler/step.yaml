_target_: toolkit.schedules.shapes.step
stairs: 3
gamma: 0.1
per_epoch: false
