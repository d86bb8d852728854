_target_: toolkit.schedules.shapes.cosine_restarts
cycles: 3
growth: 1           # each cycle is this many times as long as the last
final: 0.0
per_epoch: false
