"""Choosing the settings that a list of runs shows: those in which the runs differ."""

from collections.abc import Collection, Iterable, Mapping, Sequence

_MOST = 6
_CHOICES = ("optimizer", "model", "loss", "scheduler", "backend", "data")
# These follow from other settings, or say how a study or the machine has carried a run out.
_INCIDENTAL = (
    *("trainer.monitor", "trainer.baselines", "trainer.score_test", "trainer.thresholds"),
    *("trainer.earlier_steps", "backend.threads"),
)


def typed_keys(words: Iterable[str]) -> set[str]:
    """The keys of the overrides that the user typed, given the words of some commands."""
    return {word.lstrip("'+~").partition("=")[0] for word in words}


def varied_settings(runs: Sequence[Mapping[str, str]], typed: Collection[str]) -> list[str]:
    """The params that differ between runs, with the most telling first.

    Choices come first, and then the keys that were `typed` as overrides. Any other setting counts
    only if it differs under one choice: another optimizer has other settings anyway.
    """

    def count(key: str) -> int:
        return len({run.get(key) for run in runs})

    def differs(key: str) -> bool:
        if key in typed or key in _CHOICES:
            return count(key) > 1
        group = key.partition(".")[0] if "." in key else ""
        # The data set has a column of its own, and much of its section follows from it.
        owners = (group, "data.path") if group == "data" else (group,)
        seen = {(*map(run.get, owners), run[key]) for run in runs if key in run}
        return key not in _INCIDENTAL and len(seen) > len({each[:-1] for each in seen})

    keys = sorted({key for run in runs for key in run})
    choices = [key for key in _CHOICES if key in keys]
    # Seeds and splits only repeat a setting.
    keys.sort(key=lambda key: (key not in typed, key.startswith(("seed", "data.")), -count(key)))
    return [key for key in dict.fromkeys([*choices, *keys]) if differs(key)][:_MOST]
