"""What the tests of this folder do on a device, beside the plain code on the host."""

import numpy as np

from tests.optim.cases import OPTIMIZERS, RATE, SHAPES, batch_of, draw, preset, snapshot
from toolkit import optim, schedules
from toolkit.backend import Backend, FlatBuffer, to_host
from toolkit.backend.arrays import waiting
from toolkit.optim.in_place import Optimizer

TOLERANCES = {"float32": 5e-5, "float64": 1e-10}
# Several blocks for one tensor, and a ragged last one.
RAGGED = SHAPES | {"layer.weight": (101, 83)}


def assert_row_agrees(row, dtype, **backend):
    inputs = row.inputs(1, dtype)
    probe = row.probe(inputs)
    expected = [row.call(*inputs), *row.gradients(inputs, probe)]
    backend = Backend(name="cupy", dtype=dtype, **backend)
    with backend.active():
        inputs = [backend.xp.asarray(x) for x in inputs]
        found = [row.call(*inputs), *row.gradients(inputs, backend.xp.asarray(probe))]
    for ours, reference in zip(found, expected, strict=True):
        assert isinstance(ours, backend.xp.ndarray)
        np.testing.assert_allclose(to_host(ours), reference, *[TOLERANCES[dtype]] * 2, strict=True)


@optim.stage
def own_stage(update, param, state, rate=0.3):
    """With a number that follows from a sum, a call on whole arrays, and every kind of formula."""
    state.size = 0.5 * state.size + np.mean(abs(update))
    peak, turn = np.max(update), np.where(state.count % 2 == 0, 1.0, state.count // 2 + 2.0)
    bent = np.log1p(np.expm1(np.tanh(update)) ** 2) + np.log(np.exp(-abs(param)) + 1) ** 1.5
    chosen = ((update > 0) & ~(param >= 0)) | np.isnan(update)
    return rate * np.where(chosen, bent, np.minimum(update, peak / 2)) / (turn + state.size) % 0.7


def chains():
    clipped = optim.chain(optim.clip_by_global_norm(RATE), optim.adamw(RATE))
    halves = {name: name.startswith("layer") for name in SHAPES}
    return {name: preset(name) for name in OPTIMIZERS} | {
        "clipped": optim.with_gradient_stats(clipped),
        "if_finite": optim.apply_if_finite(clipped),
        "if_finite_adafactor": optim.apply_if_finite(preset("adafactor")),
        "wrapped": optim.with_ema(optim.lookahead(optim.multi_steps(preset("sgd"), 2), 2)),
        "groups": optim.chain(
            optim.multi_transform({True: preset("lamb"), False: preset("lion")}, halves),
            optim.freeze({name: name == "gain" for name in SHAPES}),
        ),
        "sam": optim.sam(optim.cautious_adamw(RATE)),
        "noise": optim.apply_if_finite(optim.chain(optim.add_noise(), optim.sgd(0.1))),
        "own": optim.chain(own_stage(schedules.constant(0.2)), optim.sgd(0.1)),
    }


def bound(transform, backend, shapes=RAGGED):
    params = FlatBuffer(shapes, backend.dtype, backend.xp)
    params.assign(draw(1000, backend.dtype, shapes))
    return Optimizer(transform, params, params.zeros_like(), backend)


def update(optimizer, step, spoilt=False):
    shapes = {name: view.shape for name, view in optimizer.grads.views.items()}
    optimizer.grads.assign(draw(step, shapes=shapes))
    optimizer.grads.flat[-3:] *= np.nan if spoilt else 1


def assert_chain_agrees(name, dtype, **backend):
    found = []
    for each in (Backend(name="cupy", dtype=dtype, **backend), Backend(dtype=dtype, fused=False)):
        with each.active():
            optimizer = bound(chains()[name], each)
            for step in range(6):
                update(optimizer, step, spoilt=name.startswith("if_finite") and step in (1, 2))
                with waiting(False):
                    optimizer.step(batch_of(optimizer))
            assert bool(optimizer.program) == each.fused
            found.append(snapshot(optimizer))
    assert found[0].keys() == found[1].keys()
    # Noise is drawn in float32, whose logarithms and cosines each library rounds in its own way.
    tolerance = max(TOLERANCES[dtype], 1e-7 if name == "noise" else 0)
    for key, expected in found[1].items():
        np.testing.assert_allclose(
            found[0][key], expected, tolerance, tolerance, False, key, strict=True
        )
