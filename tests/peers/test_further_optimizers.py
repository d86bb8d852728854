"""The optimizers that need a problem of their own, against optax and PyTorch in float64."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import pytorch_optimizer
import torch

from tests.peers.trajectories import (
    MASK,
    PEAKS,
    STEPS,
    assert_same,
    optax_runner,
    our_schedule,
    problem,
    run_ours,
    stacked,
)
from tests.runner.small import resolved
from toolkit import optim
from toolkit.train.observer import Observer


def run_torch(make, params, grads, peak):
    tensors = {key: torch.tensor(value) for key, value in params.items()}
    peer, history = make(list(tensors.values())), []
    for step in range(STEPS):
        peer.param_groups[0]["lr"] = our_schedule(peak)(step)
        for key, tensor in tensors.items():
            tensor.grad = torch.tensor(grads[key][step])
        peer.step()
        history.append({key: tensor.numpy().copy() for key, tensor in tensors.items()})
    return {"param": stacked(history)}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"betas": (0.8, 0.95), "beta3": 0.9, "eps": 1e-3, "estim_lr0": 1e-3, "estim_lr_coef": 0.7},
        {"weight_decay": 0.1, "weight_decay_mask": MASK, "safeguard_warmup": True},
    ],
)
def test_prodigy_matches_optax(options):
    params, grads = problem()
    # Without any gradient so far, optax divides 0 by 0.
    grads = {name: np.roll(each, -1, axis=0) for name, each in grads.items()}
    theirs = optax_runner(partial(optax.contrib.prodigy, **options))
    for peak in PEAKS:
        rate = our_schedule(peak)
        assert_same(
            run_ours(optim.prodigy(rate, **options), params, grads), theirs(peak, params, grads)
        )
    ours = optim.chain(optim.scale_by_prodigy(rate), optim.sgd(rate))
    assert_same(
        run_ours(ours, params, grads), optax_runner(optax.contrib.prodigy)(peak, params, grads)
    )


def bowl(params):
    """A convex function that couples all tensors."""
    flat = jnp.concatenate([jnp.ravel(params[name]) for name in sorted(params)])
    return jnp.sum(jnp.linspace(0.1, 3, len(flat)) * jnp.cosh(flat / 2 - 0.2)) + jnp.mean(flat) ** 2


def descend(tx, params, gradient, **extra):
    state, history = tx.init(params), []
    for _ in range(STEPS):
        updates, state = tx.update(gradient(params), state, params, **extra)
        params = {name: np.asarray(x + updates[name]) for name, x in params.items()}
        history.append({"update": updates, "param": params})
    return stacked(history)


@pytest.mark.parametrize("options", [{}, {"memory_size": 3}, {"scale_init_precond": False}])
def test_lbfgs_with_a_fixed_step_matches_optax(options):
    params, jitted = problem()[0], jax.jit(jax.grad(bowl))

    def gradient(params):
        return jax.tree.map(np.array, jitted(params))

    theirs = optax.lbfgs(0.1, linesearch=None, **options)
    theirs = descend(theirs._replace(update=jax.jit(theirs.update)), params, gradient)
    assert_same(descend(optim.lbfgs(0.1, **options), params, gradient), theirs)
    ours = optim.chain(optim.scale_by_lbfgs(**options), optim.sgd(0.1))
    assert_same(descend(ours, params, gradient), theirs)


def test_the_lbfgs_preset_finds_the_minimum_that_optax_finds():
    line = "optimizer=lbfgs data=diabetes model=linear loss=huber trainer.batch_size=999"
    trainer = resolved(line, "backend.dtype=float64 backend.fused=false trainer.steps=150").build()
    start, data = trainer.learner.weights.params.flat.copy(), trainer.data.train
    x, y = np.c_[data.inputs, np.ones(len(data))], data.targets[:, 0]
    trainer.fit(Observer())

    def loss(w):
        return optax.huber_loss(x @ w, y).mean()

    def step(carry, _):
        w, state = carry
        value, grad = jax.value_and_grad(loss)(w)
        update, state = tx.update(grad, state, w, value=value, grad=grad, value_fn=loss)
        return (w + update, state), None

    tx = optax.lbfgs()
    (theirs, _), _ = jax.lax.scan(step, (jnp.array(start), tx.init(jnp.array(start))), length=150)
    ours = trainer.learner.weights.params.flat
    assert float(loss(ours)) == pytest.approx(float(loss(theirs)), rel=1e-12)
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"shampoo_beta": 0.8, "precondition_frequency": 3, "max_precondition_dim": 3}]
)
def test_soap_matches_pytorch_optimizer(options):
    """Every Gram matrix has full rank from the first update on. The peer's QR is in float32."""
    rng = np.random.default_rng(0)
    shapes = {"tall": (4, 4), "cube": (3, 2, 5), "vector": (4,)}
    params = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    grads = {name: rng.normal(0.3, 1, (STEPS, *shape)) for name, shape in shapes.items()}
    peer = partial(pytorch_optimizer.SOAP, weight_decay=0.0, **options)
    theirs, rate = run_torch(peer, params, grads, 0.03), our_schedule(0.03)
    ours = optim.soap(rate, weight_decay=0.0, **options)
    assert_same(run_ours(ours, params, grads), theirs, 1e-6)
    ours = optim.chain(optim.scale_by_soap(**options), optim.sgd(rate))
    assert_same(run_ours(ours, params, grads), theirs, 1e-6)


class CautiousAdamW(torch.optim.Adam):
    """PyTorch's Adam makes the step, which is then masked by hand."""

    def step(self):
        [group] = self.param_groups
        before = [each.clone() for each in group["params"]]
        super().step()
        for weight, old in zip(group["params"], before, strict=True):
            kept = ((old - weight) * weight.grad > 0).double()
            change = (weight - old) * kept / kept.mean().clamp(min=1e-3)
            weight.copy_(old * (1 - 0.01 * group["lr"]) + change)


@pytest.mark.parametrize("peak", PEAKS)
def test_cautious_adamw_matches_pytorch_by_hand(peak):
    (params, grads), rate = problem(), our_schedule(peak)
    theirs = run_torch(CautiousAdamW, params, grads, peak)
    assert_same(run_ours(optim.cautious_adamw(rate), params, grads), theirs)
    tail = optim.add_decayed_weights(0.01), optim.sgd(rate)
    ours = optim.chain(optim.scale_by_adam(), optim.cautious(), *tail)
    assert_same(run_ours(ours, params, grads), theirs)


NORMED = "model=sequential model.layers=[{linear:6},batch_norm,tanh,linear]"


@pytest.mark.parametrize("fused", ["false", "true"])
def test_sam_matches_pytorch_by_hand(fused):
    """The preset is `optim.sam` around SGD. Batch norm's statistics come from the first pass."""
    line = f"optimizer=sam optimizer.sam=0.3 scheduler=constant {NORMED} backend.fused={fused}"
    trainer = resolved(line, "data=diabetes backend.dtype=float64").build()
    weights, nn = trainer.learner.weights, torch.nn
    model = nn.Sequential(nn.Linear(10, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 1)).double()
    for theirs, ours in zip(model.parameters(), weights.params.views.values(), strict=True):
        theirs.data = torch.tensor(ours)
    peer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
    for step in range(STEPS):
        batch = trainer.batches.at(step)
        x, y = map(torch.tensor, batch)
        with trainer.learner.backend.active():
            trainer.learner.update(*batch, step)
        grads = torch.autograd.grad(nn.functional.mse_loss(model(x), y), model.parameters())
        norm = torch.cat([each.ravel() for each in grads]).norm()
        pairs = zip(model.named_parameters(), grads, strict=True)
        uphill = {name: weight + 0.3 * grad / norm for (name, weight), grad in pairs}
        spare = {name: each.clone() for name, each in model.named_buffers()}
        peer.zero_grad()
        nn.functional.mse_loss(torch.func.functional_call(model, uphill | spare, x), y).backward()
        peer.step()
    theirs = [*model.parameters(), model[1].running_mean, model[1].running_var]
    ours = [*weights.params.views.values(), *weights.statistics.views.values()]
    for own, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(own, expected.detach(), 1e-10, 1e-10)
