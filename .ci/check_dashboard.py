"""Start `toolkit ui` in the working directory, and find the default run in it."""

import json
import subprocess
import sys
import urllib.request
from pathlib import Path


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read()


command = [Path(sys.executable).with_name("toolkit"), "ui", "--no-browser"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ui:
    try:
        address = next(line.split()[-1] for line in ui.stdout if "dashboard is at" in line)
        assert b"MLflow" in get(address)
        run_id = json.loads(min(Path("outputs").glob("*/*/mlflow.json")).read_text())["run_id"]
        run = json.loads(get(f"{address}/api/2.0/mlflow/runs/get?run_id={run_id}"))["run"]
        metrics = {each["key"]: each["value"] for each in run["data"]["metrics"]}
        assert run["info"]["status"] == "FINISHED"
        assert metrics["test/accuracy"] >= 0.96
        print(f"The dashboard has the run, with test accuracy {metrics['test/accuracy']:.4f}.")
    finally:
        ui.terminate()
