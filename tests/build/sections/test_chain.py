"""Chains from config: stages, masks, groups, and mistakes in them."""

import numpy as np
import pytest
import yaml

from tests.build.sections.chains import (
    HEAD,
    IN_HEAD,
    NAMES,
    OWN,
    SGD,
    advance,
    assert_close,
    assert_trains_as,
    built,
    copied,
    first_step,
    own,
)
from tests.optim.cases import bits, interpreted, snapshot
from tests.runner.small import (
    assert_the_stored_config_gives_the_same_run,
    refused,
    resolved,
    trained,
)
from toolkit import optim


def norm(arrays):
    return np.sqrt(sum(np.sum(each**2) for each in arrays))


@pytest.mark.slow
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


@pytest.mark.slow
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


def test_an_experiment_file_says_the_same_as_overrides(write, resolve):
    settings = {
        "freeze": ["hidden.0"],
        "schedules": {"adam.b2": {"name": "cosine", "final": 0.9}},
        "groups": {"head": {"match": "output", "lr_scale": 2}},
    }
    write("experiments/mine.yaml", yaml.safe_dump({"optimizer": settings}))
    line = f"optimizer.freeze=[hidden.0] {HEAD} optimizer.groups.head.lr=6e-3 "
    line += "optimizer.schedules.adam.b2=cosine optimizer.schedules.adam.b2.final=0.9"
    from_file = resolve("experiment=mine", "backend.fused=false")
    assert from_file.config["optimizer"] == resolved(line).config["optimizer"]


def test_only_the_stages_in_use_are_recorded():
    expected = {"chain": ["momentum", "lr"], "momentum": 0.9, "nesterov": False, "lr": 0.03}
    assert resolved("optimizer=sgd").config["optimizer"] == expected


MISTAKES = {
    "chain=[adam]": ("chain", "lr exactly once"),
    "chain=[lr,lr]": ("chain", "lr exactly once"),
    "chain=[adamw,lr]": ("chain", "Did you mean 'adam'?"),
    "chain=[wiggle,lr]": ("chain", "optimizer.custom.NAME._target_"),
    "chain=[lr,cautious]": ("chain", "Put it before lr"),
    "chain=[adam,sam,lr]": ("chain", "discard what adam has done. Put it first"),
    "chain=[lr,wolfe,line_search]": ("chain", "line_search is a search too"),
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
