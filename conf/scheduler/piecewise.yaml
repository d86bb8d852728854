_target_: toolkit.schedules.shapes.piecewise
boundaries: [0.5, 0.75]   # shares of the run
values: [1.0, 0.3, 0.1]
per_epoch: false
