"""The ranking over tasks: mean ranks, wins against the baseline, improvements and profiles."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence

from toolkit.storage.sweep_records import Overall, OverallRow, Verdict
from toolkit.sweep.compare.wording import joined
from toolkit.sweep.statistics import mean_and_interval

# Scores are means, whose last bits depend on the order of their terms.
_DIGITS = 12


def overall_of(verdicts: Mapping[str, Verdict], names: Sequence[str]) -> Overall:
    """The ranking of the candidates with these names, from every task's verdict."""
    first = next(iter(verdicts.values()))
    baseline, confidence = first["baseline"], first["confidence"]
    rows = [_row(name, names, verdicts, confidence) for name in names]
    rows.sort(key=lambda row: (row["mean_rank"], -(row["improvement"]["mean"] or 0)))
    has_scores = any(each["recommended"] for each in verdicts.values())
    return {
        "recommended": rows[0]["name"] if has_scores else None,
        "baseline": baseline,
        "confidence": confidence,
        "statement": _statement(rows, baseline, confidence)
        if has_scores
        else "Every candidate diverged on every task.",
        "scope": _scope(rows, verdicts, confidence),
        "candidates": rows,
    }


def percent(share: float) -> str:
    """A relative change, with its sign."""
    return f"{100 * share:+,.2f}%"


def _row(
    name: str, names: Sequence[str], verdicts: Mapping[str, Verdict], confidence: float
) -> OverallRow:
    ranks, improvements, gaps = {}, {}, {}
    for task, verdict in verdicts.items():
        merits, standings = [_merit(verdict, each) for each in names], verdict["standings"]
        own, lead = _merit(verdict, name), standings[name]["difference"]
        ranks[task] = sum(x > own for x in merits) + (merits.count(own) + 1) / 2
        improvements[task] = _share(lead, standings[verdict["baseline"]]["score"])
        gaps[task] = _share(max(merits) - own, max(merits)) if own > -math.inf else None
    outcomes = Counter(each["standings"][name]["outcome"] for each in verdicts.values())
    known = [x for x in improvements.values() if x is not None]
    reached = sorted(x for x in gaps.values() if x is not None)
    corners = {gap: count / len(gaps) for count, gap in enumerate(reached, 1)}
    return {
        "name": name,
        "mean_rank": statistics.fmean(ranks.values()),
        "wins": outcomes["win"],
        "ties": outcomes["tie"],
        "losses": outcomes["loss"],
        "improvement": mean_and_interval(known, confidence),
        "ranks": ranks,
        "improvements": improvements,
        "gaps": gaps,
        "profile": [[*corner] for corner in corners.items()],
    }


def _merit(verdict: Verdict, name: str) -> float:
    """A candidate's score on a task, signed so that higher is better. One that is out is last."""
    if (score := verdict["standings"][name]["score"]) is None:
        return -math.inf
    return float(f"{score if verdict['direction'] == 'max' else -score:.{_DIGITS}g}")


def _share(difference: float | None, score: float | None) -> float | None:
    if difference is None or (difference and not score):
        return None
    return difference / abs(score) if score else 0.0


def _statement(rows: Sequence[OverallRow], baseline: str, confidence: float) -> str:
    first, count = rows[0], len(rows[0]["ranks"])
    leaders = [row["name"] for row in rows if row["mean_rank"] == first["mean_rank"]]
    verb, tasks = "share" if len(leaders) > 1 else "has", f"{count} task{'s' * (count > 1)}"
    said = f"{joined(leaders)} {verb} the best mean rank over {tasks}"
    said += f", {first['mean_rank']:.3g} of {len(rows)}."
    row = next(each for each in rows if each["name"] != baseline)
    said += " Against {}, {name} wins {wins}, ties {ties} and loses {losses}.".format(
        baseline, **row
    )
    mean, low, high = (row["improvement"][key] for key in ("mean", "low", "high"))
    if mean is None or low is None or high is None:
        return said
    interval = f"{100 * confidence:g}% interval of {percent(low)} to {percent(high)}"
    doubt = ", which includes 0" if low <= 0 <= high else ""
    return f"{said} Its mean improvement is {percent(mean)}, with a {interval}{doubt}."


def _scope(rows: Sequence[OverallRow], verdicts: Mapping[str, Verdict], confidence: float) -> str:
    said = [
        "Each task counts once, by its own metric. A win or a loss is a difference whose "
        f"{100 * confidence:g}% interval on that task excludes 0 and reaches beyond the margin. "
        "The interval of a mean improvement treats the tasks as a random sample of all tasks. "
        "No interval is corrected for the number of candidates."
    ]
    if short := [row["name"] for row in rows if None in row["improvements"].values()]:
        said.append(
            f"The improvement of {joined(short)} leaves out tasks on which it or the baseline "
            "diverged, or the baseline scored 0."
        )
    if afterwards := next(iter(verdicts.values()))["chosen_afterwards"]:
        said.append(f"This goes by {joined(afterwards)} as chosen afterwards.")
    return " ".join(said)
