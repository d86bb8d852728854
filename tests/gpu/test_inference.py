"""Trained models answer on a device as they do on the CPU."""

import json

import numpy as np
import pytest

pytest.importorskip("hydra")

import pandas as pd

import toolkit
from tests.gpu.runs import BASE, DECODER, IMAGES
from tests.inference.shops import shop
from tests.runner.small import trained
from toolkit.backend import Backend

TABLE = "data=table data.path=shop.csv model.hidden=[4] trainer.limit_batches=null"
MODELS = [
    f"{TABLE} data.target=kind model=tabular trainer.costs={{b:3}}",
    f"{TABLE} data.target=kind model=tabm model.members=2 trainer.calibrate=true",
    f"{TABLE} data.target=price model=tabm model.members=2 loss=quantile",
    f"{TABLE} data.target=price model=tabular loss=gaussian_nll data.text=[town]",
    f"{TABLE} data.target=price loss=poisson optimizer=adamw_ema",
    IMAGES,
    "model=resnet model.channels=[3,4]",
    "model=sequential model.layers=[{reshape:[8,8]},{lstm:4},{gru:3},last_step,linear]",
    "loss=ctc data.examples=64 model=cnn_1d",
]


@pytest.mark.parametrize("line", MODELS)
def test_predictions_and_scores_are_those_of_the_cpu(gpu, here, says, line):
    shop().to_csv("shop.csv", index=False)
    run = str(trained(f"{line} backend.fused=false", BASE).path)
    ours, theirs = (
        toolkit.load(run, backend=x).predictions(inputs=False) for x in ("cupy", "numpy")
    )
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-9)
    scores = "eval", run, "--json"
    ours, theirs = (
        json.loads(says(0, *scores, x))["metrics"] for x in ("backend.name=cupy", "backend=numpy")
    )
    assert ours == pytest.approx(theirs, 1e-9)


def test_a_cache_of_keys_gives_the_logits_of_the_whole_text(gpu, here):
    backend = Backend(name="cupy", dtype="float64")
    model = toolkit.load(trained(f"backend=cupy {DECODER}", BASE).path, backend="cupy").module
    tokens = gpu.asarray(np.arange(70)[None] ** 2 % 11)
    with backend.active():
        cache = model.new_cache()
        parts = [model(tokens[:, a:b], cache) for a, b in ((0, 37), (37, 38), (38, 70))]
        found, expected = gpu.concatenate(parts, axis=1).get(), model(tokens).get()
    np.testing.assert_allclose(found, expected, 0, 1e-12)
