"""The results that runs and studies return in Python."""

import functools
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from toolkit.api import notebook
from toolkit.api.load import load
from toolkit.config.overrides import is_literal
from toolkit.storage import Result, Summary, SweepFolder, UploadRecord
from toolkit.storage.journal import journal_lines
from toolkit.sweep.results.scores import result_of
from toolkit.sweep.results.summary import flat_row
from toolkit.tracking.lookup import find_run

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class RunResult(Result):
    """The result of `toolkit.run`: a `Result` with the run's logged metrics and predictions.

    It can be passed wherever the path of a run is expected, as in `toolkit.load(result)`.
    """

    # This process has trained the run, and so has imported its code already.
    _is_trusted: ClassVar[bool] = True

    @property
    def history(self) -> "pd.DataFrame":
        """The logged metrics as a DataFrame, indexed by step, with a column for each metric.

        A metric is NaN at the steps at which it was not logged.
        """
        import pandas as pd

        lines = pd.DataFrame(journal_lines(find_run(self.path).journal))
        lines = lines.drop(columns=["format", "time"], errors="ignore")
        return lines.groupby("step").last() if len(lines) else lines.rename_axis("step")

    @property
    def run_id(self) -> str | None:
        """The id of the run in MLflow, as in `runs:/ID/model`. It is None if it is not there."""
        sent = find_run(self.path).read_if_any(UploadRecord)
        return sent.run_id if sent else None

    def predictions(self, split: str = "test", *, inputs: bool = True) -> "pd.DataFrame":
        """Predict for one split of the run's own data, with the best checkpoint.

        Args:
            split: `"train"`, `"val"` or `"test"`.
            inputs: Whether to include the input columns.

        Returns:
            A DataFrame with `row` (the position in the original data, from 0), the inputs, the
            target and the predictions.
        """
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
    """The result of `toolkit.grid`, `toolkit.tune`, `toolkit.compare` or `toolkit.load_study`.

    It can be passed wherever the path of a study is expected.
    """

    path: Path
    """The study's folder."""
    status: str
    """`finished`, or `failed` if any trial did. A loaded one may be `interrupted` or `running`."""
    summary: Summary
    """The content of `summary.json`, as a dict."""
    trust_code: bool = field(default=False, compare=False, kw_only=True)
    """Whether the `best` run may import code that is not built in."""

    @property
    def verdict(self) -> dict[str, Any] | None:
        """A comparison's conclusion, as a dict. With several tasks, it is their overall ranking.

        Its `statement` says it in words. For a single task, `regret` is an upper bound on how far
        the recommended candidate is behind the best, and `decided` is whether that is within
        `study.margin`. It is None for a grid or a search, and until a comparison has all its runs.
        """
        found = self.summary.get("verdict") or self.summary.get("overall")
        return dict(found) if found else None

    @property
    def recommended(self) -> str | None:
        """The candidate to use, as overrides, such as `"optimizer=muon"`.

        For a grid or a search, it is the configuration with the best validation score. It is None
        if there is nothing to recommend, as when every run diverged.
        """
        if self.summary["kind"] == "compare":
            return self.verdict and self.verdict.get("recommended", self.verdict.get("winner"))  # type: ignore[return-value]
        best = self.summary["best"]
        return None if best is None else self.summary["trials"][best]["setting"]

    @property
    def best(self) -> RunResult | None:
        """The `RunResult` of the recommended configuration's trial with the best validation score.

        It is None if no trial finished, and for a comparison on several tasks.
        """
        if (best := self.summary["best"]) is None:
            return None
        found = result_of(folder := SweepFolder(self.path), folder.read_trial(best))
        return (RunResult if self.trust_code else StoredRunResult)(**vars(found))

    @functools.cached_property
    def trials(self) -> "pd.DataFrame":
        """A DataFrame with each trial's status, overrides and metrics, as in `trials.csv`."""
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
