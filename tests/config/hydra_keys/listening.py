"""A callback that writes down all that it is told, and the smallest run to tell it of."""

import json
from pathlib import Path

TINY = ["model=linear", "trainer.steps=2", "backend.fused=false", "tracking.enabled=false"]
CALLBACK = "hydra.callbacks.ear._target_=ear.Ear"
EAR = """
import functools, json, os
from hydra.experimental.callback import Callback

class Ear(Callback):
    def __init__(self, tag="", file="events"):
        self.tag, self.file, self.began = tag, file, False

    def note(self, event, config, **rest):
        self.began |= event in ("on_run_start", "on_multirun_start")
        job, outcome = config.hydra.job, rest.get("job_return")
        line = {
            "event": event, "tag": self.tag, "arguments": sorted(rest), "began": self.began,
            "seed": config.seed, "name": job.name, "num": job.get("num"),
            "mode": config.hydra.mode.name, "variable": os.environ.get("HEARD"),
        }
        if "job" in event:
            line |= {"folder": config.hydra.runtime.output_dir, "dirname": job.override_dirname}
        if outcome:
            value = outcome._return_value
            line |= {"status": outcome.status.name, "value": type(value).__name__}
            line |= {"overrides": outcome.overrides, "steps": getattr(value, "steps", None)}
        with open(self.file, "a") as file:
            file.write(json.dumps(line) + "\\n")

for scope in ("run", "multirun", "job"):
    for event in (f"on_{scope}_start", f"on_{scope}_end"):
        setattr(Ear, event, functools.partialmethod(Ear.note, event))
"""
READING = """
import os
from toolkit import losses
def loss(outputs, targets):
    return losses.cross_entropy(outputs, targets) * float(os.environ["HEARD"])
"""


def heard(event=None, file="events"):
    """The events so far, or those of one kind."""
    lines = Path(file).read_text().splitlines() if Path(file).exists() else []
    return [each for each in map(json.loads, lines) if event in (None, each["event"])]


def names():
    return [each["event"] for each in heard()]
