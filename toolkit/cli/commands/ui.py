"""`toolkit ui`: open the MLflow dashboard."""

import os
import sys
import webbrowser
from collections.abc import Sequence

from toolkit.cli.arguments import Parser, parse_flags
from toolkit.cli.printing import Printer
from toolkit.config.components import read_section, require_known
from toolkit.config.compose import Composer
from toolkit.config.overrides import parse
from toolkit.config.schema import TrackingSettings
from toolkit.errors import UserError
from toolkit.tracking.dashboard.first_page import first_page
from toolkit.tracking.dashboard.server import serve
from toolkit.tracking.lookup import find_folder, find_run, store_of
from toolkit.tracking.placement import chosen_experiment
from toolkit.tracking.store import Store


def main(arguments: Sequence[str]) -> int:
    parser = Parser("ui", "Open the MLflow dashboard, on this machine only.")
    parser.words(
        "the run or the sweep to open, by its folder or its MLflow id (default: the list of the "
        "best runs), the experiment to list (default: the latest run's), and the store",
        "RUN | tracking.experiment=NAME | tracking.uri=URI",
    )
    parser.add_argument(
        "--port", type=int, help="by default the store's last one, or the first free one from 5000"
    )
    parser.switch("--no-browser", "only print the address")
    flags = parse_flags(parser, arguments)
    places = [word for word in flags.overrides if "=" not in word or os.path.exists(word)]
    if len(places) > 1:
        raise UserError(
            f"expected one run or sweep, got {len(places)}. Without any, all are listed."
        )
    overrides = [parse(line) for line in flags.overrides if line not in places]
    keys = [each.key for each in overrides]
    require_known(keys, ["tracking.uri", "tracking.experiment", "experiment"])
    tracking = read_section(TrackingSettings, Composer().draft(overrides).resolved(), "tracking")
    folder = (find_folder(places[0]) or find_run(places[0])) if places else None
    store = store_of(folder, tracking.uri) if folder else Store.named(tracking.uri)
    if store.file and not store.file.exists() and not folder:
        raise UserError(
            f"there are no runs in {store.file} yet. Train one with `toolkit`, or name a store "
            "with tracking.uri=URI."
        )
    if not store.is_server:
        print(f"Starting MLflow on {store}; Ctrl-C stops it.", flush=True)
    experiment = chosen_experiment(tracking, "tracking.experiment" in keys)
    page = first_page(store, folder, experiment, Printer().warned)
    what = "Its page is" if folder else "The best runs are"
    if store.is_server:
        _announce(str(store).rstrip("/"), flags.no_browser, page, what)
        return 0
    with serve(store, flags.port) as (address, server):
        _announce(address, flags.no_browser, page, what)
        return int(server.wait() != 0)


def _announce(address: str, no_browser: bool, page: str, what: str) -> None:
    print(f"The dashboard is at {address}", flush=True)
    if page:
        print(f"{what} at {address}{page}", flush=True)
    # Without a screen, a text browser would take over the terminal.
    has_screen = {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys()
    if (has_screen or sys.platform != "linux") and not no_browser:
        webbrowser.open(address + page)
