"""report.html: one file that needs no other, with the conclusion first."""

import jinja2

from toolkit.storage import Summary, SweepFolder, SweepRecord
from toolkit.sweep.compare.recommendation import cheapest
from toolkit.sweep.report import benchmark, progress, rankings, search
from toolkit.sweep.report.paper_tables import score_table, verdict_table
from toolkit.sweep.report.scales import number_text
from toolkit.sweep.report.study import Study
from toolkit.sweep.report.table import table_of
from toolkit.sweep.results.summary import baseline_rows
from toolkit.system.files import write_atomically


def write_report(folder: SweepFolder, summary: Summary) -> None:
    """Write report.html into the sweep's folder."""
    study = Study(summary, folder.read(SweepRecord))
    page = _templates().get_template("page.html")
    html = page.render(
        summary,
        study=study,
        verdict=study.verdict,
        costs=cheapest(folder, summary),
        rankings=rankings.rankings(study),
        differences=rankings.differences(study),
        against_baselines=rankings.against_baselines(study),
        progress=progress.progress_of(study, folder),
        by_rate=search.by_rate(study),
        by_budget=search.by_budget(study),
        table=table_of(study),
        baseline_rows=baseline_rows(summary),
    )
    write_atomically(folder.path / "report.html", html)


def write_benchmark_report(folder: SweepFolder, summary: Summary) -> None:
    """Write report.html into a benchmark's folder. It links to the report of each task."""
    overall, tasks = summary["overall"], summary["tasks"]
    html = (
        _templates()
        .get_template("benchmark.html")
        .render(
            summary,
            links={
                name: x.path.relative_to(folder.path) / "report.html"
                for name, x in folder.tasks().items()
            },
            verdicts=verdict_table(tasks),
            scores=overall and score_table(overall, tasks),
            charts=overall and benchmark.charts_of(overall),
        )
    )
    write_atomically(folder.path / "report.html", html)


def _templates() -> jinja2.Environment:
    """The templates. All markup is made in them, so that one rule of escaping covers all names."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    templates.filters["number_text"] = number_text
    return templates
