"""The verdict of a comparison, as summary.json holds it. It has no times and no trial numbers."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from toolkit.storage.sweep_records import CandidateRow, ComparisonState, SweepRecord, Trial, Verdict
from toolkit.sweep.compare import wording
from toolkit.sweep.compare.advice import advice_of
from toolkit.sweep.compare.analysis.decision import Decision, outcome_of
from toolkit.sweep.compare.analysis.factors import factors_of
from toolkit.sweep.compare.analysis.standings import against_baseline, candidate_named, standings_of
from toolkit.sweep.compare.analysis.uncertainty import Scores, Uncertainty, weighted_sum
from toolkit.sweep.compare.evidence import Confirming, evidence_of
from toolkit.sweep.results.scores import Runs
from toolkit.sweep.search.space import Point, central_point, space_from_json
from toolkit.sweep.statistics import mean_and_interval, share_of_wins


def confirming_runs(record: SweepRecord, state: ComparisonState, runs: Runs) -> Confirming:
    """The runs that decide a comparison. There are none until every candidate has its own."""
    numbers = [k for splits in state.confirming.values() for split in splits for k in split]
    if state.confirming.keys() != record.candidates.keys() or max(numbers) >= len(runs):
        return {}
    return {x: [[runs[k] for k in own] for own in state.confirming[x]] for x in record.candidates}


def point_of(trial: Trial, record: SweepRecord) -> Point:
    """A confirming run's setting. One from before the study was tuned has the defaults."""
    assert record.comparison
    return trial.point or record.comparison.defaults[trial.candidate]


def verdict_of(
    record: SweepRecord, state: ComparisonState, runs: Runs, afterwards: Sequence[str] = ()
) -> Verdict | None:
    """The verdict. It is None until all confirming runs have finished or diverged.

    `afterwards` names the keys whose values in `record` were changed after the study ran.
    """
    assert record.comparison
    confirming = confirming_runs(record, state, runs)
    if not confirming or (evidence := evidence_of(record, confirming, runs)) is None:
        return None
    decision = Decision(evidence, record.study.margin, record.study.confidence)
    first = decision.ranking[0]
    pairs = [_pair(decision, *names) for names in itertools.combinations(decision.ranking, 2)]
    is_level = all(
        x["outcome"] == "equivalent" or x["ahead"] == first for x in pairs if x["first"] == first
    )
    factors, baselines = factors_of(decision, record.candidates), _baselines(decision)
    findings = [*wording.failure_notes(decision), *(each["statement"] for each in factors.values())]
    findings += [wording.against_baselines(first, baselines)] if baselines else []
    rows = evidence.uncertainty(evidence.filled[first]).rows if decision.recommended else 0
    verdict: Verdict = {
        "outcome": "better" if decision.winner else "equivalent" if is_level else "cannot tell",
        "winner": decision.winner,
        "recommended": decision.recommended,
        "regret": decision.regret,
        "decided": decision.is_decided,
        "contenders": decision.contenders,
        "statement": wording.statement(decision),
        "advice": advice_of(decision, record.comparison),
        "findings": findings,
        "scope": wording.scope(
            record, evidence.metric, len(confirming[first]), state.trials, afterwards
        ),
        "chosen_afterwards": list(afterwards),
        "metric": evidence.metric,
        "direction": "max" if evidence.sign > 0 else "min",
        "margin": decision.margin,
        "confidence": decision.confidence,
        "unit": "fold" if len(record.repeats) > 1 else "seed",
        "sampling_error": math.sqrt(rows) or None,
        "candidates": [
            _candidate(decision, x, confirming[x], record, state) for x in decision.ranking
        ],
        "pairs": pairs,
        "factors": factors,
        "baselines": baselines,
    }
    if record.study.baseline:
        baseline = verdict["baseline"] = candidate_named(record.study.baseline, record.candidates)
        verdict["standings"] = standings_of(decision, baseline)
        findings += (
            [against_baseline(baseline, verdict["standings"])] if decision.recommended else []
        )
    return verdict


def _candidate(
    decision: Decision,
    name: str,
    splits: Sequence[Runs],
    record: SweepRecord,
    state: ComparisonState,
) -> CandidateRow:
    evidence, points = decision.evidence, [point_of(split[0][0], record) for split in splits]
    own, lost = evidence.scores[name], evidence.diverged[name]
    scores = (evidence.sign * own.values[~lost]).tolist()
    estimate = mean_and_interval(scores, decision.confidence)
    if not lost.any() and (np.ptp(own.values) or own.influence.any()):
        found = evidence.uncertainty(own)
        mean = evidence.sign * found.mean
        half_width = found.half_width((1 - decision.confidence) / 2)
        estimate = {"mean": mean, "low": mean - half_width, "high": mean + half_width}
    return {
        "name": name,
        "point": central_point(points, space_from_json(record.spaces[name])),
        "n": len(record.repeats) if len(record.repeats) > 1 else lost.size,
        "diverged": int(lost.sum()),
        **estimate,
        "regret": decision.regrets.get(name),
        "scores": scores,
        "points": points,
        "widened": state.widened.get(name, {}),
        "misses": evidence.misses.get(name, 0),
    }


def _pair(decision: Decision, first: str, second: str) -> dict[str, Any]:
    """The comparison of a candidate with one that ranks below it.

    The pairs of the recommended candidate have the decision's own bounds. The others are corrected
    for the number of all pairs.
    """
    count, scores = len(decision.ranking), decision.evidence.scores
    alpha = (1 - decision.confidence) / (count * (count - 1))
    alpha = decision.alpha if first == decision.ranking[0] else alpha
    common = tuple(map(slice, np.minimum(scores[first].values.shape, scores[second].values.shape)))
    own = (np.nan_to_num(scores[x].values[common].ravel(), nan=-np.inf) for x in (first, second))
    wins = share_of_wins(next(own), next(own), 2 * alpha)
    outcome = decision.outcome(first, second, alpha)
    pair: dict[str, Any] = {"first": first, "second": second}
    pair |= dict(zip(("wins", "wins_low", "wins_high"), wins, strict=True))
    pair |= {"outcome": outcome, "ahead": first if outcome == "better" else None}
    pair |= dict.fromkeys(("difference", "low", "high", "sampling_error", "needed", "doubt"))
    if second in decision.unstable:
        pair |= {"test": "sign", "p": decision.evidence.p_of_diverging_more(second, first)}
    else:
        lead = decision.lead(first, second)
        pair |= {"test": "t", "p": lead.p_value, **_interval(lead, alpha)}
        pair["ahead"] = pair["ahead"] and (first if lead.mean > 0 else second)
        if outcome == "cannot tell":
            pair |= {"doubt": "noise", "needed": _needed(lead, alpha, decision.margin)}
    return pair | {"statement": wording.pair_statement(pair, decision.margin)}


def _interval(lead: Uncertainty, alpha: float) -> dict[str, float]:
    (low, high), error = lead.interval(alpha), math.sqrt(lead.rows)
    return {"difference": lead.mean, "low": low, "high": high, "sampling_error": error}


def _needed(lead: Uncertainty, alpha: float, margin: float) -> int | None:
    """About how many runs would tell a pair apart or show it equivalent, if any number would."""
    larger = (lead.with_more(seeds=2**k) for k in range(1, 8))
    return next((x.runs for x in larger if outcome_of(x, alpha, margin) != "cannot tell"), None)


def _baselines(decision: Decision) -> dict[str, dict[str, Any]]:
    """The recommended candidate's lead over each baseline, on the same rows."""
    if decision.recommended is None:
        return {}
    evidence, found = decision.evidence, {}
    own = evidence.filled[decision.recommended]
    for name, once in evidence.baselines.items():
        scores = Scores(*(x.repeat(own.values.shape[1], axis=1) for x in once))
        lead = evidence.uncertainty(weighted_sum([(1, own), (-1, scores)]))
        alpha = (1 - decision.confidence) / 2 / len(evidence.baselines)
        outcome = outcome_of(lead, alpha, decision.margin)
        found[name] = {
            "mean": evidence.sign * float(once.values.mean()),
            "outcome": "worse" if outcome == "better" and lead.mean < 0 else outcome,
            **_interval(lead, alpha),
        }
    return found
