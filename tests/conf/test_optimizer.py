"""Every optimizer preset, beside the Python optimizer of its name."""

from unittest import mock

import numpy as np
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from tests.build.sections.chains import (
    MATRICES,
    NAMES,
    advance,
    assert_close,
    assert_trains_as,
    built,
    copied,
)
from tests.optim.cases import OPTIMIZERS, bits, interpreted, snapshot
from tests.runner.small import (
    presets,
    resolved,
    resolver,
    trained,
)
from toolkit import optim, schedules
from toolkit.backend.cpu import update
from toolkit.settings import dotted

COMPOSED = {
    "adamw_ema": lambda rate: optim.with_ema(python_optimizer("adamw", rate), 0.99),
    "muon_ema": lambda rate: optim.with_ema(python_optimizer("muon", rate), 0.99),
    "sam": lambda rate: optim.sam(python_optimizer("sgd", rate)),
}
# Where a Gram matrix is singular, rounding decides its eigenvectors.
FULL_RANK = {
    "soap": " optimizer.soap.max_precondition_dim=6",
    "shampoo": " optimizer.shampoo.matrix_eps=0.01",
}
DECAYING = ("adamw", "nadamw", "cautious_adamw", "lamb", "lion", "soap", "shampoo")


def python_optimizer(name, rate):
    if name in COMPOSED:
        return COMPOSED[name](rate)
    options = {"mask": MATRICES} if name in DECAYING else {}
    options |= {"sgd": {"momentum": 0.9}, "muon": {"output_axis": 0}}.get(name, {})
    tx = getattr(optim, name)(rate, **options)
    if name == "muon":
        labels = {"hidden": "muon", "output": "adamw"}
        tx = optim.multi_transform({"muon": tx, "adamw": optim.adam(rate, nesterov=True)}, labels)
    return tx


def test_every_python_optimizer_has_a_preset():
    assert presets("optimizer") == sorted([*OPTIMIZERS, *COMPOSED, "line_search"])


@pytest.mark.slow
@pytest.mark.parametrize("name", presets("optimizer"))
def test_a_preset_learns_the_digits_with_no_other_setting(name, here):
    length = "trainer.batch_size=2000 trainer.steps=20" if name == "lbfgs" else "trainer.epochs=3"
    result = trained(f"optimizer={name}", f"{length} backend.fused=false")
    assert result.status == "finished"
    assert result.metrics["val/accuracy"] > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("name", [*OPTIMIZERS, *COMPOSED])
def test_a_preset_is_the_python_optimizer_of_its_name(name):
    peak = resolved(f"optimizer={name}").config["optimizer"]["lr"]
    is_constant = name in ("schedule_free_adamw", "polyak_sgd", "lbfgs")
    rate = peak if is_constant else schedules.cosine_decay(peak, 10)
    assert_trains_as(f"optimizer={name}", python_optimizer(name, rate))


@pytest.mark.slow
@pytest.mark.parametrize("name", presets("optimizer"))
def test_a_preset_fuses_and_resumes_and_reuses_its_kernels(name):
    own = "lbfgs.scale_init_precond=true" if name == "lbfgs" else "weight_decay=0.1"
    line = f"optimizer={name} optimizer.{own}" + " optimizer.clip_norm=1" * (name != "lbfgs")
    line += FULL_RANK.get(name, "")
    plain = snapshot(advance(built(line), range(6)))
    line += " backend.fused=true"
    with interpreted(), mock.patch.object(update, "generated", wraps=update.generated) as load:
        fused = advance(built(line), range(3))
        sources = {call.args for call in load.call_args_list}
        resumed = built(line)
        resumed.params.assign(fused.params.views)
        resumed.state = optim.restore_state(resumed.state, optim.save_state(fused.state))
        assert_close(snapshot(advance(fused, range(3, 6))), plain)
        assert bits(snapshot(advance(resumed, range(3, 6)))) == bits(snapshot(fused))
        advance(built(f"{line.replace('decay=0.1', 'decay=0.2')} optimizer.lr=0.123"), [0])
    assert sources
    assert {call.args for call in load.call_args_list} == sources


@pytest.mark.slow
@pytest.mark.parametrize("name", presets("optimizer"))
def test_search_ranges_are_sweeps_of_used_keys_around_the_defaults(name):
    search = resolver().composer.presets("optimizer", name)["search"]
    config = dotted(resolved(f"optimizer={name}").config["optimizer"])
    assert "lr" in search or (search and name in ("polyak_sgd", "lbfgs"))
    for key, text in search.items():
        sweep = OverridesParser.create().parse_override(f"{key}={text}").value()
        assert sweep.start < config[key] < sweep.end
        highest = resolved(f"optimizer={name} optimizer.{key}={sweep.end}").config["optimizer"]
        assert dotted(highest)[key] == sweep.end


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({*presets("optimizer")} - {"lbfgs", "polyak_sgd"}))
def test_a_preset_decays_only_tensors_of_rank_two_and_up(name):
    def after(decay):
        return copied(advance(built(f"optimizer={name} optimizer.weight_decay={decay}"), [0]))

    without, decayed = after(0), after(5)
    assert {each: not np.array_equal(without[each], decayed[each]) for each in NAMES} == MATRICES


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
    found = resolved(line, "backend.dtype=float64")
    groups = {group.name: group.parameters for group in found.chain.groups}
    assert groups == {
        "default": ["kernel", "wide"],
        "adamw": ["table", "output.weight", "output.bias"],
    }
    optimizer = found.build().learner.rule.optimizer
    matrix = np.random.default_rng(0).normal(size=(8, 2))
    optimizer.grads.views["kernel"][...] = matrix.reshape(8, 1, 2, 1)
    optimizer.grads.views["wide"][...] = matrix.T
    optimizer.step()
    # The same matrix both ways up: √(8/2) for 2 → 8, and 1 for 8 → 2.
    kernel, wide = optimizer.params.views["kernel"], optimizer.params.views["wide"]
    np.testing.assert_allclose(kernel.reshape(8, 2), 2 * wide.T, 1e-10)
    assert np.linalg.svd(wide, compute_uv=False) == pytest.approx([1, 1], abs=0.35)
