"""Every optimizer, transform and combinator against optax or PyTorch, in float64."""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import optax
import pytest
import torch

from tests.peers.sources import source_of
from tests.peers.trajectories import (
    LABELS,
    MASK,
    PEAKS,
    STEPS,
    assert_same,
    optax_runner,
    our_schedule,
    problem,
    run_ours,
    stacked,
    their_schedule,
)
from toolkit import optim


def optax_scale_by_rms(decay=0.9, eps=1e-8, centered=False, bias_correction=False):
    rule = optax.scale_by_stddev if centered else optax.scale_by_rms
    return rule(decay, eps, eps_in_sqrt=False, bias_correction=bias_correction)


# optax under our names, and with our defaults where those are PyTorch's.
THEIRS = SimpleNamespace(
    **vars(optax)
    | {
        "adamw": partial(optax.adamw, weight_decay=0.01),
        "lamb": partial(optax.lamb, weight_decay=0.01),
        "adafactor": partial(optax.adafactor, dtype_momentum=jnp.float64),
        "nadamw": partial(optax.nadamw, weight_decay=0.01),
        "muon": optax.contrib.muon,
        "adopt": optax.contrib.adopt,
        "scale_by_adopt": optax.contrib.scale_by_adopt,
        "ademamix": optax.contrib.ademamix,
        "scale_by_ademamix": partial(optax.contrib.scale_by_ademamix, alpha=5.0),
        "scale_by_signum": lambda beta=0.9: optax.chain(
            optax.ema(beta, False), optax.scale_by_sign()
        ),
        "schedule_free": optax.contrib.schedule_free,
        "schedule_free_adamw": optax.contrib.schedule_free_adamw,
        "scale_by_rms": optax_scale_by_rms,
        "multi_steps": partial(optax.MultiSteps, accumulator_dtype=jnp.float64),
    }
)
BETAS = {"b1": 0.8, "b2": 0.95}
ADAM = BETAS | {"eps": 1e-3, "eps_root": 1e-5}
DECAY = {"weight_decay": 0.1, "mask": MASK}

# Each is run with its defaults, and with each set of options.
OPTIMIZERS = {
    "sgd": [{"momentum": 0.9}, {"momentum": 0.8, "nesterov": True}],
    "adam": [ADAM | {"nesterov": True}],
    "adamw": [ADAM | DECAY | {"nesterov": True}],
    "nadamw": [ADAM | DECAY],
    "adan": [ADAM | DECAY | {"b3": 0.7}],
    "adopt": [BETAS | {"eps": 1e-2, "nesterov": True}, {"use_clipping": False}],
    "ademamix": [ADAM | DECAY | {"b3": 0.9, "alpha": 2.0}],
    "signum": [{"beta": 0.5}],
    "amsgrad": [ADAM],
    "adabelief": [ADAM | {"nesterov": True}],
    "lamb": [ADAM | DECAY],
    "radam": [ADAM | {"threshold": 4.0, "nesterov": True}],
    "yogi": [BETAS | {"eps": 1e-5}],
    "lion": [BETAS | DECAY],
    "lars": [
        {"weight_decay": 0.1, "trust_coefficient": 0.02, "eps": 1e-3, "momentum": 0.5},
        {"weight_decay": 0.1, "weight_decay_mask": MASK, "trust_ratio_mask": MASK},
        {"nesterov": True},
    ],
    "adadelta": [{"rho": 0.7, "eps": 1e-3, "weight_decay": 0.1, "weight_decay_mask": MASK}],
    "adafactor": [
        {"min_dim_size_to_factor": 3},
        {"min_dim_size_to_factor": 4, "decay_rate": 0.6, "momentum": 0.8, "eps": 1e-6},
        {"min_dim_size_to_factor": 2, "factored": False, "clipping_threshold": 0.5},
        {"multiply_by_parameter_scale": False, "clipping_threshold": None},
        {"weight_decay_rate": 0.1, "weight_decay_mask": MASK},
    ],
    "muon": [
        {"ns_steps": 3, "beta": 0.8, "eps": 1e-4, "nesterov": False, "consistent_rms": 0.2},
        {"weight_decay": 0.1, "adam_weight_decay": 0.05, "adam_learning_rate": 0.01},
        {"adam_b1": 0.7, "adam_b2": 0.9},
    ],
    "schedule_free_adamw": [BETAS | {"eps": 1e-4, "weight_decay": 0.1, "weight_lr_power": 1.0}],
}
TRANSFORMS = {
    "scale_by_adam": [ADAM | {"nesterov": True}],
    "scale_by_amsgrad": [ADAM],
    "scale_by_belief": [ADAM | {"nesterov": True}],
    "scale_by_radam": [ADAM | {"threshold": 8.0, "nesterov": True}],
    "scale_by_yogi": [ADAM | {"initial_accumulator_value": 0.1}],
    "scale_by_lion": [BETAS],
    "scale_by_adan": [ADAM | {"b3": 0.7}],
    "scale_by_adopt": [BETAS | {"eps": 1e-2, "nesterov": True}],
    "scale_by_ademamix": [ADAM | {"b3": 0.9, "alpha": 2.0}],
    "scale_by_signum": [{"beta": 0.5}],
    "scale_by_polyak": [{"f_min": 0.1, "max_learning_rate": 0.05, "eps": 1e-3}],
    "scale_by_adadelta": [{"rho": 0.7, "eps": 1e-3}],
    "scale_by_rms": [
        {"decay": 0.7, "eps": 1e-3, "bias_correction": True},
        {"centered": True},
        {"centered": True, "bias_correction": True},
    ],
    "scale_by_factored_rms": [{"decay_rate": 0.5, "min_dim_size_to_factor": 2, "epsilon": 1e-8}],
    "scale_by_param_block_rms": [{"min_scale": 0.5}],
    "add_decayed_weights": [DECAY, DECAY | {"mask": lambda p: {k: p[k].ndim > 1 for k in p}}],
    "identity": [],
    "set_to_zero": [],
}
# Each is built alike from either library `o`, with the schedule `s`.
EXPRESSIONS = {
    "scale": lambda o, s: o.scale(-0.3),
    "scale_by_schedule": lambda o, s: o.scale_by_schedule(s),
    "scale_by_learning_rate": lambda o, s: o.scale_by_learning_rate(s),
    "clip": lambda o, s: o.clip(0.5),
    "clip_by_block_rms": lambda o, s: o.clip_by_block_rms(0.5),
    "clip_by_global_norm": lambda o, s: o.clip_by_global_norm(2.0),
    # A whole step would put a lone number on 0 give or take rounding, where the rule jumps.
    "scale_by_trust_ratio": lambda o, s: o.chain(o.scale_by_trust_ratio(), o.scale(0.5)),
    "scale_by_trust_ratio-options": lambda o, s: o.scale_by_trust_ratio(0.5, 0.1, 1e-2),
    "trace": lambda o, s: o.trace(0.8),
    "trace-nesterov": lambda o, s: o.trace(0.8, nesterov=True),
    # optax puts eps inside the root, so the two agree only where it is 0.
    "scale_by_rss": lambda o, s: o.scale_by_rss(0.1, 0.0),
    "polyak_sgd": lambda o, s: o.polyak_sgd(scaling=s),
    "polyak_sgd-options": lambda o, s: o.polyak_sgd(0.1, s, 0.25, 1e-3, "sps+"),
    "ademamix-schedules": lambda o, s: o.ademamix(s, b3=lambda t: 0.9 + s(t) / 50, alpha=s),
    "adafactor-no_rate": lambda o, s: o.adafactor(),
    # optax ramps in float32, which holds these rates exactly.
    "schedule_free_adamw-warmup": lambda o, s: o.schedule_free_adamw(0.125, 8),
    "schedule_free": lambda o, s: o.schedule_free(o.sgd(s), s, 0.7, 1.5),
    "chain": lambda o, s: o.chain(o.clip_by_global_norm(1.0), o.adamw(s), o.clip(0.5)),
    "masked": lambda o, s: o.masked(o.chain(o.clip_by_global_norm(1.0), o.adam(s)), MASK),
    "freeze": lambda o, s: o.chain(o.adamw(s), o.freeze(MASK)),
    "multi_transform": lambda o, s: o.multi_transform({"a": o.lamb(s), "b": o.sgd(s, 0.9)}, LABELS),
    "multi_steps": lambda o, s: o.multi_steps(o.adamw(s), 3),
    "multi_steps-1": lambda o, s: o.multi_steps(o.sgd(s, 0.9), 1),
    "apply_if_finite": lambda o, s: o.apply_if_finite(o.adamw(s), 2),
}


def _with_options(name, options, takes_rate):
    return lambda o, s: getattr(o, name)(*[s][:takes_rate], **options)


ROWS = EXPRESSIONS | {
    "-".join([name, *options]) + f"-{place}": _with_options(name, options, table is OPTIMIZERS)
    for table in (OPTIMIZERS, TRANSFORMS)
    for name, variants in table.items()
    for place, options in enumerate([{}, *variants])
}


@pytest.mark.parametrize("row", ROWS)
def test_updates_and_weights_match_optax(row):
    # Two bad gradients in a row are skipped, and the third gets through.
    params, grads = problem((5, 10, 11, 45, 46, 47) if row == "apply_if_finite" else ())
    averaged = [optax.contrib.schedule_free_eval_params] * row.startswith("schedule_free")
    theirs = optax_runner(partial(ROWS[row], THEIRS), *averaged)
    tolerance = 1e-6 if "factor" in row else 1e-10
    for peak in PEAKS:
        ours = run_ours(ROWS[row](optim, our_schedule(peak)), params, grads)
        assert_same(ours, theirs(peak, params, grads), tolerance)


def test_a_parity_check_fails_on_a_rule_that_is_slightly_off():
    params, grads = problem()
    ours = run_ours(optim.adam(our_schedule(0.03), eps=1.01e-8), params, grads)
    with pytest.raises(AssertionError):
        assert_same(ours, optax_runner(optax.adam)(0.03, params, grads))


@pytest.mark.parametrize("output_axis", [0, 1, -1])
def test_scale_by_muon_flattens_other_axes_as_optax_dimension_numbers_do(output_axis):
    params, grads = ({k: x[k] for k in ("tall", "wide", "cube")} for x in problem())

    def numbers(x):
        out = output_axis % x.ndim
        return optax.contrib.MuonDimensionNumbers(tuple(set(range(x.ndim)) - {out}), out)

    layout = jax.tree.map(numbers, params)
    theirs = optax_runner(partial(optax.contrib.muon, muon_weight_dimension_numbers=layout))
    rule = optim.scale_by_muon(output_axis=output_axis)
    ours = run_ours(optim.chain(rule, optim.sgd(our_schedule(0.03))), params, grads)
    assert_same(ours, theirs(0.03, params, grads))


def test_scheduled_hyperparameters_match_optax_injection():
    def theirs(rate):
        scheduled = {"b1": their_schedule(0.9), "weight_decay": their_schedule(0.2)}
        return optax.inject_hyperparams(optax.adamw)(rate, **scheduled)

    params, grads = problem()
    ours = optim.adamw(our_schedule(0.03), our_schedule(0.9), weight_decay=our_schedule(0.2))
    assert_same(run_ours(ours, params, grads), optax_runner(theirs)(0.03, params, grads))


@pytest.mark.parametrize("peak", PEAKS)
@pytest.mark.parametrize(("period", "share"), [(5, 0.5), (3, 0.2), (1, 1.0)])
def test_lookahead_moves_as_the_fast_weights_of_optax(peak, period, share):
    params, grads = problem()
    pair = optax.LookaheadParams.init_synced(params)
    run = optax_runner(lambda rate: optax.lookahead(optax.adamw(rate), period, share))
    theirs = {key: each.fast for key, each in run(peak, pair, grads).items()}
    fast = optim.adamw(our_schedule(peak), weight_decay=1e-4)
    assert_same(run_ours(optim.lookahead(fast, period, share), params, grads), theirs)


@pytest.mark.parametrize("decay", [0.0, 0.9, 0.999])
def test_with_ema_evaluates_with_the_debiased_ema_of_optax(decay):
    params, grads = problem()
    theirs = optax_runner(optax.adam)(0.03, params, grads)
    ema = optax_runner(lambda rate: optax.ema(decay))
    theirs["eval"] = ema(0.0, params, theirs["param"])["update"]
    ours = optim.with_ema(optim.adam(our_schedule(0.03)), decay)
    assert_same(run_ours(ours, params, grads), theirs)


def test_with_gradient_stats_and_global_norm_give_the_norms_of_optax():
    params, grads = problem()
    grads = {name: each[1, ...] for name, each in grads.items()}
    tx = optim.with_gradient_stats(optim.adam(0.1))
    updates, state = tx.update(grads, tx.init(params), params)
    for name, tree in {"grad": grads, "update": updates, "param": params}.items():
        expected = pytest.approx(float(optax.tree.norm(tree)), rel=1e-10)
        assert tx.metrics(state)[f"{name}_norm"] == expected
        assert optim.global_norm(tree) == expected


RMSPROP = partial(torch.optim.RMSprop, alpha=0.9)
ADAGRAD = partial(torch.optim.Adagrad, eps=1e-8)
TORCH = [
    ("rmsprop", {}, RMSPROP),
    ("rmsprop", {"momentum": 0.8}, RMSPROP),
    ("rmsprop", {"centered": True, "momentum": 0.5, "eps": 1e-3}, RMSPROP),
    ("rmsprop", {"decay": 0.99}, lambda params, decay: RMSPROP(params, alpha=decay)),
    ("adagrad", {}, ADAGRAD),
    ("adagrad", {"initial_accumulator_value": 0.1, "eps": 1e-3}, ADAGRAD),
    ("sgd", {"momentum": 0.9, "nesterov": True}, torch.optim.SGD),
    ("adam", {}, torch.optim.Adam),
    ("adamw", {}, torch.optim.AdamW),
    ("adadelta", {"weight_decay": 0.1}, torch.optim.Adadelta),
]


@pytest.mark.parametrize("peak", PEAKS)
@pytest.mark.parametrize(("name", "options", "make"), TORCH)
def test_weights_match_pytorch(name, options, make, peak):
    params, grads = problem()
    tensors = {key: torch.tensor(value) for key, value in params.items()}
    peer, history = make(list(tensors.values()), **options), []
    for step in range(STEPS):
        peer.param_groups[0]["lr"] = our_schedule(peak)(step)
        for key, tensor in tensors.items():
            tensor.grad = torch.tensor(grads[key][step])
        peer.step()
        history.append({key: tensor.numpy().copy() for key, tensor in tensors.items()})
    ours = run_ours(getattr(optim, name)(our_schedule(peak), **options), params, grads)
    assert_same(ours, {"param": stacked(history)})


def test_rmsprop_with_nesterov_matches_optax_with_momentum_before_the_rate():
    params, grads = problem()
    theirs = optax_runner(lambda s: optax.chain(optax_scale_by_rms(), optax.sgd(s, 0.8, True)))
    ours = optim.rmsprop(our_schedule(0.03), momentum=0.8, nesterov=True)
    assert_same(run_ours(ours, params, grads), theirs(0.03, params, grads))


FURTHER = "peers/test_further_optimizers.py"
ELSEWHERE = {
    "scale_by_muon": test_scale_by_muon_flattens_other_axes_as_optax_dimension_numbers_do,
    "lookahead": test_lookahead_moves_as_the_fast_weights_of_optax,
    "with_ema": test_with_ema_evaluates_with_the_debiased_ema_of_optax,
    "with_gradient_stats": test_with_gradient_stats_and_global_norm_give_the_norms_of_optax,
    "global_norm": test_with_gradient_stats_and_global_norm_give_the_norms_of_optax,
    "prodigy": f"{FURTHER}::test_prodigy_matches_optax",
    "scale_by_prodigy": f"{FURTHER}::test_prodigy_matches_optax",
    "lbfgs": f"{FURTHER}::test_lbfgs_with_a_fixed_step_matches_optax",
    "scale_by_lbfgs": f"{FURTHER}::test_lbfgs_with_a_fixed_step_matches_optax",
    "soap": f"{FURTHER}::test_soap_matches_pytorch_optimizer",
    "scale_by_soap": f"{FURTHER}::test_soap_matches_pytorch_optimizer",
    "shampoo": "optim/test_preconditioned.py::test_shampoo_is_the_papers_with_adams_norm",
    "scale_by_shampoo": "optim/test_preconditioned.py::test_shampoo_is_the_papers_with_adams_norm",
    "cautious": f"{FURTHER}::test_cautious_adamw_matches_pytorch_by_hand",
    "cautious_adamw": f"{FURTHER}::test_cautious_adamw_matches_pytorch_by_hand",
    "sam": f"{FURTHER}::test_sam_matches_pytorch_by_hand",
    "add_noise": "optim/test_gradients.py::test_noise_has_the_variance_of_its_update",
    **dict.fromkeys(
        ("global_sum", "loss_value", "current_gradient", "gradient_at", "when"),
        "optim/test_context.py::test_a_rule_gets_what_it_asks_for",
    ),
    **dict.fromkeys(
        ("random_normal", "random_uniform"),
        "optim/test_context.py::test_draws_differ_by_seed_update_tensor_and_call",
    ),
    "stage": "optim/test_rules.py::test_a_rule_keeps_what_it_assigns_and_counts_from_one",
    "apply_updates": "optim/test_state.py::test_apply_updates_adds_in_a_copy_or_in_place",
    "line_search": "optim/test_line_searches.py::test_the_search_halves_and_then_doubles",
    "step_count": "optim/test_state.py::test_step_count_counts_the_updates_of_every_optimizer",
    "save_state": "optim/test_state.py::test_saving_and_restoring_midway_changes_no_bit",
    "restore_state": "optim/test_state.py::test_saving_and_restoring_midway_changes_no_bit",
}


def test_every_public_name_has_a_parity_row_or_a_named_test():
    covered = {row.split("-")[0] for row in ROWS} | {name for name, _, _ in TORCH}
    assert covered | ELSEWHERE.keys() | {"Transform"} == set(optim.__all__)
    for name, test in ELSEWHERE.items():
        assert f"optim.{name}" in source_of(test)
