# @package optimizer
# The settings of every built-in stage, so that any chain can be written without `+`.
chain: [lr]
lr: 1e-3

# Off at null or 0.
clip: null
clip_norm: null
clip_rms: 1.0
weight_decay: 0.0
momentum: 0.9
nesterov: false
ema: 0.999
sam: 0.05

scale: 1.0
param_rms: 1e-3
multi_steps: 2
apply_if_finite: 10

adam: {b1: 0.9, b2: 0.999, eps: 1e-8, eps_root: 0.0, nesterov: false}
amsgrad: {b1: 0.9, b2: 0.999, eps: 1e-8, eps_root: 0.0}
belief: {b1: 0.9, b2: 0.999, eps: 1e-16, eps_root: 1e-16, nesterov: false}
yogi: {b1: 0.9, b2: 0.999, eps: 1e-3, eps_root: 0.0, initial_accumulator_value: 1e-6}
radam: {b1: 0.9, b2: 0.999, eps: 1e-8, eps_root: 0.0, threshold: 5.0, nesterov: false}
rms: {decay: 0.9, eps: 1e-8, centered: false, bias_correction: false}
rss: {initial_accumulator_value: 0.0, eps: 1e-8}
adadelta: {rho: 0.9, eps: 1e-6}
lion: {b1: 0.9, b2: 0.99}
factored_rms: {factored: true, decay_rate: 0.8, min_dim_size_to_factor: 128, epsilon: 1e-30}
muon: {ns_steps: 5, beta: 0.95, eps: 1e-8, nesterov: true, consistent_rms: null}
adan: {b1: 0.98, b2: 0.92, b3: 0.99, eps: 1e-8, eps_root: 0.0}
adopt: {b1: 0.9, b2: 0.9999, eps: 1e-6, nesterov: false, use_clipping: true}
ademamix: {b1: 0.9, b2: 0.999, b3: 0.9999, alpha: 5.0, eps: 1e-8, eps_root: 0.0}
signum: {beta: 0.9}
soap: {b1: 0.95, b2: 0.95, eps: 1e-8, shampoo_beta: null, precondition_frequency: 10, max_precondition_dim: 2048}
shampoo: {b1: 0.9, b2: 0.999, eps: 1e-8, shampoo_beta: 1.0, matrix_eps: 1e-6, precondition_frequency: 10, max_precondition_dim: 2048}
lbfgs: {memory_size: 10, scale_init_precond: true}
prodigy: {b1: 0.9, b2: 0.999, b3: null, eps: 1e-8, estim_lr0: 1e-6, estim_lr_coef: 1.0, safeguard_warmup: false}
polyak: {f_min: 0.0, max_learning_rate: 1.0, eps: 0.0, nonnegative: false}
cautious: {eps: 1e-3}
add_noise: {eta: 0.01, gamma: 0.55}
trust_ratio: {min_norm: 0.0, trust_coefficient: 1.0, eps: 0.0}
lookahead: {sync_period: 5, slow_step_size: 0.5}
schedule_free: {b1: 0.9, weight_lr_power: 2.0}

masks:
  weight_decay: kind:matrix
schedules: {}
groups: {}
freeze: []
custom: {}
