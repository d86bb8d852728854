_target_: toolkit.schedules.shapes.constant
