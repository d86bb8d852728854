"""The results of a sweep or a study as the terminal shows them."""

import shlex
from collections.abc import Sequence
from contextlib import suppress

from toolkit.cli.printing import Printer, Rows, number
from toolkit.config.trust import names_own_code, sets_variables
from toolkit.errors import UserError
from toolkit.storage import SweepFolder, SweepRecord
from toolkit.storage.stored_run import StoredRun
from toolkit.storage.sweep_records import (
    CandidateRow,
    Estimate,
    SettingRow,
    Summary,
    TrialRow,
    Verdict,
)
from toolkit.sweep.compare.recommendation import RECOMMENDED, cheapest
from toolkit.sweep.compare.wording import bound, rounded
from toolkit.sweep.execution import sweep_resume_command
from toolkit.sweep.report.paper_tables import overall_table, verdict_table
from toolkit.sweep.results.summary import baseline_rows, command_of, rankings_of
from toolkit.system.files import quoted, shown

_SHOWN_SETTINGS = 20


def show_results(folder: SweepFolder, summary: Summary, printer: Printer) -> None:
    """Show the decision or the ranking, the failures and the warnings, and what to do next."""
    if verdict := summary.get("verdict"):
        _show_verdict(verdict, cheapest(folder, summary), printer)
    elif "tasks" in summary:
        _show_benchmark(summary, printer)
    else:
        for (data, metric), settings in rankings_of(summary).items():
            printer.rows([("ranking on", data)] if data else [])
            _show_ranking(settings, metric, printer)
        if summary["kind"] == "compare":
            printer.rows([("verdict", "none, until every confirming run has finished or diverged")])
    metrics, baselines = baseline_rows(summary)
    if baselines:
        cells = [[name, *map(number, values)] for name, values in baselines.items()]
        printer.table(["baseline", *metrics], cells, gap=False)
    if verdict:
        printer.rows([*_decision_rule(folder, summary["best"]), ("scope", verdict["scope"])])
    failed = [row for row in summary["trials"] if row["status"] == "failed"]
    printer.rows(
        [
            ("failed", f"trial {x['trial']}{_of_task(x)}: {x['error']}")
            for x in failed[:_SHOWN_SETTINGS]
        ]
    )
    for warning in summary["warnings"]:
        printer.warned(warning)
    printer.rows(_files(folder, summary))
    # Commands are on one line, whatever the terminal's width, so that they can be pasted.
    for label, command in _commands(folder, summary):
        printer.line(f"{label:<11}{command}")


def _decision_rule(folder: SweepFolder, best: int | None) -> Rows:
    """The row that gives the best run's threshold, if it has costs and its folder is whole."""
    with suppress(UserError, OSError):
        if best is not None and (rule := StoredRun(folder.run_of(best)).head.describe_decision()):
            return [("predicts", rule)]
    return []


def _of_task(row: TrialRow) -> str:
    return f" of {row['task']}" if "task" in row else ""


def _files(folder: SweepFolder, summary: Summary) -> Rows:
    rows = [("report", shown(folder.path / "report.html"))]
    if "tasks" in summary:
        rows.append(("tasks", f"{shown(folder.path / 'tasks')} has a study for each"))
    if (best := summary["best"]) is not None:
        candidate = summary["trials"][best]["candidate"]
        data = next(x.get("data") for x in summary["settings"] if best in x["trials"])
        whose = f", of {candidate}, by validation" if candidate else f", on {data}" * bool(data)
        rows.insert(0, ("best run", f"{shown(folder.run_of(best).path)}{whose}"))
    return rows


def _commands(folder: SweepFolder, summary: Summary) -> Rows:
    if summary.get("overall"):
        rows = [("for LaTeX", f"toolkit report {quoted(folder.path)} --format tex")]
        remedies = (
            x["advice"] for x in summary["tasks"].values() if x and not x["chosen_afterwards"]
        )
        if any(each and each["amount"] and each["more"] != "data" for each in remedies):
            rows.insert(0, ("go on", f"{sweep_resume_command(folder, True)} study.budget=10m"))
        return rows
    if summary["best"] is None:
        return []
    record, verdict = folder.read(SweepRecord), summary.get("verdict")
    command = command_of(summary["trials"][summary["best"]], record)
    if not (verdict and verdict.get("recommended")):
        return [("best", command)] if summary["kind"] != "compare" else []
    best = folder.read_trial(summary["best"]).yaml
    trust, for_variables = (" --trust-code" * has(best) for has in (names_own_code, sets_variables))
    rows = [
        ("train", command),
        ("or", f"toolkit experiment={quoted(folder.path / RECOMMENDED)}{for_variables}"),
        ("refit", f"toolkit refit {quoted(folder.path)}{trust}"),
    ]
    advice = None if verdict["chosen_afterwards"] else verdict["advice"]
    if advice and advice["amount"] and advice["more"] != "data":
        more = f"study.seeds={advice['amount']}"
        if record.study.budget or advice["more"] == "splits":
            more = shlex.quote(f"study.budget={record.study.budget or '10m'}")
        rows.insert(0, ("go on", f"{sweep_resume_command(folder, True)} {more}"))
    return rows


def _show_benchmark(summary: Summary, printer: Printer) -> None:
    if overall := summary["overall"]:
        printer.rows([("overall", overall["statement"])])
        ranking = overall_table(overall)
        printer.table(ranking.header, ranking.rows)
    verdicts = verdict_table(summary["tasks"])
    printer.table(verdicts.header, verdicts.rows, gap=not overall)
    waiting = "none, until every task has its verdict"
    printer.rows([("scope", overall["scope"]) if overall else ("overall", waiting)])


def _show_ranking(settings: Sequence[SettingRow], metric: str, printer: Printer) -> None:
    tested = any(each["test"]["mean"] is not None for each in settings)
    rows = []
    for each in settings[:_SHOWN_SETTINGS]:
        scores = [_estimate(each["val"]), *[_estimate(each["test"])] * tested]
        others = "".join(f" +{count} {status}" for status, count in each["others"].items())
        trials = ",".join(map(str, each["trials"][:3])) + ",…" * (len(each["trials"]) > 3)
        rows.append([each["setting"] or "all", *scores, f"{each['n']}{others}", trials])
    on_test = f"test/{metric.partition('/')[2]}"
    printer.table(["setting", metric, *[on_test] * tested, "n", "trials"], rows)
    if len(settings) > len(rows):
        printer.line(f"and {len(settings) - len(rows):,} more, in trials.csv\n")


def _show_verdict(verdict: Verdict, costs: Sequence[str], printer: Printer) -> None:
    advice = [each["statement"]] if (each := verdict.get("advice")) else []
    more = [*advice, *costs, *verdict.get("findings", ())]
    printer.line("")
    printer.rows([("verdict", verdict["statement"]), *(("", sentence) for sentence in more)])
    is_bounded = "regret" in verdict
    header = ["candidate", verdict["metric"], *["behind by at most"] * is_bounded, "n", "setting"]
    printer.table(header, [_candidate(each) for each in verdict["candidates"]])
    first = verdict["candidates"][0]["name"]
    own = [each for each in verdict["pairs"] if each["first"] == first or not is_bounded]
    pairs = [
        [
            f"{each['first']} over {each['second']}",
            ("the second diverges" if is_bounded else "by ranks")
            if each["difference"] is None
            else "{} ({} to {})".format(*(rounded(each[x]) for x in ("difference", "low", "high"))),
            f"{each['wins']:.0%}",
            each["outcome"] if each["ahead"] != each["second"] else "worse",
        ]
        for each in own[:_SHOWN_SETTINGS]
    ]
    gain = f"gain ({100 * verdict['confidence']:g}% interval, corrected)"
    printer.table(["pair", gain, "P(beats)", ""], pairs, gap=False)
    if (others := len(own) - len(pairs)) > 0:
        printer.line(f"and {others:,} more, in summary.json\n")


def _candidate(row: CandidateRow) -> list[str]:
    regret = ["" if (x := row["regret"]) is None else bound(x)] if "regret" in row else []
    runs = f"{row['n']}" + (f" ({row['diverged']} diverged)" if row["diverged"] else "")
    setting = " ".join(f"{key}={value}" for key, value in row["point"].items())
    return [row["name"], _estimate(row), *regret, runs, setting or "as given"]


def _estimate(estimate: Estimate) -> str:
    mean, high = estimate["mean"], estimate["high"]
    if mean is None:
        return ""
    return number(mean) + ("" if high is None else f" ± {number(high - mean, mean)}")
