"""Studies that `toolkit resume` makes larger."""

import re

import pytest

from tests.advice import follow
from tests.sweep.studies import FAULTY, RATES, TINY, summary_of

pytestmark = pytest.mark.slow

LINE = "compare optimizer=sgd,adam study.trials=2 study.seeds=2 study.splits=2"


def ends(folder):
    return {file: file.stat().st_mtime_ns for file in folder.glob("*/result.json")}


def unnumbered(summary):
    """A summary's trials, its settings and the rest, with each trial named by its weights.

    Overrides are left out, since a run from before any tuning does not spell out the defaults.
    """
    names = {x["trial"]: (x["stage"], x["weights_sha256"]) for x in summary["trials"]}
    blank = dict.fromkeys(["trial", "setting", "overrides"])
    trials = {names[x["trial"]]: x | blank for x in summary["trials"]}
    settings = [
        x | blank | {"trials": [names[k] for k in x["trials"]]} for x in summary["settings"]
    ]
    rest = summary | dict.fromkeys(["trials", "settings", "best_overrides", "sha256"])
    return trials, settings, rest | {"best": names[summary["best"]]}


def test_more_seeds_in_two_steps_give_the_summary_of_one_go(study, here, says):
    study(LINE)
    before = ends(here / "s")
    says(0, "resume", "s", "study.seeds=4")
    says(0, "resume", "s", "study.seeds=6")
    assert summary_of(here / "s") == study(LINE.replace("seeds=2", "seeds=6"), "whole")
    assert before.items() < ends(here / "s").items()


@pytest.mark.parametrize(
    ("first", "steps"),
    [
        (LINE, ["study.trials=3", "optimizer=sgd,adam,lion"]),
        (LINE.replace("trials=2", "trials=0"), ["optimizer=lion,sgd,adam", "study.trials=2"]),
    ],
)
def test_more_trials_and_candidates_give_the_summary_of_one_go(study, here, says, first, steps):
    study(first)
    before = ends(here / "s")
    for step in steps:
        says(0, "resume", "s", step)
    words = {word.partition("=")[0]: word for word in [*first.split(), *steps]}
    whole, found = study(" ".join(words.values()), "whole"), summary_of(here / "s")
    trials, settings, rest = unnumbered(found)
    whole_trials, whole_settings, whole_rest = unnumbered(whole)
    assert rest == whole_rest
    # Runs that further tuning has superseded are still listed.
    assert {name: trials[name] for name in whole_trials} == whole_trials
    assert [x for x in settings if whole_trials.keys() & x["trials"]] == whole_settings
    assert before.items() < ends(here / "s").items()
    assert len(trials) == len(found["trials"])


def test_a_list_from_an_experiment_can_be_made_longer(study, here, says, write):
    write("experiments/e.yaml", "study: {candidates: {optimizer: [sgd, adam], loss: [mse, hinge]}}")
    study(f"compare experiment=e {TINY} study.trials=0")
    says(0, "resume", "s", "optimizer=sgd,adam,lion")
    assert len(summary_of(here / "s")["verdict"]["candidates"]) == 6


def test_a_search_takes_more_trials(study, here, says):
    line = f"tune {RATES} study.sampler=quasi_random study.trials="
    study(f"{line}3")
    says(0, "resume", "s", "study.trials=6")
    assert summary_of(here / "s") == study(f"{line}6", "whole")


def test_what_cannot_be_extended_is_refused_and_changes_nothing(study, here, says):
    study(f"compare optimizer=sgd,adam {TINY} study.trials=1 study.seeds=3")
    before = (here / "s/sweep.json").read_text()
    refusals = {
        "study.seeds=2": "study.seeds: can only grow, and this study has 3",
        "optimizer=sgd,lion": "the study has optimizer=adam",
        "optimizer=lion": "the study has optimizer=sgd",
        "optimizer=sgd,adam,loin": "Did you mean 'lion'",
        "study.margin=1": "Give it to toolkit report",
        "trainer.steps=99": "Only study.seeds, study.trials, study.budget, optimizer, sweep.",
        "study.budget=never": "study.budget: expected a time",
        "study.seeds=99999": "the limit is 10,000",
    }
    for line, message in refusals.items():
        assert message in " ".join(says(2, "resume", "s", line).split())
    assert (here / "s/sweep.json").read_text() == before


def test_own_code_needs_trust_to_go_on_and_the_printed_commands_have_it(study, here, says, write):
    write("faulty.py", FAULTY)
    line = "optimizer.lr=0.01,0.03 loss._target_=faulty.loss study.trials=0 study.margin=0.05"
    found = study(f"compare {line} study.seeds=2 study.splits=1")
    assert "--trust-code" in says(2, "resume", "s", "study.seeds=4")
    says(0, "report", "s")
    assert summary_of(here / "s") == found
    for label in ("refit", "go on"):
        follow(re.search(rf"^{label} +(toolkit .*)$", study.out, re.MULTILINE)[1])
    assert len(summary_of(here / "s")["trials"]) > len(found["trials"])


def test_a_study_is_not_extended_with_code_that_has_been_edited(study, says, write):
    code = "from toolkit import losses\ndef loss(outputs, targets):\n    return {}\n"
    write("mine.py", original := code.format("losses.cross_entropy(outputs, targets)"))
    once = "study.trials=0 study.seeds=2 study.splits=1"
    study(f"compare optimizer=sgd,adam loss._target_=mine.loss {once}")
    write("mine.py", code.format("2 * losses.cross_entropy(outputs, targets)"))
    more = "resume", "s", "--trust-code", "study.seeds=3"
    assert "error: mine.py changed since this sweep began" in says(2, *more)
    assert "warning: mine.py changed since" in says(0, *more[:-1])
    write("mine.py", original)
    assert "changed since" not in says(0, *more)
