"""Every command and example of the README and of docs/ is run.

A page's blocks run in order, in one empty folder:

- `sh`: each line, split into words by bash. Training is shortened by added overrides.
- `python` whose first line is `# NAME.py`: written there. A later block must use it.
- `yaml` whose first line is `# FILE, run with: COMMAND`: written there, and the command is run.
- Any other `python`: run, with the names of the page's earlier blocks.
- `text`: not run. It is for output, and for commands that need a GPU, a cluster or a server.

Files that the examples name come from `FILES`, and the folder `RUN` from `RUNS`.
"""

import json
import os
import re
import runpy
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import toolkit
from toolkit.api import overrides
from toolkit.cli.main import COMMANDS, main

ROOT = Path(__file__).parents[1]
PAGES = {file.stem: file for file in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCE = re.compile(r"^( *)(```+|~~~+)(.*?)\n(.*?)^\1\2$", re.DOTALL | re.MULTILINE)
FILE_COMMENT = re.compile(r"# ([\w/]+\.(?:py|yaml))(?:, run with: (.+))?\n")
ELSEWHERE = re.compile(r"cupy|mpiexec|slurm|https?://|toolkit doctor")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def table(name, rows=120):
    """Houses, visits and penguins at once: the columns that any example names."""
    random = np.random.default_rng(0)
    columns = {
        "houses.csv": ["id", "notes", "island", "mass", "price"],
        "housing.csv": ["island", "mass", "median_house_value"],
        "visits.csv": ["patient", "mass", "cost"],
        "new.csv": ["island", "mass"],
    }.get(name, ["island", "mass", "species"])
    values = {
        "id": np.arange(rows),
        "notes": [f"note {row}" for row in range(rows)],
        "patient": random.integers(0, 30, rows),
        "island": random.choice(["Dream", "Biscoe"], rows),
        "species": random.choice(["Adelie", "Gentoo"], rows),
    } | {key: random.normal(4000, 500, rows) for key in ("mass", "price", "cost")}
    values["median_house_value"] = values["price"]
    pd.DataFrame(values)[columns].to_csv(name, index=False)


def arrays(name):
    x, y = np.random.default_rng(0).normal(size=(60, 5)), np.arange(60) % 2
    if name.endswith(".npz"):
        np.savez(name, x=x, y=y)
    else:
        np.save(name, x if name == "x.npy" else y)


def images(name):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 12, 12, 3), np.uint8)
    folder = Path(name).stem
    paths = [Path(folder, f"{folder}_{k % 2}", f"{k}.png") for k in range(len(pixels))]
    for path, each in zip(paths, pixels, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(each).save(path)
    if name.endswith(".csv"):
        pd.DataFrame({"file": paths, "age": np.arange(len(paths)) + 0.5}).to_csv(name, index=False)


FILES = {
    **dict.fromkeys(["housing.csv", "houses.csv", "visits.csv", "labelled.csv", "new.csv"], table),
    **dict.fromkeys(["spectra.npz", "x.npy", "y.npy"], arrays),
    **dict.fromkeys(["pets", "birds", "photos.csv"], images),
    "play.txt": lambda name: Path(name).write_text("ROMEO: Is the day so young?\n" * 40),
    "old/": lambda name: Path(name).mkdir(),
}
PENGUINS = "data=table data.path=labelled.csv data.target=species"
RUNS = {
    "runs": PENGUINS,
    "export": PENGUINS,
    "predicting": f"{PENGUINS} tracking.enabled=true",
    "models": "data=text data.path=play.txt data.context=16 model.width=16 model.layers=1",
}
# Uploading costs seconds a command, and compiling more, so they are on where they are the subject.
TRACKED, FUSED = {"mlflow"}, {"tutorial"}
SMALLER = {
    "tune": ["study.trials=3"],
    "compare": ["study.trials=1", "study.seeds=2", "study.splits=2"],
}


def blocks_of(page):
    """The language and the text of each fenced block."""
    return [(each[3], each[4]) for each in FENCE.finditer(PAGES[page].read_text())]


def lines_of(script):
    lines = script.replace("\\\n", " ").splitlines()
    return [line.strip() for line in lines if line.strip() and not line.startswith("#")]


def words_of(line):
    """As bash reads them, so that a missing quote fails here too."""
    script = "printf '%s\\0' " + line.removesuffix("&")
    done = subprocess.run(["bash", "-uc", script], capture_output=True, text=True, check=True)
    return done.stdout.split("\0")[:-1]


class Reader:
    """Follows one page. A line of `sh` goes to the method `run_<its program>`."""

    def __init__(self, page, write, monkeypatch, stack):
        self.page, self.write, self.monkeypatch, self.stack = page, write, monkeypatch, stack
        self.names, self.server, self.ports = {}, None, {}
        run, compare = toolkit.run, toolkit.compare

        def short_run(given, **rest):
            return run(self.shortened("train", overrides.lines_of(given)), **rest)

        def short_compare(given, **rest):
            added = self.shortened("compare", list(given))[len(given) :]
            return compare(given | dict(line.split("=") for line in added), **rest)

        monkeypatch.setattr(toolkit, "run", short_run)
        monkeypatch.setattr(toolkit, "compare", short_compare)

    def follow(self):
        blocks = [each for each in blocks_of(self.page) if each[0] != "text"]
        code = "".join(text for _, text in blocks) + RUNS.get(self.page, "")
        for name, make in FILES.items():
            if re.search(rf"(?<![\w./]){re.escape(name)}(?![\w.])", code):
                make(name)
        if self.page in RUNS:
            self.shell(f"toolkit {RUNS[self.page]} hydra.run.dir=RUN")
        for language, text in blocks:
            if language == "sh":
                self.shell(text)
            elif file := FILE_COMMENT.match(text):
                self.write(file[1], text)
                self.shell(file[2] or "")
            else:
                exec(text, self.names)

    def shell(self, script):
        for line in lines_of(script):
            print(f"$ {line}")
            program, *words = words_of(line)
            getattr(self, f"run_{program}")(words)

    def shortened(self, command, words):
        given = {word.partition("=")[0] for word in words}
        usual = [f"tracking.enabled={self.page in TRACKED}", f"backend.fused={self.page in FUSED}"]
        if command != "lr-find" and not given & {"trainer.epochs", "trainer.steps", "debug"}:
            usual.append("trainer.steps=2" if "data=images" in words else "trainer.steps=20")
        added = [each.lower() for each in usual if each.partition("=")[0] not in given]
        return [*words, *added, *SMALLER.get(command, ())]

    def run_toolkit(self, words):
        command = words[0] if words and words[0] in COMMANDS else "train"
        assert command != "doctor", "It starts mpiexec, so show it in a text block."
        if command == "ui":
            # `make test-wheel` starts this very command, finds a run in it, and stops it.
            assert words == ["ui"]
            assert '"ui", "--no-browser"]' in (ROOT / ".ci" / "check_dashboard.py").read_text()
            return
        if command in ("train", "tune", "compare", "lr-find"):
            words = self.shortened(command, words)
        elif command == "resume":
            words = [re.sub(r"^study.budget=.*", "study.budget=1s", word) for word in words]
        elif command == "gradcheck":
            words = [*words, "backend.fused=false", "--elements=0"]
        assert main(words) == 0

    def run_make(self, words):
        subprocess.run(["make", "-n", *words], cwd=ROOT, check=True)

    def run_python(self, words):
        [script] = words
        runpy.run_path(script, run_name="__main__")

    def run_export(self, words):
        for word in words:
            self.monkeypatch.setenv(*word.split("=", 1))

    def run_mlflow(self, words):
        """A server on loopback, on a free port in place of the page's, until the page ends."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.ports[words[words.index("-p") + 1]] = str(free.getsockname()[1])
        run_id = json.loads(Path("RUN/mlflow.json").read_text())["run_id"]
        words = [self.ports.get(word, word).replace("RUN_ID", run_id) for word in words]
        self.monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        self.server = self.stack.enter_context(
            subprocess.Popen(["mlflow", *words], process_group=0)
        )
        self.stack.callback(stop, self.server)

    def run_curl(self, words):
        address, *flags = words
        port, path = re.fullmatch(r"127\.0\.0\.1:(\d+)(/\w+)", address).groups()
        flags = dict(zip(flags[::2], flags[1::2], strict=True))
        assert flags.keys() == {"-H", "-d"}
        server, deadline = f"http://127.0.0.1:{self.ports[port]}", time.monotonic() + 180
        while not answers(f"{server}/ping"):
            assert self.server.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.3)
        headers = dict([flags["-H"].split(": ")])
        request = urllib.request.Request(server + path, flags["-d"].encode(), headers)
        with DIRECT.open(request, timeout=60) as response:
            assert json.load(response)["predictions"]


def answers(url):
    with suppress(OSError), DIRECT.open(url, timeout=5):
        return True
    return False


def stop(server):
    with suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGKILL)


def uncovered(blocks):
    """The first line of each block, or the command, that a `Reader` would not put to the test."""
    for place, (language, text) in enumerate(blocks):
        file, later = FILE_COMMENT.match(text), "".join(x for _, x in blocks[place + 1 :])
        if language == "sh":
            yield from (x for x in lines_of(text) if not hasattr(Reader, f"run_{x.split()[0]}"))
        elif language == "text":
            commands = (x for x in lines_of(text) if re.match(r"(\$ )?(toolkit|make) \S", x))
            yield from (x for x in commands if not ELSEWHERE.search(x))
        elif language not in ("python", "yaml") or not (
            file[2] or re.search(rf"\b{Path(file[1]).stem}\b", later)
            if file
            else language == "python"
        ):
            yield text.partition("\n")[0]


@pytest.mark.parametrize("page", PAGES)
def test_every_block_is_covered(page):
    assert list(uncovered(blocks_of(page))) == []
    prose = FENCE.sub("", PAGES[page].read_text())
    assert not re.findall(r"```|~~~|\n\n {4}\S.*", prose), "Code belongs in a closed fence."


@pytest.mark.parametrize(
    "block",
    [
        ("", "toolkit\n"),
        ("bash", "toolkit\n"),
        ("sh", "pip install .\n"),
        ("text", "toolkit seed=1\n"),
        ("yaml", "seed: 1\n"),
        ("yaml", "# experiments/unused.yaml\nseed: 1\n"),
        ("python", "# unused.py\nx = 1\n"),
    ],
)
def test_a_block_that_would_not_run_is_found(block):
    assert list(uncovered([block]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(kind != "text" for kind, _ in blocks_of(page))]
)
@pytest.mark.usefixtures("fluent")
def test_the_page_runs(page, write, monkeypatch):
    with ExitStack() as stack:
        Reader(page, write, monkeypatch, stack).follow()
