import inspect
from unittest import mock

import numpy as np
import pytest
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from tests.optim.cases import OPTIMIZERS, bits, draw, interpreted, snapshot
from tests.runner.small import (
    CONF,
    assert_the_stored_config_gives_the_same_run,
    grid,
    planned,
    planner,
    presets,
    refused,
    trained,
)
from toolkit import optim, schedules
from toolkit.backend import jit
from toolkit.runner.components import check_settings
from toolkit.runner.stages import STAGES, SUPPLIED

NAMES = [
    f"{layer}.{kind}" for layer in ("hidden.0", "hidden.1", "output") for kind in ("weight", "bias")
]
MATRICES = {name: name.endswith("weight") for name in NAMES}
HEAD = "optimizer.groups.head.match=output"
IN_HEAD = "optimizer.groups.head.schedules"
SGD = "optimizer.chain=[lr] optimizer.lr=1 scheduler=constant"
OWN = """
import numpy as np
from toolkit import optim

@optim.stage
def signum(update, param, state, beta=0.9):
    state.mean = beta * state.mean + (1 - beta) * update
    return np.sign(state.mean)

@optim.stage
def by_rate(update, param, state, learning_rate):
    return update * learning_rate

def bare(update, param, state):
    return update

def accumulate(inner, every: int = 2):
    return optim.multi_steps(inner, every)

def number():
    return 3
"""


def own(name):
    return f"optimizer.chain=[mine,lr] optimizer.custom.mine._target_=rules.{name}"


def built(line):
    return planned(line).assemble().trainer.learner.optimizer


def gradient(optimizer, step):
    return draw(step, shapes={name: view.shape for name, view in optimizer.grads.views.items()})


def advance(optimizer, steps):
    for step in steps:
        optimizer.grads.assign(gradient(optimizer, step))
        optimizer.step()
    return optimizer


def copied(optimizer):
    return {name: view.copy() for name, view in optimizer.params.views.items()}


def first_step(line):
    """The weights, the gradient and the change that one update makes."""
    optimizer = built(line)
    before = copied(optimizer)
    after = copied(advance(optimizer, [0]))
    return before, gradient(optimizer, 0), {name: after[name] - before[name] for name in NAMES}


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], 1e-10, 1e-12, False, name)


def assert_trains_as(line, tx):
    optimizer = built(line)
    params = copied(optimizer)
    state = tx.init(params)
    for step in range(10):
        updates, state = tx.update(gradient(optimizer, step), state, params)
        params = optim.apply_updates(params, updates)
    advance(optimizer, range(10))
    assert_close(optimizer.params.views, params)
    averaged = optimizer.transform.eval_params(optimizer.state, optimizer.params.views)
    assert_close(averaged, tx.eval_params(state, params))


def norm(arrays):
    return np.sqrt(sum(np.sum(each**2) for each in arrays))


def test_every_python_optimizer_has_a_preset():
    assert presets("optimizer") == sorted([*OPTIMIZERS, "line_search"])


@pytest.mark.parametrize("name", presets("optimizer"))
def test_a_preset_learns_the_digits_with_no_other_setting(name, here):
    result = trained(f"optimizer={name}", "trainer.epochs=3 backend.fused=false")
    assert result.status == "finished"
    assert result.metrics["val/accuracy"] > 0.7


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_preset_is_the_python_optimizer_of_its_name(name):
    peak = planned(f"optimizer={name}").config["optimizer"]["lr"]
    rate = peak if name == "schedule_free_adamw" else schedules.cosine_decay(peak, 10)
    options = {"mask": MATRICES} if name in ("adamw", "lamb", "lion") else {}
    options |= {"sgd": {"momentum": 0.9}, "muon": {"output_axis": 0}}.get(name, {})
    tx = getattr(optim, name)(rate, **options)
    if name == "muon":
        labels = {"hidden": "muon", "output": "adamw"}
        tx = optim.multi_transform({"muon": tx, "adamw": optim.adam(rate, nesterov=True)}, labels)
    assert_trains_as(f"optimizer={name}", tx)


@pytest.mark.parametrize("name", presets("optimizer"))
def test_a_preset_fuses_and_resumes_and_reuses_its_kernels(name):
    line = f"optimizer={name} optimizer.clip_norm=1 optimizer.weight_decay=0.1"
    plain = snapshot(advance(built(line), range(6)))
    line += " backend.fused=true"
    with interpreted(), mock.patch.object(jit, "load", wraps=jit.load) as load:
        fused = advance(built(line), range(3))
        sources = {call.args for call in load.call_args_list}
        resumed = built(line)
        resumed.params.assign(fused.params.views)
        resumed.state = optim.restore_state(resumed.state, optim.save_state(fused.state))
        assert_close(snapshot(advance(fused, range(3, 6))), plain)
        assert bits(snapshot(advance(resumed, range(3, 6)))) == bits(snapshot(fused))
        advance(built(f"{line} optimizer.lr=0.123 optimizer.weight_decay=0.2"), [0])
    assert sources
    assert {call.args for call in load.call_args_list} == sources


@pytest.mark.parametrize("name", presets("optimizer"))
def test_search_ranges_are_sweeps_of_used_keys_around_the_defaults(name):
    search = planner().loader.preset("optimizer", name)["search"]
    config = planned(f"optimizer={name}").config["optimizer"]
    assert "lr" in search
    for key, text in search.items():
        sweep = OverridesParser.create().parse_override(f"{key}={text}").value()
        assert sweep.start < config[key] < sweep.end
        assert (
            planned(f"optimizer={name} optimizer.{key}={sweep.end}").config["optimizer"][key]
            == sweep.end
        )


@pytest.mark.parametrize("name", presets("optimizer"))
def test_a_preset_decays_only_tensors_of_rank_two_and_up(name):
    def after(decay):
        return copied(advance(built(f"optimizer={name} optimizer.weight_decay={decay}"), [0]))

    without, decayed = after(0), after(5)
    assert {each: not np.array_equal(without[each], decayed[each]) for each in NAMES} == MATRICES


@pytest.mark.parametrize("name", STAGES)
def test_the_stages_file_repeats_the_defaults_of_the_signatures(name):
    stated, kind = OmegaConf.to_container(OmegaConf.load(CONF / "stages.yaml")), STAGES[name]
    if kind.number is None:
        defaults = check_settings(kind.make, {}, SUPPLIED)
        assert stated.get(name, {}) == defaults
        return
    parameters = inspect.signature(kind.make).parameters
    for key, argument in [(name, kind.number), *zip(kind.siblings, kind.siblings, strict=True)]:
        assert parameters[argument].default in (stated[key], inspect.Parameter.empty)


# The stage for each public transform that is not itself a stage's `make`.
INDIRECT = {
    "add_decayed_weights": (
        "[weight_decay,lr] optimizer.weight_decay=0.1",
        lambda lr: [optim.add_decayed_weights(0.1, MATRICES), lr],
    ),
    "scale_by_learning_rate": ("[lr]", lambda lr: [lr]),
    "scale_by_schedule": (
        "[scale,lr] optimizer.schedules.scale=cosine",
        lambda lr: [optim.scale_by_schedule(schedules.cosine_decay(1, 10)), lr],
    ),
    "lookahead": ("[lr,lookahead]", lambda lr: [optim.lookahead(lr)]),
    "with_ema": ("[lr,ema]", lambda lr: [optim.with_ema(lr)]),
    "schedule_free": ("[lr,schedule_free]", lambda lr: [optim.schedule_free(lr, 0.1)]),
    "masked": (
        "[adam,lr] optimizer.masks.adam=kind:matrix",
        lambda lr: [optim.masked(optim.scale_by_adam(), MATRICES), lr],
    ),
    "freeze": ("[lr] optimizer.freeze=kind:matrix", lambda lr: [optim.freeze(MATRICES), lr]),
}


def test_every_public_transform_can_be_named_in_a_chain():
    helpers = {"Transform", "stage", "chain", "multi_transform", "apply_updates", "global_norm"}
    helpers |= {"save_state", "restore_state", "step_count"}
    makers = [kind.make for kind in STAGES.values()]
    others = {name for name in optim.__all__ if getattr(optim, name) not in makers}
    assert others - helpers - {*OPTIMIZERS, "line_search"} == set(INDIRECT)


@pytest.mark.parametrize("name", INDIRECT)
def test_a_transform_under_another_name_does_the_same(name):
    line, parts = INDIRECT[name]
    tx = optim.chain(*parts(optim.scale_by_learning_rate(0.1)))
    assert_trains_as(f"optimizer.chain={line} optimizer.lr=0.1 scheduler=constant", tx)


@pytest.mark.parametrize(
    "name", [name for name, kind in STAGES.items() if name != "lr" and not kind.follows_lr]
)
def test_a_stage_gets_its_settings(name):
    kind, lr = STAGES[name], optim.scale_by_learning_rate(1.0)
    numbers = [2 if kind.wraps else 0.25] if kind.number else []
    line = f"{SGD} optimizer.chain=[{name},lr] " + "".join(f"optimizer.{name}={x}" for x in numbers)
    if kind.wraps:
        assert_trains_as(line, kind.make(lr, *numbers))
    else:
        stage = kind.make(*numbers, **({"output_axis": 0} if name == "muon" else {}))
        line += f" optimizer.masks.{name}=kind:matrix"
        assert_trains_as(line, optim.chain(optim.masked(stage, MATRICES), lr))


def test_muon_takes_its_fans_from_the_layer_and_leaves_the_rest_to_adamw(write):
    write(
        "shapes.py",
        """
from toolkit import nn

class Model(nn.Module):
    def __init__(self, in_features, out_features):
        self.table = nn.Parameter((7, 3), nn.init.zeros, role="embedding")
        self.kernel = nn.Parameter((8, 1, 2, 1), nn.init.zeros)
        self.wide = nn.Parameter((2, 8), nn.init.zeros)
        self.output = nn.Linear(in_features, out_features)

    def __call__(self, x):
        return self.output(x.reshape(len(x), -1))
""",
    )
    line = "optimizer=muon optimizer.lr=1 model._target_=shapes.Model backend.fused=false"
    assembly = planned(line, "backend.dtype=float64").assemble()
    groups = {group.name: group.parameters for group in assembly.chain.groups}
    assert groups == {
        "default": ["kernel", "wide"],
        "adamw": ["table", "output.weight", "output.bias"],
    }
    optimizer = assembly.trainer.learner.optimizer
    matrix = np.random.default_rng(0).normal(size=(8, 2))
    optimizer.grads.views["kernel"][...] = matrix.reshape(8, 1, 2, 1)
    optimizer.grads.views["wide"][...] = matrix.T
    optimizer.step()
    # The same matrix both ways up: √(8/2) for 2 → 8, and 1 for 8 → 2.
    kernel, wide = optimizer.params.views["kernel"], optimizer.params.views["wide"]
    np.testing.assert_allclose(kernel.reshape(8, 2), 2 * wide.T, 1e-10)
    assert np.linalg.svd(wide, compute_uv=False) == pytest.approx([1, 1], abs=0.35)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("output", NAMES[4:]),
        ("*.bias", NAMES[1::2]),
        ("kind:vector", NAMES[1::2]),
        ("kind:output", ["output.weight"]),
        ("not:hidden", NAMES[4:]),
        ("[hidden.1,output,not:kind:vector]", ["hidden.1.weight", "output.weight"]),
        ("[kind:embedding,hidden.0.bias]", ["hidden.0.bias"]),
        ("null", NAMES),
    ],
)
def test_a_mask_chooses_what_a_stage_touches(pattern, expected):
    line = f"{SGD} optimizer.chain=[scale,lr] optimizer.scale=3 optimizer.masks.scale={pattern}"
    _, grads, change = first_step(line)
    assert_close(change, {name: -grads[name] * (3 if name in expected else 1) for name in NAMES})


@pytest.mark.parametrize(
    "line",
    ["optimizer=adamw", "optimizer=muon optimizer.weight_decay=1", "optimizer=schedule_free_adamw"],
)
def test_frozen_parameters_keep_every_bit_and_have_no_state(line):
    optimizer = built(f"{line} optimizer.freeze=[kind:vector,output]")
    before = bits(copied(optimizer))
    after = bits(copied(advance(optimizer, range(3))))
    assert [name for name in NAMES if after[name] != before[name]] == [
        "hidden.0.weight",
        "hidden.1.weight",
    ]
    assert not [path for path in optim.save_state(optimizer.state) if "output" in path]


@pytest.mark.parametrize(
    ("settings", "factor"),
    [("lr=0.5", 0.5), ("lr_scale=0.1", 0.1), ("chain=[clip_norm,scale,lr] optimizer.scale=4", 4)],
)
def test_a_leading_clip_is_global_over_groups_and_leaves_out_the_frozen(settings, factor):
    _, grads, change = first_step(
        f"{SGD} optimizer.chain=[clip_norm,lr] optimizer.clip_norm=2 optimizer.freeze=hidden.0 "
        f"{HEAD} optimizer.groups.head.{settings}"
    )
    shrink = 2 / norm(grads[name] for name in NAMES[2:])
    factors = dict(zip(NAMES, [0, 0, 1, 1, factor, factor], strict=True))
    assert_close(change, {name: -shrink * factors[name] * grads[name] for name in NAMES})


def test_a_group_has_its_own_chain_and_the_first_match_wins():
    labels = {"hidden.0": "rest", "hidden.1.weight": "rest", "hidden.1.bias": "b", "output": "head"}
    chains = {"rest": optim.adam(0.1), "head": optim.sgd(0.1, 0.5), "b": optim.adam(0.2, b2=0.9)}
    line = (
        f"optimizer=adam optimizer.lr=0.1 scheduler=constant {HEAD} "
        "optimizer.groups.head.chain=[momentum,lr] optimizer.groups.head.momentum=0.5 "
        "optimizer.groups.b={match:[hidden.1.bias,output],lr_scale:2,adam:{b2:0.9}}"
    )
    assert_trains_as(line, optim.multi_transform(chains, labels))


def test_wrappers_groups_masks_and_schedules_fuse_together():
    line = (
        "optimizer=muon optimizer.clip_norm=1 optimizer.weight_decay=0.1 optimizer.freeze=hidden.0 "
        "optimizer.chain=[gradient_stats,multi_steps,clip_norm,muon,weight_decay,lr,ema] "
        "optimizer.groups.adamw.chain=[gradient_stats,multi_steps,clip_norm,adam,lr,ema] "
        "optimizer.schedules={weight_decay:cosine,clip_norm:step,adam:{b1:polynomial}}"
    )
    with interpreted():
        fused = snapshot(advance(built(f"{line} backend.fused=true"), range(6)))
    assert_close(fused, snapshot(advance(built(line), range(6))))


def test_gradient_stats_reports_the_norms_of_all_groups():
    line = f"{SGD} optimizer.chain=[gradient_stats,lr] {HEAD} optimizer.groups.head.lr=3"
    before, grads, change = first_step(line)
    optimizer = advance(built(line), [0])
    expected = {"grad_norm": grads, "update_norm": change, "param_norm": before}
    expected = {name: norm(each.values()) for name, each in expected.items()}
    assert optimizer.transform.metrics(optimizer.state) == pytest.approx(
        expected | {"lr": 1, "lr/head": 3}
    )


def test_validation_uses_the_averaged_weights_and_training_does_not(here):
    line = "optimizer.lr=0.05 optimizer.chain=[adam,lr,ema] optimizer.ema="
    off, slow, instant = (trained(f"{line}{decay}") for decay in (0, 0.99, 1e-15))
    assert off.weights_sha256 == slow.weights_sha256
    assert instant.metrics["val/loss"] == pytest.approx(off.metrics["val/loss"], 1e-12)
    assert slow.metrics["val/loss"] > off.metrics["val/loss"] + 1e-3


def test_apply_if_finite_skips_a_bad_gradient_and_counts_it():
    optimizer = built("optimizer.chain=[apply_if_finite,adam,lr]")
    before = bits(copied(optimizer))
    optimizer.grads.flat[0] = np.nan
    optimizer.step()
    assert bits(copied(optimizer)) == before
    assert optimizer.transform.metrics(optimizer.state)["non_finite_gradients"] == 1


def test_an_own_stage_is_compiled_and_checkpointed(write):
    write("rules.py", OWN)
    line = f"{own('signum')} optimizer.custom.mine.beta=0.5"
    fused, plain = built(f"{line} backend.fused=true"), built(line)
    assert fused.program
    assert_close(snapshot(advance(fused, range(2))), snapshot(advance(plain, range(2))))
    saved = planned(line).assemble().trainer.learner
    advance(saved.optimizer, range(2))
    first, second = (gradient(plain, step)["output.bias"] for step in range(2))
    mean = saved.arrays()["optimizer/chain/0_signum/mean/output.bias"]
    np.testing.assert_allclose(mean, first / 4 + second / 2)


def test_an_own_stage_is_swept_where_it_is_in_the_chain(write):
    write("rules.py", OWN)
    lines = [
        "optimizer.chain=[mine,lr],[lr]",
        own("signum").split()[1],
        "optimizer.custom.mine.beta=0.1,0.2",
    ]
    configs = [
        plan.config["optimizer"] for plan in grid([*lines, "backend.fused=false"], planner())
    ]
    assert [each.get("custom", {}).get("mine", {}).get("beta") for each in configs] == [
        0.1,
        0.2,
        None,
    ]


def test_an_own_stage_that_takes_the_rate_gets_that_of_its_group(write):
    write("rules.py", OWN)
    _, grads, change = first_step(f"{SGD} {own('by_rate')} {HEAD} optimizer.groups.head.lr=3")
    assert_close(change, {name: -grads[name] * (9 if "output" in name else 1) for name in NAMES})


def test_an_own_stage_that_takes_inner_wraps_those_after_it(write):
    write("rules.py", OWN)
    assert_trains_as(f"{SGD} {own('accumulate')}", optim.multi_steps(optim.sgd(1.0), 2))


def test_an_own_setting_without_an_annotation_takes_a_schedule(write):
    write("rules.py", OWN)
    line = f"{own('signum')} optimizer.custom.mine.beta=1 optimizer.schedules.mine.beta=polynomial"
    optimizer = advance(built(line), range(3))
    assert optimizer.transform.metrics(optimizer.state)["mine.beta"] == pytest.approx(0.8)


@pytest.mark.parametrize(
    "line",
    [
        "optimizer=muon optimizer.clip_norm=1 optimizer.groups.adamw.lr_scale=0.3",
        "optimizer.masks={weight_decay:null,adam:hidden} optimizer.freeze=output.bias",
        f"optimizer.masks.adam=kind:matrix {HEAD} optimizer.groups.head.masks.adam=null",
        f"optimizer.schedules.weight_decay=cosine {HEAD} optimizer.groups.head.weight_decay=0",
        f"optimizer.schedules.weight_decay=cosine {HEAD} {IN_HEAD}.weight_decay=null",
        f"optimizer.schedules.adam={{b1:cosine,b2:step}} {HEAD} {IN_HEAD}.adam.b1=null",
        f"optimizer.schedules.adam.b1=cosine {HEAD} {IN_HEAD}.adam=null",
        f"optimizer.schedules.adam.b1={{name:cosine,final:0.5}} {HEAD} "
        f"{IN_HEAD}.lr=step {IN_HEAD}.adam.b1.name=step",
        "optimizer.groups.z={match:output.bias,lr:0.5} optimizer.groups.a={match:output,lr:0.1}",
        f"{own('signum')} optimizer.chain=[multi_steps,mine,lr,ema] optimizer.custom.mine.beta=0.5",
    ],
)
def test_the_stored_config_gives_the_same_run(line, write):
    write("rules.py", OWN)
    assert_the_stored_config_gives_the_same_run(line)


def test_an_experiment_file_says_the_same_as_overrides(write, plan):
    settings = {
        "freeze": ["hidden.0"],
        "schedules": {"adam.b2": {"name": "cosine", "final": 0.9}},
        "groups": {"head": {"match": "output", "lr_scale": 2}},
    }
    write("experiments/mine.yaml", yaml.safe_dump({"optimizer": settings}))
    line = f"optimizer.freeze=[hidden.0] {HEAD} optimizer.groups.head.lr=6e-3 "
    line += "optimizer.schedules.adam.b2=cosine optimizer.schedules.adam.b2.final=0.9"
    from_file = plan("experiment=mine", "backend.fused=false")
    assert from_file.config["optimizer"] == planned(line).config["optimizer"]


def test_only_the_stages_in_use_are_recorded():
    expected = {"chain": ["momentum", "lr"], "momentum": 0.9, "nesterov": False, "lr": 0.03}
    assert planned("optimizer=sgd").config["optimizer"] == expected


@pytest.mark.parametrize(
    "key", ["masks.weight_decay", "masks.clip_norm", "freeze", "groups.head.match"]
)
def test_a_pattern_that_matches_nothing_lists_the_names(key):
    expected = f"optimizer.{key}: 'head' matches no parameter. They are: {', '.join(NAMES)}."
    assert refused(f"optimizer.{key}=[output,head]") == expected


MISTAKES = {
    "chain=[adam]": ("chain", "lr exactly once"),
    "chain=[lr,lr]": ("chain", "lr exactly once"),
    "chain=[adamw,lr]": ("chain", "Did you mean 'adam'?"),
    "chain=[signum,lr]": ("chain", "optimizer.custom.NAME._target_"),
    "chain=[ema,lr]": ("chain", "Put it after lr"),
    "chain=[lr,multi_steps]": ("chain", "Put it before lr"),
    "chain=[lr,ema,schedule_free]": ("chain", "Choose one"),
    "chain=[multi_steps,lr] optimizer.multi_steps=11": ("multi_steps", "train for longer"),
    "b2=0.9": ("b2", "Did you mean 'optimizer.adam.b2'?"),
    "adam=0": ("adam", "expected a mapping"),
    "adam.b2=1": ("adam.b2", "below 1"),
    "_target_=rules.signum": ("_target_", "optimizer.custom.NAME._target_"),
    "masks=output": ("masks", "optimizer.masks.STAGE=PATTERN"),
    "masks.lr=output": ("masks.lr", "Use optimizer.groups"),
    "masks.adam=kind:matrx": ("masks.adam", "Did you mean 'matrix'?"),
    "masks.adam=kind:embedding": ("masks.adam", "matches no parameter"),
    "freeze=*": ("freeze", "nothing to train"),
    "groups.head=output": ("groups.head", "optimizer.groups.head.match=PATTERN"),
    "groups.head.lr=1": ("groups.head.match", "is required"),
    "groups.default.match=output": ("groups.default", "Choose another"),
    "groups.head={match:output,scheduler:step}": ("groups.head.scheduler", "schedules.lr=NAME"),
    "groups={a:{match:output},b:{match:output.bias}}": (
        "groups.b.match",
        "optimizer.groups.a.match",
    ),
    "custom.adam._target_=rules.signum": ("custom.adam", "another name"),
    "chain=[mine,lr] optimizer.custom.mine=rules.signum": ("custom.mine", "mine._target_="),
    own("bare").removeprefix("optimizer."): ("custom.mine._target_", "@optim.stage"),
    own("number").removeprefix("optimizer."): ("custom.mine", "expected a transform"),
    own("signum").removeprefix("optimizer.") + " optimizer.mine.beta=0": (
        "mine",
        "optimizer.custom.mine",
    ),
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_is_reported_with_its_key_and_the_fix(line, write):
    write("rules.py", OWN)
    (key, fix), message = MISTAKES[line], refused(f"optimizer.{line}")
    assert message.split()[0].removesuffix(":") == f"optimizer.{key}"
    assert fix in message
