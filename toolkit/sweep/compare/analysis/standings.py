"""Each candidate against the one that `study.baseline` names: a win, a tie or a loss."""

from collections.abc import Mapping, Sequence

from toolkit.errors import UserError, suggest
from toolkit.storage.sweep_records import Standing
from toolkit.sweep.compare.analysis.decision import Decision, outcome_of
from toolkit.sweep.compare.wording import joined


def candidate_named(
    given: str, candidates: Mapping[str, Sequence[str]], key: str = "study.baseline"
) -> str:
    """The candidate with this name, or with these values, as `adamw` is for `optimizer=adamw`."""
    by_values = {
        " ".join(line.partition("=")[2] for line in lines): name
        for name, lines in candidates.items()
    }
    if given not in candidates and given not in by_values:
        raise UserError(f"there is no candidate '{given}'. {suggest(given, by_values)}", key)
    return given if given in candidates else by_values[given]


def standings_of(decision: Decision, baseline: str) -> dict[str, Standing]:
    """Each candidate against the baseline. Intervals are not corrected for multiple testing."""
    return {name: _standing(decision, name, baseline) for name in decision.ranking}


def _standing(decision: Decision, name: str, baseline: str) -> Standing:
    evidence, is_out = decision.evidence, name in decision.unstable
    score = None if is_out else evidence.sign * float(evidence.filled[name].values.mean())
    found = Standing(outcome="tie", score=score, difference=None, low=None, high=None)
    if is_out != (baseline in decision.unstable):
        return found | {"outcome": "loss" if is_out else "win"}
    if is_out:
        return found
    if name == baseline:
        return found | {"difference": 0.0, "low": 0.0, "high": 0.0}
    lead, alpha = decision.lead(name, baseline), (1 - decision.confidence) / 2
    if outcome_of(lead, alpha, decision.margin) == "better":
        found["outcome"] = "win" if lead.mean > 0 else "loss"
    low, high = lead.interval(alpha)
    return found | {"difference": lead.mean, "low": low, "high": high}


def against_baseline(baseline: str, standings: Mapping[str, Standing]) -> str:
    """A sentence on who wins, ties and loses."""
    clauses = []
    for outcome, one, several in (
        ("win", "wins", "win"),
        ("tie", "ties", "tie"),
        ("loss", "loses", "lose"),
    ):
        if names := [
            x for x, own in standings.items() if own["outcome"] == outcome and x != baseline
        ]:
            clauses.append(f"{joined(names)} {several if len(names) > 1 else one}")
    return f"Against {baseline}, not corrected for multiple comparisons: {'; '.join(clauses)}."
