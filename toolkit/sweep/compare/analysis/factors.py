"""Crossed candidates: the effect of each factor, and whether factors interact."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TypeAlias

from toolkit.storage.sweep_records import Factor
from toolkit.sweep.compare.analysis.decision import Decision, outcome_of
from toolkit.sweep.compare.analysis.uncertainty import weighted_sum
from toolkit.sweep.compare.wording import bound, joined, rounded
from toolkit.sweep.override_lines import key_and_text

Cells: TypeAlias = Mapping[str, Mapping[str, str]]
"""The value that each candidate has for each factor."""


def factors_of(decision: Decision, candidates: Mapping[str, list[str]]) -> dict[str, Factor]:
    """An answer for each key, if the candidates are all combinations of several keys' values."""
    cells = {name: dict(map(key_and_text, lines)) for name, lines in candidates.items()}
    keys = dict.fromkeys(key for cell in cells.values() for key in cell)
    if decision.recommended is None or any(len(cell) < len(keys) for cell in cells.values()):
        return {}
    counts = [len(_values(cells, key)) for key in keys]
    if len(keys) < 2 or min(counts) < 2 or math.prod(counts) != len(cells):
        return {}
    # A value with which every candidate diverges is set aside. It has no score to average.
    sound = {name: cell for name, cell in cells.items() if name not in decision.unstable}
    if math.prod(len(_values(sound, key)) for key in keys) != len(sound):
        return {}
    pairs, factors = list(_interacting(decision, sound)), {}
    for key in keys:
        partners = [x for pair in pairs if key in pair for x in pair if x != key]
        factor = factors[key] = _factor(decision, sound, key, partners)
        if lost := [x for x in _values(cells, key) if x not in _values(sound, key)]:
            rest = f" Apart from that: {factor['statement']}" if factor["leads"] else ""
            factor["statement"] = f"{key} matters: runs diverge with {joined(lost)}.{rest}"
            factor["matters"] = True
    return factors


def interaction_warnings(factors: Mapping[str, Factor]) -> list[str]:
    return [
        f"{key} and {other} interact: the effect of one depends on the other. Go by the "
        "recommended candidate, and not by the factors one at a time."
        for key, other in itertools.combinations(factors, 2)
        if other in factors[key]["interacts_with"]
    ]


def _values(cells: Cells, key: str) -> list[str]:
    return list(dict.fromkeys(cell[key] for cell in cells.values()))


def _mean_of(cells: Cells, wanted: Mapping[str, str]) -> dict[str, float]:
    """The weights that average the candidates with these values."""
    names = [name for name, cell in cells.items() if wanted.items() <= cell.items()]
    return dict.fromkeys(names, 1 / len(names))


def _factor(whole: Decision, cells: Cells, key: str, partners: list[str]) -> Factor:
    """The comparison of a factor's values, each averaged over the other factors."""
    filled = whole.evidence.filled
    scores = {
        value: weighted_sum((w, filled[x]) for x, w in _mean_of(cells, {key: value}).items())
        for value in _values(cells, key)
    }
    own = Decision(
        replace(whole.evidence, scores=scores, digests={}), whole.margin, whole.confidence
    )
    best, *others = own.ranking
    leads = {value: own.lead(best, value).mean for value in others}
    beaten = [x for x in others if leads[x] > 0 and own.outcome(best, x, own.alpha) == "better"]
    widest = max((own.largest_lead(*pair) for pair in itertools.permutations(scores, 2)), default=0)
    matters: bool | None = None
    said = f"No effect of {key} is shown. Its values differ by at most {bound(widest)}."
    if partners and not beaten:
        said = f"The effect of {key} depends on {joined(partners)}."
    elif beaten:
        matters, lead = True, leads[beaten[0]]
        said = f"{key} matters: {best} beats {beaten[0]} by {rounded(lead, 2)}"
        said += ", which is within the margin." if lead <= own.margin else "."
    elif widest <= own.margin:
        matters, said = (
            False,
            f"{key} does not matter: its values differ by at most {bound(widest)}.",
        )
    return {
        "matters": matters,
        "best": best,
        "regret": own.regrets[best],
        "leads": leads,
        "interacts_with": partners,
        "statement": said,
    }


def _interacting(decision: Decision, cells: Cells) -> Iterator[tuple[str, str]]:
    """The pairs of factors in which one changes a difference between two values of the other."""
    contrasts = {
        (first, second): [
            {
                name: sign * weight
                for sign, x, y in ((1, a, c), (-1, a, d), (-1, b, c), (1, b, d))
                for name, weight in _mean_of(cells, {first: x, second: y}).items()
            }
            for a, b in itertools.combinations(_values(cells, first), 2)
            for c, d in itertools.combinations(_values(cells, second), 2)
        ]
        for first, second in itertools.combinations(next(iter(cells.values())), 2)
    }
    alpha = (1 - decision.confidence) / 2 / max(sum(map(len, contrasts.values())), 1)
    for pair, own in contrasts.items():
        changes = map(decision.evidence.contrast, own)
        if any(outcome_of(change, alpha, decision.margin) == "better" for change in changes):
            yield pair
