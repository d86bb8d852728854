"""`make bench-tabular DATA=folder`: the table recipe beside boosted trees, on public tables.

The folder holds the files that `TABLES` names, at any depth. docs/tabular.md says whose they are.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

TABLES = {
    "housing.csv": "data.target=median_house_value",
    "adult.data": "data.target=-1",
    "hour.csv": "data.target=cnt data.drop=[casual,registered]",
    "winequality-white.csv": "data.target=quality data.task=regression",
    "ENB2012_data.xlsx": "data.target=Y1 data.drop=[Y2]",
}
SPLITS = [f"data.split_seed={seed}" for seed in range(3)]


def run(file: Path, line: str) -> dict:
    """The command's result.json, with its `seconds`."""
    with tempfile.TemporaryDirectory() as folder:
        words = [f"data.path={file}", *line.split(), "tracking.enabled=false", "hydra.run.dir=run"]
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "toolkit", *words], cwd=folder, capture_output=True, check=True
        )
        result = json.loads(Path(folder, "run/result.json").read_bytes())
    return result | {"seconds": time.perf_counter() - start}


def recipe(files: dict[str, Path]) -> None:
    print("| Table | Metric | Recipe | Trees | Lead on each split | Longest run |")
    for name, line in TABLES.items():
        results = [run(files[name], f"experiment=tabular {line} {split}") for split in SPLITS]
        metric = "test/auc" if "test/auc" in results[0]["metrics"] else "test/r2"
        pairs = [(x["metrics"][metric], x["baselines"]["trees"][metric]) for x in results]
        ours, trees = map(statistics.fmean, zip(*pairs, strict=True))
        leads, longest = (
            ", ".join(f"{a - b:+.4f}" for a, b in pairs),
            max(x["seconds"] for x in results),
        )
        print(
            f"| {name} | {metric} | {ours:.4f} | {trees:.4f} | {leads} | {longest:.0f} s |",
            flush=True,
        )


def write_california(housing: Path, folder: str) -> Path:
    """Write scikit-learn's form of the housing data, which papers use."""
    table = pd.read_csv(housing).drop(columns="ocean_proximity")
    for name in ("total_rooms", "total_bedrooms"):
        table[name] /= table.households
    table["households"] = table.population / table.households
    table["median_house_value"] /= 1e5
    table.to_csv(file := Path(folder, "california.csv"), index=False)
    return file


def ensemble(files: dict[str, Path]) -> None:
    """TabM with Muon beside the MLP with AdamW."""
    with tempfile.TemporaryDirectory() as folder:
        file = write_california(files["housing.csv"], folder)
        for line in ("model=mlp optimizer=adamw", "model=tabm optimizer=muon"):
            lines = (f"data=table {TABLES['housing.csv']} {line} {split}" for split in SPLITS)
            errors = [run(file, each)["metrics"]["test/rmse"] for each in lines]
            print(f"{line}: RMSE {statistics.fmean(errors):.4f}, from {errors}", flush=True)


def links(files: dict[str, Path]) -> None:
    by_time = f"{TABLES['hour.csv']} data.split=time loss=poisson trainer.baselines=true"
    for line in ("data=table", "experiment=tabular"):
        found = run(files["hour.csv"], f"{line} {by_time}")
        ours, trees = (x["test/rmse"] for x in (found["metrics"], found["baselines"]["trees"]))
        print(f"{line}: Poisson RMSE by time {ours:.1f}, trees {trees:.1f}")
        found = run(files["housing.csv"], f"{line} {TABLES['housing.csv']} loss=quantile")
        print(
            f"{line}: the 80% interval covers {found['metrics']['test/coverage']:.3f}", flush=True
        )


if __name__ == "__main__":
    parts = {each.__name__: each for each in (recipe, ensemble, links)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=parts)
    flags = parser.parse_args()
    files = {each.name: each.resolve() for each in flags.folder.rglob("*")}
    if missing := TABLES.keys() - files.keys():
        parser.error(f"{flags.folder} lacks {', '.join(sorted(missing))}")
    for name in [flags.only] if flags.only else parts:
        parts[name](files)
