_target_: toolkit.schedules.shapes.polynomial
power: 1.0
final: 0.0
per_epoch: false
