# Each part takes its length from the stretch that falls to it.
_target_: toolkit.schedules.shapes.join
parts: [constant, cosine]
boundaries: [0.5]   # shares of the run
per_epoch: false
