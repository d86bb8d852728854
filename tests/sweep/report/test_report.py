"""The report as a whole, also of sweeps that went in odd ways."""

import itertools
import shlex

import pytest

from toolkit.sweep.report import progress, rankings
from toolkit.sweep.report.traces import read_trace

HOSTILE = """</script></title></svg>"'><img src=x onerror=alert(1)>{{7*7}}"""


def test_a_grid_starts_with_the_best_setting_and_how_to_train_it(sweep):
    for (name, x), seed in itertools.product({"a=[1,2]": 2.0, "a=3": 2.5}.items(), (0, 1)):
        sweep.add(name, [x + seed], metric="val/rmse", repeat=f"seed={seed}")
    text = sweep.conclude().text
    top = text[: text.index("Settings, best first")]
    assert "a=[1,2] came out best Its val/rmse is 2.500, as the mean of 2 runs." in top
    assert "overlaps that of 1 other setting" in top
    assert top.endswith("toolkit 'a=[1,2]' ")
    assert all(x in text for x in ("lower is better", "d1ge57", "numpy 2.0.1", "c0ffee with"))


def test_a_comparison_starts_with_its_verdict_scope_and_margin(sweep):
    sweep.confirm("o=a", [0.5, 0.52, 0.51])
    sweep.confirm("o=b", [0.9, 0.91, 0.92])
    text, verdict = sweep.conclude("compare").text, sweep.study.verdict
    assert f"o=b is better {verdict['statement']} {verdict['scope']}" in text
    chart = rankings.differences(sweep.study)
    assert (chart.rows[0].value, chart.margin) == (pytest.approx(0.4), 0.005)
    assert -0.005 in chart.scale


def test_an_interrupted_comparison_has_no_verdict(sweep):
    sweep.confirm("o=a", [0.5, 0.52, 0.51])
    sweep.confirm("o=b", [0.9] * 3, status="pending")
    text = sweep.conclude("compare").text
    assert "No verdict yet" in text
    assert "Paired differences" not in text
    assert "Never reached" not in text


def test_an_interrupted_grid_says_so(sweep):
    sweep.add("a=1", [0.5])
    sweep.add("a=2", [0.9], "interrupted")
    text = sweep.conclude().text
    assert "a=1 came out best so far" in text
    assert "Not every trial has ended" in text


def test_a_search_that_stopped_between_waves_says_so(sweep):
    sweep.add("a=1", [0.5], stage="tune")
    assert "It ran 1 of 16 trials" in sweep.conclude("tune").text


def test_without_a_finished_trial_there_are_causes_and_no_charts(sweep):
    sweep.add("a=1", [], "failed")
    sweep.add("a=2", [], "diverged", lr=1)
    sweep.add("a=3", [], "pending")
    (sweep.folder.path / "0" / "traceback.txt").write_text("ValueError: <no luck>")
    page = sweep.conclude()
    assert all(x in page.text for x in ("No trial finished", "ValueError: <no luck>", "are none"))
    assert "polyline" not in page.tags


def test_one_trial_has_a_curve_and_no_ranking_to_claim(sweep):
    sweep.add("", [0.5, 0.6])
    page = sweep.conclude()
    assert "One setting, with nothing to compare" in page.text
    assert "polyline" in page.tags
    assert "against" not in page.text


@pytest.mark.parametrize("kind", ["sweep", "compare"])
def test_names_stay_text_and_nothing_is_fetched(sweep, kind):
    for name, x in ((f"a={HOSTILE}", 0.9), ("a=plain", 0.5)):
        for lr in (0.1, 0.2):
            about = {"stage": "tune", "candidate": name} if kind == "compare" else {}
            sweep.add(f"{name} optimizer.lr={lr}", [x], lr=lr, **about)
        if kind == "compare":
            sweep.confirm(name, [x, x + 0.01, x + 0.03])
    page, in_quotes = sweep.conclude(kind, command=HOSTILE), shlex.quote(f"a={HOSTILE}")
    assert page.text.count(HOSTILE) + page.text.count(in_quotes) == sweep.html.count("onerror") > 10
    assert ("img" in page.tags, page.tags.count("script")) == (False, 1)
    assert [x for name, x in page.attributes if name in ("src", "href")] == ["data:,"]


@pytest.mark.slow
def test_a_thousand_trials_are_all_listed_and_few_are_read(sweep, monkeypatch):
    for k in range(1, 1001):
        sweep.add(f"optimizer.lr={k}e-4", [0.1, k / 1001], lr=k * 1e-4)
    read = []
    monkeypatch.setattr(progress, "read_trace", lambda *x: read.append(x) or read_trace(*x))
    page = sweep.conclude()
    assert (page.tags.count("tr"), len(read)) == (1001, 10)
    assert len(sweep.html) < 400_000
    assert all(x in page.text for x in ("other 990 are in the table", "Only the 5 leading"))
