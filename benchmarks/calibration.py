"""`make bench-calibration`: how often a decision is wrong, with real training.

Each data set is a fresh sample from one of two generators, for numbers and for classes. Two
studies run on it through the real command, first as planned and then resumed with a budget:

- SGD against AdamW. A candidate's true score is that of its recommended settings, trained anew on
  fresh seeds and scored on a huge sample. The planned study's bound is also checked against the
  average over the settings that its splits chose, which is what it claims.
- Two candidates that are equal, since they differ only in the order of the columns. The margin is
  0, so that the budget goes on looking for a winner.
"""

import argparse
import contextlib
import io
import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from toolkit.cli.main import main

ROWS, HUGE, COLUMNS, FRESH_SEEDS = 600, 50_000, 6, 8
TRAINING = (
    "data=arrays model.hidden=[16] trainer.steps=120 trainer.eval_every=60 trainer.log_every=120 "
    "backend.threads=1 tracking.enabled=false sweep.workers=1"
)


def sample(task: str, rows: int, random: np.random.Generator) -> dict[str, np.ndarray]:
    x = random.normal(size=(rows, COLUMNS)).astype(np.float32)
    signal = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + 0.5 * x[:, 3]
    y = (signal + 0.5 * random.normal(size=rows)).astype(np.float32)
    return {"x": x, "y": y if task == "regression" else (y > 0).astype(int)}


def toolkit(line: str, folder: str) -> dict:
    """Run a command, and return the summary that it leaves in the folder."""
    with contextlib.redirect_stdout(text := io.StringIO()), contextlib.redirect_stderr(text):
        status = main(line.split())
    assert status == 0, text.getvalue()
    return json.loads(Path(folder, "summary.json").read_bytes())


def both_verdicts(candidates: str, folder: str, budget: str) -> list[dict]:
    start = f"compare {TRAINING} {candidates} study.trials=2 hydra.sweep.dir={folder}"
    lines = start, f"resume {folder} study.budget={budget}"
    return [toolkit(line, folder)["verdict"] for line in lines]


def true_score(name: str, point: dict, verdict: dict, known: dict[str, float]) -> float:
    """The score on the huge sample, signed so that higher is better."""
    settings = " ".join([name, *map("=".join, point.items())])
    if settings not in known:
        folder, seeds = f"truth{len(known)}", f"seed=range(1000,{1000 + FRESH_SEEDS})"
        # As in the study, 64% of the rows are for training.
        data = "data.path=a.npz data.test_path=huge.npz data.val_fraction=0.36"
        found = toolkit(f"-m {TRAINING} {data} {settings} {seeds} hydra.sweep.dir={folder}", folder)
        scores = [x["metrics"].get(verdict["metric"], np.nan) for x in found["trials"]]
        known[settings] = np.nanmean(scores) * (1 if verdict["direction"] == "max" else -1)
    return known[settings]


def true_loss(verdict: dict, known: dict[str, float], averaged: bool = False) -> float:
    """How far the recommended candidate truly is behind the best."""
    truths = {}
    for each in verdict["candidates"]:
        points = each["points"] if averaged else [each["point"]]
        truths[each["name"]] = np.mean(
            [true_score(each["name"], x, verdict, known) for x in points]
        )
    return max(truths.values()) - truths[verdict["recommended"]]


def on_one_data_set(number: int, budget: str) -> list[dict]:
    task, random = ("regression", "classification")[number % 2], np.random.default_rng(number)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        np.savez("a.npz", **(data := sample(task, ROWS, random)))
        np.savez("b.npz", x=data["x"][:, ::-1], y=data["y"])
        np.savez("huge.npz", **sample(task, HUGE, random))
        seeds = f"seed={number} study.search_seed={number}"
        unequal = both_verdicts(f"data.path=a.npz optimizer=sgd,adamw {seeds}", "unequal", budget)
        equal = both_verdicts(f"data.path=a.npz,b.npz study.margin=0 {seeds}", "equal", budget)
        rows, known = [], {}
        for mode, verdict, twins in zip(("planned", "budget"), unequal, equal, strict=True):
            loss = true_loss(verdict, known)
            found = {"bound fails": loss > verdict["regret"], "decided": verdict["decided"]}
            if mode == "planned":
                found["fails for the average"] = true_loss(verdict, known, True) > verdict["regret"]
            found |= {"not the best": loss > 0, "winner of equals": bool(twins["winner"])}
            found |= {"true loss": loss, "bound": verdict["regret"]}
            rows.append({"task": task, "mode": mode, **found, "runs": twins["candidates"][0]["n"]})
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=200)
    parser.add_argument("--budget", default="3s")
    flags = parser.parse_args()
    numbers, results = range(flags.data_sets), []
    with ProcessPoolExecutor() as pool:
        for done, rows in enumerate(
            pool.map(on_one_data_set, numbers, [flags.budget] * len(numbers))
        ):
            results += rows
            if done % 20 == 19 or done == numbers[-1]:
                table = pd.DataFrame(results).set_index(["task", "mode"]).astype(float)
                table = table.groupby(level=[0, 1]).mean()
                print(f"After {done + 1} data sets:\n{table.round(3).to_string()}", flush=True)
