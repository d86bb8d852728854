"""Exported optimizers, run in optax and PyTorch beside the toolkit's own, in float64."""

import runpy

import jax
import numpy as np
import optax
import pytest
import torch

from tests.build.sections.chains import gradient
from tests.optim.cases import LOSS, batch_of
from tests.peers.trajectories import QUICK_COMPILE, STEPS, assert_same, stacked
from tests.runner.small import SMALL, presets, resolved
from toolkit import UserError
from toolkit.cli.main import main
from toolkit.codegen import optimizer_code
from toolkit.storage import RunFolder
from toolkit.storage.stored_run import StoredRun

pytestmark = pytest.mark.filterwarnings("ignore:lbfgs takes")

REFUSED = {
    "optax": {
        **{"adagrad": "rss", "cautious_adamw": "cautious", "lbfgs": "wolfe"},
        **{name: name for name in ("line_search", "shampoo", "soap")},
    },
    "torch": {
        **{"adabelief": "belief", "adafactor": "factored_rms", "cautious_adamw": "cautious"},
        **{"lamb": "trust_ratio", "lars": "trust_ratio", "muon_ema": "muon", "nadamw": "adam"},
        **{"polyak_sgd": "polyak", "schedule_free_adamw": "rms"},
        **{
            name: name for name in ("adan", "ademamix", "adopt", "amsgrad", "lbfgs", "lion", "muon")
        },
        **{name: name for name in ("line_search", "prodigy", "radam", "sam", "shampoo", "signum")},
        **{name: name for name in ("soap", "yogi")},
    },
}
HEAD = "optimizer.groups.head.match=output optimizer.groups.head.lr_scale=3"
BOTH = [
    f"{HEAD} optimizer.groups.head.adam.b1=0.5 optimizer.groups.head.schedules.lr=polynomial",
    f"optimizer=sgd optimizer.nesterov=true optimizer.freeze=hidden.0 optimizer.clip_norm=2 {HEAD}",
    "optimizer.chain=[gradient_stats,clip,clip_norm,adam,weight_decay,lr] optimizer.clip=1 "
    "optimizer.clip_norm=9 optimizer.masks.weight_decay=[hidden.1,output.bias]",
    "optimizer=rmsprop optimizer.rms.centered=true optimizer.momentum=0.5",
    "optimizer=adagrad optimizer.rss.initial_accumulator_value=0.1 optimizer.weight_decay=0.1",
    "optimizer.groups={'a-b':{match:hidden.0,lr:0.1},'a_b':{match:hidden.1,lr:0.2}}",
]
ONLY_OPTAX = [
    "optimizer.chain=[apply_if_finite,multi_steps,adam,lr] optimizer.multi_steps=3",
    "optimizer.chain=[adam,lr,lookahead] optimizer.masks.adam=kind:matrix",
    "optimizer=ademamix optimizer.schedules.ademamix={alpha:warmup_linear,b3:cosine}",
    "optimizer.schedules.weight_decay=cosine optimizer.chain=[scale,adam,weight_decay,lr]",
    "optimizer=muon optimizer.muon.consistent_rms=0.2 optimizer.chain=[sam,muon,lr]",
    "optimizer=adafactor optimizer.factored_rms.min_dim_size_to_factor=5",
    "optimizer=polyak_sgd optimizer.polyak={nonnegative:true,f_min:0.2} optimizer.freeze=output",
    "optimizer=prodigy optimizer.prodigy={estim_lr0:0.01,safeguard_warmup:true}",
    "optimizer.chain=[lbfgs,lr]",
]
SCHEDULES = [
    *(f"scheduler={name}" for name in presets("scheduler") if name != "plateau"),
    "scheduler=exponential scheduler.stairs=7",
    "scheduler=polynomial scheduler.power=0.5 scheduler.final=0.2",
    "scheduler=cosine_restarts scheduler.growth=2 scheduler.final=0.1",
    "scheduler=cyclic scheduler.mode=triangular2",
    "scheduler=warmup_cosine scheduler.warmup=0",
    "scheduler=join scheduler.parts=[warmup_linear,inverse_sqrt,exponential] "
    "scheduler.boundaries=[0.2,0.6]",
    "scheduler.per_epoch=true trainer.batch_size=200",
    "trainer.earlier_steps=[30] scheduler=exponential",
]


def exported(line, library):
    """The module that the command writes for a run, and the toolkit's optimizer at its start."""
    found = resolved(line, f"{SMALL} trainer.steps={STEPS}")
    run = str(found.run().path)
    assert main(["export", run, "--optimizer", library, "-o", "tuned.py", "--trust-code"]) == 0
    return runpy.run_path("tuned.py"), found.build().learner.rule.optimizer


def ours(optimizer):
    """The start, the gradients, and the weights and their average after each update."""
    views, history = optimizer.params.views, []
    start = {name: view.copy() for name, view in views.items()}
    grads = [gradient(optimizer, step) for step in range(STEPS)]
    for each in grads:
        optimizer.grads.assign(each)
        optimizer.step(batch_of(optimizer))
        averaged = optimizer.transform.eval_params(optimizer.state, views)
        history.append(jax.tree.map(np.array, {"param": views, "eval": averaged}))
    return start, stacked(grads), stacked(history)


def in_optax(module, start, grads, line):
    tx, average = module["make_optimizer"](), module.get("make_average", optax.identity)()
    extra = (
        {"grad_fn": lambda params, _: jax.tree.map(jax.numpy.sin, params)} if "sam" in line else {}
    )
    extra |= {"value": LOSS} if "polyak" in line else {}

    def step(carry, grad):
        params, state, averaging = carry
        updates, state = tx.update(grad, state, params, **extra)
        params = optax.apply_updates(params, updates)
        trained = getattr(params, "fast", params)
        averaged, averaging = average.update(trained, averaging)
        if "schedule_free" in line:
            averaged = optax.contrib.schedule_free_eval_params(state, params)
        return (params, state, averaging), {"param": trained, "eval": averaged}

    def run(start, grads):
        params = optax.LookaheadParams.init_synced(start) if "lookahead" in line else start
        return jax.lax.scan(step, (params, tx.init(params), average.init(start)), grads)[1]

    return jax.jit(run, compiler_options=QUICK_COMPILE)(start, grads)


def in_torch(module, start, grads, line):
    model, history = torch.nn.Module(), []
    layers = [
        torch.nn.Linear(*start[f"{x}.weight"].shape[::-1])
        for x in ("hidden.0", "hidden.1", "output")
    ]
    model.hidden, model.output = torch.nn.ModuleList(layers[:2]), layers[2]
    model.double().load_state_dict({name: torch.tensor(x) for name, x in start.items()})
    optimizer, scheduler = module["make_optimizer"](model)
    average = module["make_average"](model) if "make_average" in module else None
    for step in range(STEPS):
        for name, weight in model.named_parameters():
            weight.grad = torch.tensor(grads[name][step]) if weight.requires_grad else None
        optimizer.step()
        scheduler.step()
        if average:
            average.update_parameters(model)
        both = {"param": model, "eval": average.module if average else model}
        history.append(
            {k: {n: x.numpy().copy() for n, x in m.state_dict().items()} for k, m in both.items()}
        )
    return stacked(history)


def assert_follows(line, library):
    module, optimizer = exported(line, library)
    start, grads, expected = ours(optimizer)
    assert_same(
        expected, {"optax": in_optax, "torch": in_torch}[library](module, start, grads, line)
    )


@pytest.mark.parametrize("library", REFUSED)
@pytest.mark.parametrize("name", presets("optimizer"))
def test_a_preset_follows_our_trajectory_or_is_refused_by_its_stage(name, library, here):
    more = "optimizer.clip_norm=20 optimizer.weight_decay=0.1" * (name != "lbfgs")
    if name not in REFUSED[library]:
        assert_follows(f"optimizer={name} {more}", library)
        return
    run = StoredRun(RunFolder(resolved(f"optimizer={name} trainer.steps=1").run().path))
    with pytest.raises(UserError, match=f"the stage {REFUSED[library][name]} cannot be exported"):
        optimizer_code(run, library)


@pytest.mark.parametrize(
    ("line", "library"),
    [
        *(
            (line, x)
            for line in BOTH + SCHEDULES
            for x in REFUSED
            if (x, line[:17]) != ("optax", "optimizer=adagrad")
        ),
        *((line, "optax") for line in ONLY_OPTAX),
    ],
)
def test_masks_groups_and_schedules_follow_our_trajectory(line, library, here):
    assert_follows(line, library)


def test_the_optax_code_takes_nested_parameters_too(here):
    module, optimizer = exported("optimizer=muon optimizer.weight_decay=0.1", "optax")
    start, grads, expected = ours(optimizer)

    def nested(flat):
        layers = [
            {k: flat[f"{x}.{k}"] for k in ("weight", "bias")}
            for x in ("hidden.0", "hidden.1", "output")
        ]
        return {"hidden": layers[:2], "output": layers[2]}

    assert_same(expected, in_optax(module, nested(start), nested(grads), ""))


def test_exported_muon_takes_transposed_weights_with_the_other_output_axis(here):
    optimizer = exported("optimizer=muon", "optax")[1]
    file = here / "tuned.py"
    file.write_text(file.read_text().replace("OUTPUT_AXIS = 0", "OUTPUT_AXIS = -1"))
    start, grads, expected = ours(optimizer)

    def turned(steps):
        return jax.tree.map(lambda x: x.swapaxes(1, -1), steps)

    start = jax.tree.map(np.transpose, start)
    assert_same(turned(expected), in_optax(runpy.run_path(file), start, turned(grads), ""))


OWN_RULES = """
import math

import numpy as np
from numpy import sqrt

from toolkit import optim
from toolkit.optim.rules import Slots

FLOOR, label = 1e-3, 0.5


def by_name(x, floor=FLOOR):
    return sqrt(np.mean(x * x)) + floor


@optim.stage
def delayed(update, param, state: Slots, learning_rate, beta: float = 0.9, gain: float = 1.0):
    # A slot that is filled from another, one that starts at the weights, and a single number.
    state.before, start = state.mean, state.initial("start", param)
    state.mean = beta * state.mean + (1 - beta) * update
    state.size = label * state.initial("size", 2.0) + by_name(update)
    state.start = start + learning_rate * (param - start)
    return gain * (state.before + state.mean + param - start) / state.size / np.sqrt(state.count)


@optim.stage
def by_rows(update, param, state, output_axis):
    state.rows = state.rows + np.square(update).reshape(update.shape[output_axis], -1).sum(1)
    return (update.T / (math.pi + state.rows)).T
"""


@pytest.mark.parametrize(
    "line",
    [
        "optimizer.chain=[clip_norm,a,weight_decay,lr] optimizer.custom.a._target_=own.delayed "
        f"optimizer.custom.a.beta=0.7 optimizer.schedules.a.gain=cosine {HEAD}",
        "optimizer.chain=[a,momentum,lr] optimizer.custom.a._target_=own.by_rows "
        "optimizer.masks.a=kind:matrix optimizer.freeze=output",
    ],
)
def test_a_users_own_rule_follows_our_trajectory_in_optax(line, write):
    write("own.py", OWN_RULES)
    assert_follows(line, "optax")
