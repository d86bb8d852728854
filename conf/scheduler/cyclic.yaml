_target_: toolkit.schedules.shapes.cyclic
cycles: 4
base: 0.1
mode: triangular    # or triangular2
per_epoch: false
