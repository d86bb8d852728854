_target_: toolkit.schedules.shapes.one_cycle
pct_start: 0.3
div_factor: 25.0
final_div_factor: 1e4
per_epoch: false
