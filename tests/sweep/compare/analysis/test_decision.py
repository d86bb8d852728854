"""Decisions on made-up evidence, with their words and their advice."""

import numpy as np
import pytest

from tests.sweep.compare.made_up import decide, noisy, scores
from toolkit.storage.sweep_records import ComparisonDesign
from toolkit.sweep.compare import wording
from toolkit.sweep.compare.advice import advice_of
from toolkit.sweep.compare.analysis.factors import factors_of, interaction_warnings

DESIGN = ComparisonDesign([[]], None, 1000, 0, "", {})
CROSSED = {f"{x} {y}": [f"loss={x}", f"scheduler={y}"] for x in "ab" for y in ("cos", "flat")}


def test_a_clear_lead_is_the_best_with_no_regret():
    found = decide({"b": noisy(0.8, 0.002, 1), "a": noisy(0.9, 0.002, 2)})
    assert (found.winner, found.regret, found.contenders) == ("a", 0, ["a"])
    assert wording.statement(found) == (
        "Use a. It is the best on test/accuracy, with 95% confidence, and leads b by 0.1."
    )


def test_two_that_tie_for_the_lead_give_a_safe_choice():
    found = decide({"a": noisy(0.9, 0.002, 1), "b": noisy(0.901, 0.002, 2), "c": noisy(0.8, 0, 3)})
    assert (found.winner, found.recommended, found.contenders) == (None, "b", ["b", "a"])
    assert found.regret == pytest.approx(found.lead("b", "a").half_width(0.025) - 0.001)
    assert found.is_decided
    assert wording.statement(found).startswith("Use b. It is at most 0.00")
    assert advice_of(found, DESIGN) is None


def test_a_lead_within_the_margin_is_called_so():
    found = decide({"a": noisy(0.9045, 0.001, 1), "b": noisy(0.9, 0.001, 2)})
    assert found.winner == "a"
    assert wording.statement(found).endswith("0.0045 over b is within the margin of 0.005.")


@pytest.mark.parametrize(("spread", "rows", "more"), [(0.012, 0, "seeds"), (0.001, 0.01, "data")])
def test_the_advice_is_for_the_source_of_the_doubt(spread, rows, more):
    found = decide({"a": noisy(0.9, spread, 1, rows=rows), "b": noisy(0.9, spread, 2)})
    advice = advice_of(found, DESIGN)
    assert wording.statement(found).startswith("Undecided: for now, use")
    assert advice["more"] == more
    # About (2 × 0.01 / 0.005)² times the rows are needed.
    assert advice["amount"] == 20_000 if rows else 12 < advice["amount"] <= 120


def test_the_best_mean_is_named_if_its_wider_bound_keeps_it_from_being_recommended():
    found = decide(
        {"a": noisy(0.9, 0.002, 1), "b": noisy(0.901, 0.1, 2), "c": noisy(0.9005, 0.002, 3)}
        | {"d": noisy(0.9, 0.1, 4)}
    )
    assert found.recommended in ("a", "c")
    assert found.regrets["b"] > found.regret
    assert wording.statement(found).endswith(
        f" b has the best mean, but may be up to {wording.bound(found.regrets['b'])} behind."
    )


def test_a_candidate_that_always_diverges_is_out():
    found = decide({"lost": scores([np.nan] * 5), "a": scores([0.1, 0.5, 0.9, 0.2, 0.3])})
    assert (found.winner, found.is_decided) == ("a", True)
    assert wording.failure_notes(found) == ["lost is out: it diverged in 5 of 5 runs."]
    assert decide({"a": scores([np.nan] * 2), "b": scores([np.nan] * 2)}).recommended is None


def test_one_diverged_run_counts_as_the_worst_of_its_split():
    found = decide({"a": scores([[9, np.nan], [1, 2]]), "b": scores([[7, 8], [3, 4]])})
    assert found.evidence.filled["a"].values.tolist() == [[9, 7], [1, 2]]
    assert not found.unstable
    found = decide({"a": scores([9, 9, 9, np.nan] * 3), "b": scores([1, 2] * 6)})
    assert wording.statement(found).endswith("But it diverged in 3 of 12 runs.")


def test_each_factor_gets_its_own_answer():
    means = {"a cos": 0.93, "a flat": 0.9, "b cos": 0.93, "b flat": 0.9}
    found = decide({name: noisy(x, 0.002, k) for k, (name, x) in enumerate(means.items())})
    factors = factors_of(found, CROSSED)
    assert factors["scheduler"]["statement"] == "scheduler matters: cos beats flat by 0.03."
    assert factors["loss"]["statement"].startswith("loss does not matter")
    assert [each["matters"] for each in factors.values()] == [False, True]
    assert found.is_decided
    assert not interaction_warnings(factors)
    assert not factors_of(found, CROSSED | {"b flat": ["loss=b"]})


def test_factors_that_interact_are_warned_of():
    means = {"a cos": 0.93, "a flat": 0.9, "b cos": 0.9, "b flat": 0.93}
    found = decide({name: noisy(x, 0.002, k) for k, (name, x) in enumerate(means.items())})
    factors = factors_of(found, CROSSED)
    [warning] = interaction_warnings(factors)
    assert warning.startswith("loss and scheduler interact")
    assert not any("does not matter" in each["statement"] for each in factors.values())


def test_a_value_that_diverges_is_named_and_left_out_of_the_other_factors():
    lost = scores([np.nan] * 12)
    cells = {"a cos": noisy(0.93, 0.002, 0), "a flat": noisy(0.9, 0.002, 1)}
    factors = factors_of(decide(cells | {"b cos": lost, "b flat": lost}), CROSSED)
    assert [each["statement"] for each in factors.values()] == [
        "loss matters: runs diverge with b.",
        "scheduler matters: cos beats flat by 0.03.",
    ]
    assert not factors_of(decide(cells | {"b cos": lost, "b flat": cells["a cos"]}), CROSSED)


def test_numbers_are_written_out_and_bounds_are_rounded_up():
    numbers = 5432.1, -1641234.0, 0.012345
    assert [*map(wording.rounded, numbers)] == ["5,430", "-1,640,000", "0.0123"]
    assert [*map(wording.bound, (0.00501, 361.0, 0.0))] == ["0.0051", "370", "0"]
