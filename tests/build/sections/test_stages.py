"""The stages that a chain can name: the built-in ones, and a user's own."""

import inspect

import numpy as np
import pytest
from omegaconf import OmegaConf

from tests.build.sections.chains import (
    HEAD,
    MATRICES,
    NAMES,
    OWN,
    SGD,
    advance,
    assert_close,
    assert_trains_as,
    built,
    first_step,
    gradient,
    own,
)
from tests.optim.cases import OPTIMIZERS, snapshot
from tests.runner.small import (
    CONF,
    grid,
    resolved,
    resolver,
)
from toolkit import optim, schedules
from toolkit.build.sections.stage_specs import STAGES
from toolkit.build.sections.stages import SUPPLIED
from toolkit.config.components import check_settings


def test_an_own_stage_is_compiled_and_checkpointed(write):
    write("rules.py", OWN)
    line = f"{own('signum')} optimizer.custom.mine.beta=0.5"
    fused, plain = built(f"{line} backend.fused=true"), built(line)
    assert fused.program
    assert_close(snapshot(advance(fused, range(2))), snapshot(advance(plain, range(2))))
    saved = resolved(line).build().learner
    advance(saved.rule.optimizer, range(2))
    first, second = (gradient(plain, step)["output.bias"] for step in range(2))
    mean = saved.state_dict()["optimizer/chain/0_signum/mean/output.bias"]
    np.testing.assert_allclose(mean, first / 4 + second / 2)


def test_an_own_stage_is_swept_where_it_is_in_the_chain(write):
    write("rules.py", OWN)
    lines = [
        "optimizer.chain=[mine,lr],[lr]",
        own("signum").split()[1],
        "optimizer.custom.mine.beta=0.1,0.2",
    ]
    configs = [
        trial.config["optimizer"] for trial in grid([*lines, "backend.fused=false"], resolver())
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


@pytest.mark.parametrize("name", STAGES)
def test_the_stages_file_repeats_the_defaults_of_the_signatures(name):
    stated, kind = OmegaConf.to_container(OmegaConf.load(CONF / "stages.yaml")), STAGES[name]
    if kind.number is None:
        defaults = check_settings(kind.make, {}, (*SUPPLIED, "optimizer"))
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
    "sam": ("[sam,lr]", lambda lr: [optim.sam(lr)]),
    "schedule_free": ("[lr,schedule_free]", lambda lr: [optim.schedule_free(lr, 0.1)]),
    "masked": (
        "[adam,lr] optimizer.masks.adam=kind:matrix",
        lambda lr: [optim.masked(optim.scale_by_adam(), MATRICES), lr],
    ),
    "freeze": ("[lr] optimizer.freeze=kind:matrix", lambda lr: [optim.freeze(MATRICES), lr]),
}


def test_every_public_transform_can_be_named_in_a_chain():
    helpers = {"Transform", "stage", "chain", "multi_transform", "apply_updates", "global_norm"}
    helpers |= {"save_state", "restore_state", "step_count", "when", "global_sum", "loss_value"}
    helpers |= {"current_gradient", "gradient_at", "random_normal", "random_uniform"}
    makers = [kind.make for kind in STAGES.values()]
    others = {name for name in optim.__all__ if getattr(optim, name) not in makers}
    assert others - helpers - {*OPTIMIZERS, "line_search"} == set(INDIRECT)


@pytest.mark.slow
@pytest.mark.parametrize("name", INDIRECT)
def test_a_transform_under_another_name_does_the_same(name):
    line, parts = INDIRECT[name]
    tx = optim.chain(*parts(optim.scale_by_learning_rate(0.1)))
    assert_trains_as(f"optimizer.chain={line} optimizer.lr=0.1 scheduler=constant", tx)


@pytest.mark.slow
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
