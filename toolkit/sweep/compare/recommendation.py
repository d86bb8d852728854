"""What to do with a decision: the recommended experiment file, and the cheapest safe choice."""

import statistics
import textwrap
from contextlib import suppress

from toolkit.config.hydra_keys.settings import JobSettings
from toolkit.errors import DamagedFileError, UserError, inert
from toolkit.storage import Summary, SweepFolder, SweepRecord, to_yaml
from toolkit.storage.formats import FORMAT
from toolkit.sweep.compare.wording import joined, rounded
from toolkit.sweep.results.timing import seconds_trained
from toolkit.sweep.trials import split_of
from toolkit.system.files import write_atomically

RECOMMENDED = "recommended.yaml"
_CLEARLY_SLOWER = 1.15


def write_recommended(folder: SweepFolder, summary: Summary) -> None:
    """Write the best run's config as an experiment, without what the study added to it."""
    verdict, path = summary.get("verdict"), folder.path / RECOMMENDED
    if not verdict or not verdict.get("recommended") or summary["best"] is None:
        path.unlink(missing_ok=True)
        return
    design, trial = folder.read(SweepRecord).comparison, folder.read_trial(summary["best"])
    assert design
    config = trial.config
    config["seed"] = design.seed
    for word in split_of(trial):
        key = word.partition("=")[0].removeprefix("data.")
        config["data"][key] = (design.split_seed or 0) if key == "split_seed" else None
    config["trainer"]["baselines"], config["backend"]["threads"] = False, None
    del config["tracking"]
    # Of Hydra's keys, only the variables can change what is trained.
    variables = JobSettings.from_config(config.pop("hydra", None)).env_set
    config |= {"hydra": JobSettings(env_set=variables).to_config()} if variables else {}
    comment = [
        *textwrap.wrap(inert(verdict["statement"]), 98),
        "To train it, give this file's path as the experiment.",
    ]
    header = "".join(f"# {line}\n" for line in comment)
    write_atomically(path, header + to_yaml({"format": FORMAT, **config}))


def typical_run(summary: Summary, candidate: str | None = None) -> int:
    """The run of a candidate's tuned setting whose best step is the median, for a refit's length.

    The default is the recommended candidate.
    """
    setting = next(x for x in summary["settings"] if candidate in (None, x["candidate"]))
    runs = (summary["trials"][number] for number in setting["trials"])
    own = [x for x in runs if x["status"] == "finished" and x["setting"] == setting["setting"]]
    steps = [(x["best_step"] or 0, x["trial"]) for x in own]
    if candidate and not steps:
        raise UserError(f"no run of {candidate} finished with its tuned setting. Name a trial.")
    return sorted(steps)[len(steps) // 2][1] if steps else summary["best"] or 0


def cheapest(folder: SweepFolder, summary: Summary) -> list[str]:
    """A sentence on which safe choice trains fastest, if there are several.

    It rests on the clock, and so is no part of the summary.
    """
    if not ((verdict := summary.get("verdict")) and verdict.get("decided")):
        return []
    regrets = {each["name"]: each.get("regret") for each in verdict["candidates"]}
    safe = [name for name, x in regrets.items() if x is not None and x <= verdict["margin"]]
    seconds: dict[str, float] = {}
    for name in safe if len(safe) > 1 else ():
        numbers = next(x["trials"] for x in summary["settings"] if x["candidate"] == name)
        finished = (k for k in numbers if summary["trials"][k]["status"] == "finished")
        with suppress(DamagedFileError):
            runs = map(folder.run_of, finished)
            seconds[name] = statistics.median(map(seconds_trained, runs))
    if len(seconds) < 2:
        return []
    first, *others = sorted(seconds, key=seconds.__getitem__)
    if seconds[others[-1]] < _CLEARLY_SLOWER * seconds[first]:
        return [f"The safe choices, {joined([*seconds])}, take about as long to train."]
    slower = joined([f"{rounded(seconds[name], 2)} s for {name}" for name in others])
    return [
        f"Of the safe choices, {first} is the cheapest. A run trains for "
        f"{rounded(seconds[first], 2)} s, against {slower}."
    ]
