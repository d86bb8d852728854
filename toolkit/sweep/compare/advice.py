"""What would help an undecided comparison: more seeds, more splits or more data."""

import math
from collections.abc import Callable
from dataclasses import replace

from toolkit.storage.sweep_records import Advice, ComparisonDesign
from toolkit.sweep.compare.analysis.decision import Decision
from toolkit.sweep.compare.analysis.uncertainty import Uncertainty
from toolkit.sweep.compare.metrics import TO_TARGET
from toolkit.sweep.compare.wording import rounded

_MORE_RUNS = (1.5, 2, 3, 4, 6, 10)
_MORE_ROWS = (1.5, 2, 3, 5, 10, 20, 50, 100)


def advice_of(decision: Decision, design: ComparisonDesign) -> Advice | None:
    """The first remedy that would decide the comparison, if the mean differences stayed."""
    if decision.recommended is None or decision.is_decided:
        return None

    def first(steps: tuple[float, ...], grow: Callable[[Uncertainty, float], Uncertainty]) -> float:
        for times in steps:
            leads = (grow(lead, times) for lead in decision.undecided_leads)
            if all(x.half_width(decision.alpha) - abs(x.mean) <= decision.margin for x in leads):
                return times
        return 0

    splits, seeds = decision.evidence.scores[decision.recommended].values.shape
    # With one seed on each split, the seeds' error is hidden in that of the splits. So more seeds
    # may help as much as more splits would.
    lessened = "seeds" if seeds > 1 else "splits"
    if times := first(_MORE_RUNS, lambda lead, times: lead.with_more(**{lessened: times})):
        amount = math.ceil(seeds * times) * len(design.splits)
        said = f"More runs would help: study.seeds={amount} may decide it."
        return {"more": "seeds", "amount": amount, "statement": said}
    times = first(_MORE_RUNS, lambda lead, times: lead.with_more(splits=times))
    if times and design.split_seed is not None:
        amount = math.ceil(splits * times / len(design.splits)) * len(design.splits)
        said = f"More runs would help: about {amount} splits may decide it. study.budget adds them."
        return {"more": "splits", "amount": amount, "statement": said}
    if decision.evidence.metric in TO_TARGET:
        said = "Even ten times the runs are unlikely to decide it. A wider study.margin would."
        return {"more": "seeds", "amount": None, "statement": said}
    if splits == 2 and design.split_seed is not None:
        said = "Two splits give a very wide bound. study.budget adds more, or use study.splits=4."
        return {"more": "splits", "amount": 4, "statement": said}
    said = "More runs alone are unlikely to decide it. It needs more data"
    if not (times := first(_MORE_ROWS, _with_more_rows)):
        return {"more": "data", "amount": None, "statement": f"{said}, or a wider study.margin."}
    amount = round(float(f"{design.tested_rows * times:.2g}"))
    said += f": about {rounded(amount)} held-out rows."
    return {"more": "data", "amount": amount, "statement": said}


def _with_more_rows(lead: Uncertainty, times: float) -> Uncertainty:
    """More rows also steady each run's score and each split's tuning."""
    return replace(
        lead, rows=lead.rows / times, seeds=lead.seeds / times, splits=lead.splits / times
    )
