# Schedulers in sequence. Each is stretched over its own part of the run.
_target_: toolkit.schedules.shapes.join
parts: [constant, cosine]
boundaries: [0.5]   # shares of the run
per_epoch: false
