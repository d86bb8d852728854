_target_: toolkit.schedules.shapes.multi_step
milestones: [0.5, 0.75]   # shares of the run
gamma: 0.1
per_epoch: false
