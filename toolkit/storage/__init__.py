"""What runs and sweeps keep on disk: typed records, checkpoints, journals and their formats.

The names here load without NumPy. `checkpoint` and `stored_run` need it, and are imported apart.
"""

from toolkit.storage.config_file import to_yaml
from toolkit.storage.folders import Folder, RunFolder, SweepFolder, claim_folder, folders_under
from toolkit.storage.formats import FORMAT, checksum
from toolkit.storage.journal import NOT_METRICS, Journal, LossLog, finite, journal_lines, last_line
from toolkit.storage.locks import locked
from toolkit.storage.records import ENDED, DataRecord, Invocation, Result, RunRecord, UploadRecord
from toolkit.storage.sweep_records import Summary, SweepRecord, SweepState, Trial
