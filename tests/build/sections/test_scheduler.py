from math import cos, pi, sqrt

import pytest

from tests.runner.small import (
    assert_the_stored_config_gives_the_same_run,
    grid,
    presets,
    refused,
    resolved,
    resolver,
    trained,
)
from toolkit.config.components import check_settings, locate


def applied(line, metric="lr", steps=40):
    """What the optimizer reports at each update, at a rate of 1 and with 20 updates an epoch."""
    found = resolved(f"optimizer=sgd optimizer.lr=1 trainer.steps={steps} {line}")
    optimizer, seen = found.build().learner.rule.optimizer, []
    for _ in range(steps):
        optimizer.step()
        seen.append(optimizer.transform.metrics(optimizer.state)[metric])
    return seen


def fall(progress):
    return (1 + cos(pi * progress)) / 2


# Each preset's multiplier over 40 updates, of which 5% is 2.
BY_HAND = {
    "constant": lambda t: 1,
    "cosine": lambda t: fall(t / 40),
    "cosine_restarts": lambda t: fall(t % 14 / 14),
    "cyclic": lambda t: 1 - 0.9 * abs(t % 10 - 5) / 5,
    "exponential": lambda t: 0.01 ** (t / 40),
    "inverse_sqrt": lambda t: t / 2 if t < 2 else sqrt(2 / t),
    "join": lambda t: 1 if t < 20 else fall((t - 20) / 20),
    "multi_step": lambda t: 0.1 ** ((t >= 20) + (t >= 30)),
    "one_cycle": lambda t: (
        1 - 0.96 * fall(t / 12) if t < 12 else 4e-6 + (1 - 4e-6) * fall((t - 12) / 28)
    ),
    "piecewise": lambda t: 1 if t < 20 else 0.3 if t < 30 else 0.1,
    "plateau": lambda t: 1,
    "polynomial": lambda t: 1 - t / 40,
    "step": lambda t: 0.1 ** (t // 14),
    "warmup_cosine": lambda t: t / 2 if t < 2 else fall((t - 2) / 38),
    "warmup_half_cosine": lambda t: 1 - fall(min(t / 2, 1)),
    "warmup_linear": lambda t: min(t / 2, 1),
    "warmup_stable_decay": lambda t: min(t / 2, 1, (40 - t) / 8),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", presets("scheduler"))
def test_a_preset_multiplies_the_rate_by_its_shape(name):
    expected = [0.5 * BY_HAND[name](t) for t in range(40)]
    assert applied(f"scheduler={name} optimizer.lr=0.5") == pytest.approx(expected, abs=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", presets("scheduler"))
def test_a_preset_learns_the_digits_with_no_other_setting(name, here):
    result = trained(f"scheduler={name}", "trainer.epochs=2 backend.fused=false")
    assert result.status == "finished"
    assert result.metrics["val/accuracy"] > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("name", presets("scheduler"))
def test_a_preset_fits_the_shortest_runs(name):
    for steps in (1, 2):
        assert all(0 <= rate <= 1 for rate in applied(f"scheduler={name}", steps=steps))


@pytest.mark.parametrize("name", sorted(set(presets("scheduler")) - {"join"}))
def test_a_preset_repeats_the_defaults_of_its_shape(name):
    stated = dict(resolver().composer.presets("scheduler", name))
    target = locate(stated.pop("_target_"))
    stated.pop("per_epoch", None)
    assert stated == check_settings(target, {}, ["steps", "direction"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "shape"),
    [
        ("scheduler.final=0.2", lambda t: 0.2 + 0.8 * fall(t / 40)),
        ("scheduler=polynomial scheduler.per_epoch=true", lambda t: 1 - t // 20 / 2),
        ("scheduler=warmup_linear scheduler.warmup_steps=8", lambda t: min(t / 8, 1)),
        ("scheduler=warmup_linear scheduler.warmup=0", lambda t: 1),
        ("scheduler=exponential scheduler.stairs=4", lambda t: 0.01 ** (t // 10 / 4)),
        (
            "scheduler=join scheduler.parts=[warmup_linear,constant,polynomial] "
            "scheduler.parts.0.warmup=1 scheduler.parts.2.final=0.5 "
            "scheduler.boundaries=[0.25,0.5]",
            lambda t: min(t / 9, 1, 1 - (t - 20) / 40),
        ),
        # The schedule runs its course over the 10 updates that are made.
        (
            "scheduler=polynomial optimizer.chain=[multi_steps,lr] optimizer.multi_steps=4",
            lambda t: 0 if t < 3 else 1 - (t - 3) // 4 / 10,
        ),
        (
            "scheduler=polynomial scheduler.per_epoch=true optimizer.chain=[multi_steps,lr]",
            lambda t: 0 if t < 1 else 1 if t < 21 else 0.5,
        ),
        ("optimizer=schedule_free_adamw", lambda t: 1),
    ],
)
def test_settings_change_the_shape(line, shape):
    assert applied(line) == pytest.approx([shape(t) for t in range(40)], abs=1e-12)


@pytest.mark.parametrize(
    ("line", "metric", "peak"),
    [
        ("optimizer.schedules.momentum=polynomial", "momentum", 0.9),
        (
            "optimizer.weight_decay=0.1 optimizer.schedules.weight_decay=polynomial",
            "weight_decay",
            0.1,
        ),
        ("optimizer.clip_norm=2 optimizer.schedules.clip_norm=polynomial", "clip_norm", 2),
        ("optimizer=adam optimizer.schedules.adam.b2=polynomial", "adam.b2", 0.999),
        ("optimizer.groups.head={match:output,lr:3,schedules:{lr:polynomial}}", "lr/head", 3),
    ],
)
def test_any_number_takes_a_schedule_and_is_logged(line, metric, peak):
    assert applied(line, metric) == pytest.approx([peak * (1 - t / 40) for t in range(40)])


def test_a_scheduled_decay_is_the_one_that_is_applied():
    line = "optimizer=sgd optimizer.lr=1 optimizer.momentum=0 scheduler=constant trainer.steps=4"
    line += " optimizer.weight_decay=0.4 optimizer.schedules.weight_decay=polynomial"
    optimizer = resolved(line).build().learner.rule.optimizer
    before = optimizer.params.views["output.weight"].copy()
    for _ in range(4):
        optimizer.step()
    assert optimizer.params.views["output.weight"] == pytest.approx(before * 0.6 * 0.7 * 0.8 * 0.9)


def test_a_sweep_drops_the_schedule_where_the_stage_is_off():
    lines = ["optimizer.weight_decay=0,0.1", "optimizer.schedules.weight_decay=cosine"]
    trials = grid([*lines, "backend.fused=false"], resolver())
    assert ["schedules" in trial.config["optimizer"] for trial in trials] == [False, True]


STALLED = (
    "optimizer.chain=[set_to_zero,lr] optimizer.lr=1 trainer.steps=8 trainer.eval_every=1 "
    "optimizer.groups.head={match:output,lr:2}"
)


def test_plateau_cuts_the_rate_of_every_group_when_validation_stalls(here, journal):
    result = trained(f"{STALLED} scheduler=plateau scheduler.patience=1 scheduler.factor=0.5")
    rates = [1, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.125]
    assert list(journal(result, "lr").values()) == rates
    assert list(journal(result, "lr/head").values()) == [2 * rate for rate in rates]


def test_plateau_in_a_join_listens_from_its_own_start(here, journal):
    parts = "scheduler.parts=[constant,{name:plateau,patience:0,factor:0.5}]"
    result = trained(f"{STALLED} scheduler=join {parts}")
    assert list(journal(result, "lr").values()) == [1, 1, 1, 1, 1, 1, 0.5, 0.25]


@pytest.mark.parametrize("monitor", ["val/loss", "val/accuracy"])
def test_plateau_knows_which_way_the_metric_improves(monitor, here, journal):
    line = f"scheduler=plateau scheduler.patience=0 trainer.monitor={monitor}"
    result = trained(line, "trainer.steps=8 trainer.eval_every=2 backend.fused=false")
    assert set(journal(result, "lr").values()) == {3e-3}


def test_an_own_scheduler_gets_the_lengths_that_it_names(write):
    source = "def saw(steps, steps_per_epoch, top: float = 1):\n"
    write("saws.py", source + "    return lambda t: top * (t % steps_per_epoch) / steps\n")
    expected = [2 * (t % 20) / 40 for t in range(40)]
    assert applied("scheduler._target_=saws.saw scheduler.top=2") == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "scheduler=join scheduler.parts=[warmup_linear,{name:join,parts:[step,plateau]}]",
        "scheduler=cosine_restarts scheduler.per_epoch=true trainer.batch_size=512",
        "optimizer=sgd optimizer.schedules.momentum={name:join,boundaries:[0.3]}",
    ],
)
def test_the_stored_config_gives_the_same_run(line, here):
    assert_the_stored_config_gives_the_same_run(line)


MISTAKES = {
    "scheduler=warmup_cosine scheduler.warmup_steps=10": ("scheduler.warmup_steps", "Shorten it"),
    "scheduler=warmup_stable_decay scheduler.warmup=0.9": ("scheduler.decay", "Shorten one"),
    "scheduler=multi_step scheduler.milestones=[0.6,0.3]": ("scheduler.milestones", "rising"),
    "scheduler=piecewise scheduler.values=[1]": ("scheduler.values", "need 3 values"),
    "scheduler=join scheduler.boundaries=[]": ("scheduler.boundaries", "2 parts need 1"),
    "scheduler=join scheduler.parts=[]": ("scheduler.parts", "at least one"),
    "scheduler=join scheduler.parts=[step,cosin]": ("scheduler.parts.1", "Did you mean 'cosine'?"),
    "scheduler._target_=bad.number": ("scheduler._target_", "must return a function"),
    "scheduler._target_=bad.dips": ("scheduler", "gives -1 at update 3"),
    "optimizer.schedules=cosine": ("optimizer.schedules", "schedules.STAGE=SCHEDULER"),
    "optimizer.schedules.lr=cosine": ("optimizer.schedules.lr", "scheduler=NAME"),
    "optimizer.schedules.adam=cosine": ("optimizer.schedules.adam", "schedules.adam.b1=cosine"),
    "optimizer.schedules.adam.nesterov=step": ("optimizer.schedules.adam.nesterov", "b1, b2"),
    "optimizer.schedules.clip_norm=cosine": ("optimizer.schedules.clip_norm", "Give it a value"),
    "optimizer.schedules.weight_decay=0.5": (
        "optimizer.schedules.weight_decay",
        "name of a scheduler",
    ),
    "optimizer.schedules.weight_decay.final=1": ("optimizer.schedules.weight_decay", "`name`"),
    "optimizer.schedules.adam.b1={name:cosine,final:2}": ("optimizer.schedules.adam.b1", "below 1"),
    "optimizer=schedule_free_adamw trainer.steps=40 "
    "optimizer.schedules.schedule_free.b1=warmup_linear": (
        "optimizer.schedules.schedule_free.b1",
        "at update 0",
    ),
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_is_reported_with_its_key_and_the_fix(line, write):
    write("bad.py", "def number(): return 1\ndef dips(): return lambda t: -1 if t == 3 else 1\n")
    (key, fix), message = MISTAKES[line], refused(line)
    assert message.split()[0].removesuffix(":") == key
    assert fix in message
