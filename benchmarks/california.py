"""`make bench-california DATA=folder`: SGD, AdamW, EMA and Muon on California housing.

The training recipe is that of Gorishniy et al. 2026. The folder holds housing.csv, at any depth.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.tabular import write_california

STUDY = """
    optimizer=adamw,sgd,adamw_ema,muon study.baseline=adamw study.baselines=false
    study.splits=4 study.trials=6 study.seeds=8 tracking.enabled=false
    data=table data.target=median_house_value data.scaling=quantile
    model.hidden=[96,96,96] model.dropout=0.1 scheduler=constant optimizer.clip_norm=1
    trainer.batch_size=256 trainer.patience=16 trainer.epochs=200
"""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder in which the data and the study stay")
    flags = parser.parse_args()
    if (housing := next(flags.folder.rglob("housing.csv"), None)) is None:
        parser.error(f"{flags.folder} lacks housing.csv")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := flags.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        file = write_california(housing, folder)
        command = [sys.executable, "-m", "toolkit", "compare", f"data.path={file.name}"]
        subprocess.run([*command, *STUDY.split()], cwd=file.parent, check=True)
