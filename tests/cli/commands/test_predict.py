import csv
import logging

import pandas as pd

import toolkit
from tests.inference.shops import shop
from toolkit.cli.main import main


def test_the_command_writes_the_rows_with_their_predictions_as_text(on_shop, here, capsys):
    run, new = on_shop("kind"), shop(30, 1).assign(**{"@note": "-2+3", "prediction": "-1.5"})
    new.to_csv("new.csv", index=False)
    for name in ("out.csv", "out.parquet", "out.jsonl"):
        assert main(["predict", str(run.path), "new.csv", "-o", name]) == 0
    expected = toolkit.load(run.path).predict_frame(new)
    with (here / "out.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == [*shop().columns, "'@note", "input_prediction", *expected.columns]
    assert [row["prediction"] for row in rows] == expected.prediction.replace(
        "=1+1", "'=1+1"
    ).tolist()
    assert {(row["'@note"], row["input_prediction"]) for row in rows} == {("'-2+3", "-1.5")}
    assert [float(row["probability_b"]) for row in rows] == expected.probability_b.tolist()
    for stored in (pd.read_parquet("out.parquet"), pd.read_json("out.jsonl", lines=True)):
        pd.testing.assert_frame_equal(stored[expected.columns], expected, rtol=1e-12)
    assert main(["predict", str(run.path), "new.csv", "-o", "new.csv"]) == 2
    assert "would be lost" in capsys.readouterr().err


def test_how_a_file_was_read_is_a_note_and_no_warning(on_shop, caplog, capsys):
    run, new = on_shop("kind"), shop(30, 1)
    new.to_csv("bare.csv", index=False, header=False)
    model = toolkit.load(run.path)
    caplog.clear()
    with caplog.at_level(logging.INFO, "toolkit"):
        assert model.predict("bare.csv").tolist() == model.predict(new).tolist()
    assert caplog.messages[0].startswith("no header")
    assert main(["predict", str(run.path), "bare.csv"]) == 0
    assert capsys.readouterr().err.startswith("note: no header")
