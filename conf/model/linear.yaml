_target_: toolkit.nn.LinearModel
