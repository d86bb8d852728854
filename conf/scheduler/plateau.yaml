# Lowers the rate when trainer.monitor has stopped improving at validations.
_target_: toolkit.schedules.shapes.plateau
factor: 0.3
patience: 3
threshold: 1e-4
cooldown: 0
final: 0.0
