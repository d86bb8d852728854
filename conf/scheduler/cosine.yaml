_target_: toolkit.schedules.shapes.cosine
final: 0.0          # the multiplier at the end
per_epoch: false
