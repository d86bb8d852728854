"""The report and MLflow's dashboard, after three runs and a comparison, in a real browser.

The dashboard's screenshots are left in pytest's temporary folder.
"""

import json
import re
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.tracking.servers import dashboard
from toolkit.storage.catalogue import row_of
from toolkit.storage.folders import runs_under
from toolkit.tracking.dashboard import link_of

pytestmark = pytest.mark.slow

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
HOSTILE = "</title></script><img src=x onerror=alert(1)>"
EPOCHS = 4
PATIENCE_MS = 60_000
RUNS = {
    "slow": ["optimizer=sgd", "optimizer.lr=0.0001"],
    "usual": ["optimizer=adamw", f"tracking.description={HOSTILE} *so*"],
    "lion": ["optimizer=lion"],
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    here = tmp_path_factory.mktemp("browser")
    points = np.random.default_rng(0).normal(size=(200, 2))
    rows = (f"{a:.3f},{b:.3f},{'<b>up</b>' if a + b > 0 else 'down'}" for a, b in points)
    (here / "points.csv").write_text("\n".join([f"a,b,{HOSTILE}", *rows]))
    task = "data=table", "data.path=points.csv", f"data.target={HOSTILE}", "model.hidden=[8]"
    commands = [[*lines, f"hydra.run.dir={name}"] for name, lines in RUNS.items()]
    size = "study.trials=3", "study.seeds=3", "study.splits=2", "sweep.workers=1"
    commands.append(["compare", "optimizer=sgd,adamw", *size, "hydra.sweep.dir=study"])
    for words in commands:
        done = subprocess.run(
            [sys.executable, "-m", "toolkit", *words, *task, f"trainer.epochs={EPOCHS}"],
            cwd=here,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == 0, done.stderr
    return here / "study"


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    assert program, f"these tests need one of {', '.join(BROWSERS)} on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser):
    """Requests that would leave this machine are aborted."""
    page = browser.new_page(viewport={"width": 1600, "height": 1000})
    page.set_default_timeout(PATIENCE_MS)
    expect.set_options(timeout=PATIENCE_MS)
    page.context.route(lambda url: not is_local(url), lambda route: route.abort())
    yield page
    page.context.close()


def is_local(url):
    parts = urlsplit(url)
    return parts.scheme in ("file", "blob") or parts.hostname == "127.0.0.1"


def summary_of(study):
    return json.loads((study / "summary.json").read_text())


def sorted_by(page, heading):
    button = page.locator("th button", has_text=heading).first
    button.click()
    column = button.evaluate("button => button.parentNode.cellIndex") + 1
    return page.locator(f"tbody td:nth-child({column})").all_inner_texts()


def test_the_report_shows_the_verdict_sorts_and_keeps_names_as_text(study, page):
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda complaint: complaints.append(complaint))
    address, summary = (study / "report.html").as_uri(), summary_of(study)
    page.goto(address)

    expect(
        page.locator("#verdict").get_by_text(summary["verdict"]["statement"])
    ).to_be_in_viewport()
    for section in ("ranking", "differences", "curves", "target", "rate", "budget"):
        expect(page.locator(f"#{section} svg").first).to_be_visible()
    expect(page.locator("#curves .chart polyline.line")).to_have_count(4)

    numbers = [str(number) for number in range(len(summary["trials"]))]
    assert sorted_by(page, "trial") == numbers
    assert sorted_by(page, "trial") == numbers[::-1]
    rates = [float(text) for text in sorted_by(page, "optimizer.lr")]
    assert rates == sorted(row["lr"] for row in summary["trials"])
    tested = [bool(text) for text in sorted_by(page, "test/accuracy")]
    assert tested == [True] * 8 + [False] * (len(numbers) - 8)

    expect(page.locator("#repeat pre")).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 0

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert (requests, complaints) == ([address], [])


@pytest.fixture(scope="module")
def opened(study):
    """The address that `toolkit ui` opens, while it runs."""
    with dashboard(study.parent) as link:
        yield link


def column(page, name):
    """The cells of one column of the run list, from the top, once its heading is in view."""
    expect(page.locator(f'.ag-header-cell[col-id="{name}"]')).to_be_in_viewport(ratio=0.9)
    cells = page.locator(f'.ag-cell[col-id="{name}"]').all()
    cells.sort(key=lambda cell: cell.bounding_box()["y"])
    return [cell.inner_text().splitlines()[-1] for cell in cells]  # A name follows its colour.


def test_the_dashboard_opens_on_the_best_run_and_what_differed(study, opened, page, tmp_path):
    rows = {row["name"]: row for row in map(row_of, runs_under(study.parent))}
    listed = {name: row for name, row in rows.items() if " tune " not in name}
    assert len(listed) == len(RUNS) + 8
    page.goto(opened)
    expect(page.get_by_text(f"{len(listed) + 1} matching runs")).to_be_visible()
    expect(page.get_by_role("link", name="compare sgd,adamw")).to_be_in_viewport()
    *names, _ = column(page, "attributes.`Run Name`")
    assert sorted(names) == sorted(listed)
    assert len({name[:25] for name in names}) == len(names)
    scores = [float(x) for x in column(page, "metrics.`val/best/accuracy`")[:-1]]
    assert scores == [listed[name]["val/accuracy"] for name in names]
    assert scores == sorted(scores, reverse=True)
    assert scores[0] > scores[-1]
    for key in ("optimizer", "optimizer.lr"):
        assert column(page, f"params.`{key}`")[:-1] == [str(listed[name][key]) for name in names]
    page.screenshot(path=tmp_path / "runs.png")

    page.locator('label:has(input[value="CHART"])').click()
    chart = page.get_by_test_id("experiment-view-compare-runs-card").first
    expect(chart.get_by_role("heading", name="val/accuracy")).to_be_in_viewport()
    expect(chart.locator(".scatterlayer .js-line").nth(9)).to_be_attached()
    expect(chart.locator(".js-plotly-plot")).to_be_in_viewport(ratio=1)
    page.screenshot(path=tmp_path / "curves.png")

    page.get_by_role("link", name="Models", exact=True).click()
    expect(page.get_by_role("link", name="model", exact=True)).to_have_count(len(RUNS) + 1)
    best = row_of(next(runs_under(study / str(summary_of(study)["best"]))))
    expect(page.get_by_role("link", name=best["name"])).to_be_visible()
    page.screenshot(path=tmp_path / "models.png")


def test_a_runs_link_shows_curves_first_and_final_metrics_as_bars(study, opened, page):
    page.goto(link_of(study.parent / "usual"))
    first = page.locator(".js-plotly-plot").first
    expect(first.locator(".scatterlayer .point")).to_have_count(EPOCHS)
    expect(first).to_be_in_viewport(ratio=1)
    page.get_by_placeholder("Search metric charts").fill("^test/loss")
    expect(page.locator(".js-plotly-plot")).to_have_count(1)
    expect(first.locator(".barlayer .point")).to_have_count(1)

    page.get_by_role("tab", name="Overview").click()
    expect(page.get_by_text(f"{HOSTILE} *so*", exact=True)).to_be_visible()
    expect(page.get_by_text(re.compile(r"^points\.csv \(")).first).to_be_visible()


def test_a_comparison_opens_on_its_confirming_runs_and_has_its_report(study, opened, page):
    summary = summary_of(study)
    with dashboard(study.parent, "study") as link:
        assert urlsplit(link).fragment == urlsplit(link_of(study)).fragment
    page.goto(link_of(study))
    expect(page.get_by_text("8 matching runs")).to_be_visible()
    tested = [x["metrics"]["test/accuracy"] for x in summary["trials"] if x["stage"] == "confirm"]
    assert [*map(float, column(page, "metrics.`test/accuracy`"))] == sorted(tested, reverse=True)

    page.get_by_role("link", name=re.compile(r"^adamw confirm seed=1 #\d+$")).first.click()
    page.get_by_role("link", name="compare sgd,adamw").first.click()
    expect(page.get_by_role("heading", name="compare sgd,adamw")).to_be_visible()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("report.html").first.click()
    report = page.frame_locator("iframe[sandbox]")
    expect(report.locator(".statement")).to_have_text(summary["verdict"]["statement"])
    expect(report.locator("#curves polyline.line").first).to_be_visible()
    expect(report.locator("#repeat pre")).to_contain_text(HOSTILE)
