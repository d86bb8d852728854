"""What runs and studies give in Python."""

import functools
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from toolkit.api import notebook
from toolkit.api.load import load
from toolkit.config.overrides import is_literal
from toolkit.storage import Result, Summary, SweepFolder
from toolkit.storage.journal import journal_lines
from toolkit.sweep.results.scores import result_of
from toolkit.sweep.results.summary import flat_row
from toolkit.tracking.lookup import find_run

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class RunResult(Result):
    """The `Result` of a run that this process has trained, and whose code it therefore trusts."""

    _is_trusted: ClassVar[bool] = True

    @property
    def history(self) -> "pd.DataFrame":
        """The logged metrics, with a row for each step that has any. The others are NaN there."""
        import pandas as pd

        lines = pd.DataFrame(journal_lines(find_run(self.path).journal))
        lines = lines.drop(columns=["format", "time"], errors="ignore")
        return lines.groupby("step").last() if len(lines) else lines.rename_axis("step")

    def predictions(self, split: str = "test", *, inputs: bool = True) -> "pd.DataFrame":
        """The best checkpoint's predictions for the run's own rows. See `TrainedModel`."""
        return load(self.path, trust_code=self._is_trusted).predictions(split, inputs=inputs)

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        return notebook.run_as_html(self)


class StoredRunResult(RunResult):
    """The result of a stored run, whose own code may not be imported."""

    _is_trusted = False


@dataclass(frozen=True, repr=False)
class StudyResult:
    """The result of a grid, a search or a comparison. `summary` is the content of summary.json.

    `status` is finished, or failed if any trial did. A loaded study may also be interrupted or
    running. `trust_code` lets the `best` run import code that is not built in.
    """

    path: Path
    status: str
    summary: Summary
    trust_code: bool = field(default=False, compare=False, kw_only=True)

    @property
    def verdict(self) -> dict[str, Any] | None:
        """A comparison's conclusion, or with several tasks their `overall` ranking. Else None."""
        found = self.summary.get("verdict") or self.summary.get("overall")
        return dict(found) if found else None

    @property
    def recommended(self) -> str | None:
        """The candidate to use. For a grid or a search, the overrides of its best setting."""
        if self.summary["kind"] == "compare":
            return self.verdict and self.verdict.get("recommended", self.verdict.get("winner"))  # type: ignore[return-value]
        best = self.summary["best"]
        return None if best is None else self.summary["trials"][best]["setting"]

    @property
    def best(self) -> RunResult | None:
        """The best run of what is recommended. With several tasks there is none."""
        if (best := self.summary["best"]) is None:
            return None
        found = result_of(folder := SweepFolder(self.path), folder.read_trial(best))
        return (RunResult if self.trust_code else StoredRunResult)(**vars(found))

    @functools.cached_property
    def trials(self) -> "pd.DataFrame":
        """The rows of trials.csv: each trial's status, overrides and metrics."""
        import pandas as pd

        frame = pd.DataFrame(map(flat_row, self.summary["trials"]))
        for key in (x for x in frame if isinstance(x, str) and ("." in x or x == "seed")):
            with suppress(ValueError, TypeError):  # An override's value is text.
                frame[key] = frame[key] if is_literal(key) else pd.to_numeric(frame[key])
        return frame

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"StudyResult('{self.path}': {self.status}, recommended {self.recommended!r})"

    def _repr_html_(self) -> str:
        return notebook.study_as_html(self.path, self.status, self.summary)
