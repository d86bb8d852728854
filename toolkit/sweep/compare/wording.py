"""The sentences in which a comparison gives its decision."""

from collections.abc import Mapping, Sequence
from decimal import ROUND_CEILING, Context
from typing import Any

from toolkit.storage.sweep_records import SweepRecord
from toolkit.sweep.compare.analysis.decision import Decision
from toolkit.sweep.compare.metrics import TO_TARGET

_BASELINES = {"constant": "a constant", "linear": "a linear model", "trees": "boosted trees"}


def rounded(value: float, digits: int = 3) -> str:
    """A number with so many significant digits, written out."""
    return f"{float(f'{value:.{digits}g}'):,.10g}"


def bound(value: float) -> str:
    """An upper bound, rounded up so that it still holds."""
    return rounded(float(Context(2, ROUND_CEILING).create_decimal(repr(float(value)))))


def joined(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def statement(decision: Decision) -> str:
    """The decision in a few sentences, which also say if the recommended candidate may diverge."""
    lost = decision.evidence.diverged[decision.ranking[0]]
    caveat = f" But it diverged in {lost.sum()} of {lost.size} runs."
    return _recommendation(decision) + (caveat if decision.recommended and lost.any() else "")


def _recommendation(decision: Decision) -> str:
    first, *others = decision.ranking
    if decision.regret is None:
        return "There is nothing to recommend. Every candidate diverged in every run."
    rivals = [name for name in others if name not in decision.unstable]
    if not rivals:
        diverging = f"{others[0]} diverges" if len(others) == 1 else "the others diverge"
        return f"Use {first}. It is the best, since {diverging}."
    sure = f"on {decision.evidence.metric}, with {100 * decision.confidence:g}% confidence"
    margin = f"the margin of {decision.margin:,.10g}"
    if decision.contenders == [first]:
        gap = decision.lead(first, rivals[0]).mean
        lead = f"and leads {rivals[0]} by {rounded(gap, 2)}"
        if gap <= decision.margin:
            lead = f"but its lead of {rounded(gap, 2)} over {rivals[0]} is within {margin}"
        return f"Use {first}. It is the best {sure}, {lead}."
    behind = f"at most {bound(decision.regret)} behind the best {sure}"
    if decision.is_decided:
        return f"Use {first}. It is {behind}, which is within {margin}."
    said = f"Undecided: for now, use {first}. It is {behind}, which exceeds {margin}."
    if (leader := decision.contenders[0]) != first:
        wider = bound(decision.regrets[leader])
        said += f" {leader} has the best mean, but may be up to {wider} behind."
    return said


def so_far(decision: Decision) -> str:
    """The state of a comparison that is about to add runs."""
    return (
        f"{decision.recommended} is at most {bound(decision.regret or 0)} behind the best, and "
        f"the margin is {decision.margin:,.10g}. Adding runs of {joined(decision.contenders)}."
    )


def pair_statement(pair: Mapping[str, Any], margin: float) -> str:
    """What the comparison of two candidates shows."""
    first, second = pair["first"], pair["second"]
    if pair["difference"] is None:
        lost = f"{first} is better than {second}, which diverges."
        return lost if pair["ahead"] else f"{first} and {second} both diverge."
    if pair["outcome"] == "equivalent":
        return f"{first} and {second} are equivalent within {margin:,.10g}."
    if pair["outcome"] == "cannot tell":
        most = bound(max(-pair["low"], pair["high"]))
        return f"Cannot tell {first} and {second} apart. They differ by at most {most}."
    gap, behind = abs(pair["difference"]), second if pair["ahead"] == first else first
    qualifier = ", which is within the margin" if gap <= margin else ""
    return f"{pair['ahead']} is better than {behind}, by {rounded(gap)}{qualifier}."


def failure_notes(decision: Decision) -> list[str]:
    """A sentence for each candidate with runs that diverged, or that missed the target."""
    evidence, said = decision.evidence, []
    for name in decision.ranking if decision.recommended else ():
        lost = evidence.diverged[name]
        runs = f"diverged in {lost.sum()} of {lost.size} runs"
        if name in decision.unstable:
            said.append(f"{name} is out: it {runs}.")
        elif lost.any():
            said.append(f"{name} {runs}. Each counts as the worst run on its split.")
        if missed := evidence.misses.get(name):
            said.append(
                f"{name} missed the target in {missed} of {lost.size} runs. Each miss counts as "
                "twice the longest run."
            )
    return said


def against_baselines(name: str, baselines: Mapping[str, Mapping[str, Any]]) -> str:
    """How a candidate stands against the baselines."""
    verbs = {
        "better": "beats {} by {}",
        "worse": "is behind {} by {}",
        "equivalent": "is level with {}",
        "cannot tell": "cannot be told from {}",
    }
    clauses = [
        verbs[each["outcome"]].format(_BASELINES[model], rounded(abs(each["difference"]), 2))
        for model, each in reversed([*baselines.items()])
    ]
    return f"{name} {joined(clauses)}."


def scope(
    record: SweepRecord, metric: str, splits: int, trials: int, afterwards: Sequence[str]
) -> str:
    """What a decision covers, and what it leaves out. Each search has tried `trials` settings."""
    assert record.comparison
    sources, untuned = ["seeds"], [name for name, own in record.spaces.items() if not own]
    settings = "these settings, as given"
    if trials > 1:
        is_nested = len(record.comparison.splits) > 1
        sources += ["the luck of tuning"] * is_nested
        settings = "these candidates, tuned on each split" if is_nested else "these tuned settings"
        settings += f" ({joined(untuned)} as given)" if untuned else ""
    over = f"{splits} splits" if splits > 1 else "one split"
    if metric not in TO_TARGET:
        sources.insert(0, "the choice of held-out rows")
        over += f" with {record.comparison.tested_rows:,} held-out rows"
        over += " each" if len(record.repeats) > 1 and len(record.comparison.splits) == 1 else ""
    said = [f"This covers {settings}, over {over}. The bound allows for {joined(sources)}."]
    if metric.startswith("val/"):
        said.append("Without test scores, these are of the validation data, which flatters them.")
    if afterwards:
        were = "were" if len(afterwards) > 1 else "was"
        said.append(
            f"{joined(afterwards)} {were} chosen afterwards, which the confidence does not allow "
            "for."
        )
    if "study.metric" in afterwards:
        said.append(f"The checkpoints were still picked by {record.metric}.")
    return " ".join(said)
