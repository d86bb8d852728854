"""`toolkit sync`: upload what MLflow does not have yet."""

import os
from collections.abc import Sequence
from pathlib import Path

from toolkit.cli.arguments import Parser, parse_flags
from toolkit.cli.summaries import dashboard, overview
from toolkit.cli.terminal import Terminal
from toolkit.config.components import require_known
from toolkit.config.overrides import parse
from toolkit.errors import UserError
from toolkit.storage import Folder, folders_under
from toolkit.tracking.lookup import find_run, store_of
from toolkit.tracking.store import Store
from toolkit.tracking.uploader import Uploader


def main(arguments: Sequence[str]) -> int:
    parser = Parser("sync", "Upload what MLflow does not have yet. Repeating it is harmless.")
    parser.words(
        "runs or folders of runs (default: outputs), and the store (default: each run's own)",
        "FOLDER | tracking.uri=URI",
        "words",
    )
    parser.switch("--trust-code", "put the runs' own code into their MLflow models")
    flags = parse_flags(parser, arguments)
    places = [word for word in flags.words if "=" not in word or os.path.exists(word)]
    settings = {each.key: each.value for each in (parse(x) for x in flags.words if x not in places)}
    require_known(settings, ["tracking.uri"])
    uri = settings.get("tracking.uri") or os.environ.get("MLFLOW_TRACKING_URI")
    chosen = Store.named(settings.get("tracking.uri")) if uri else None
    folders: list[Folder] = []
    for place in places or ["outputs"]:
        is_folder = os.path.isdir(place) or not places
        folders += folders_under(Path(place)) if is_folder else [find_run(place)]
    if not folders:
        raise UserError(f"there are no runs under {', '.join(places or ['outputs'])}.")
    with Uploader() as uploader:
        uploader.wait, trusted = None, flags.trust_code
        for folder in folders:
            uploader.watch(folder.path.resolve(), chosen or store_of(folder), trusted=trusted)
        terminal = Terminal(uploader=uploader)
        is_complete = terminal.await_upload()
    named = {Path(place).resolve() for place in places}
    named |= {folders[0].path.resolve()} if len(folders) == 1 else set()
    for store in dict.fromkeys(each.store for each in uploader.statuses.values()):
        own = [each for each in uploader.statuses.values() if each.store == store]
        sent, done = sum(each.done and each.changed for each in own), sum(each.done for each in own)
        counts = f"{sent:,} sent, {done - sent:,} there already"
        counts += f", {len(own) - done:,} not complete" if done < len(own) else ""
        terminal.line(f"{store}: {counts}")
        # A folder may hold thousands of runs, so only a run or a sweep that was named gets a link.
        rows = [row for x in own if x.done and x.folder in named for row in dashboard(x.folder)]
        terminal.unbroken_rows(rows or [("dashboard", overview(store))] * bool(done))
    return 0 if is_complete else 1
