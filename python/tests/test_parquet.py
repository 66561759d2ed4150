"""Parquet gives the fit of the same table as CSV, whichever program wrote it and however it is partitioned."""

import datetime
import io
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import downslope


@pytest.fixture
def coefficients(command):
    def run(*arguments):
        return json.loads(command("train", *arguments, "--target", "y", "--json"))["coefficients"]

    return run


@pytest.fixture
def predictions(command):
    def run(*arguments):
        return pd.read_csv(io.StringIO(command("predict", *arguments)))["prediction"].to_numpy()

    return run


@pytest.fixture
def frame():
    frame = pd.DataFrame({"x": [1.0, 2, 4, 3, 7, 5], "city": ["a b", "c", "c", "a b", "c", "a b"]})
    frame["year"] = [2020, 2020, 2021, 2021, 2023, 2023]
    return frame.assign(y=2 * frame.x + 3 * (frame.city == "c") + 0.5 * frame.year)


EXPECTED = {"x": 2, "city=c": 3, "year": 0.5}


@pytest.mark.parametrize("writer", ["named", "two levels", "dask", "dask, then polars"])
def test_an_index_is_no_feature(coefficients, frame, tmp_path, writer):
    labels = [9, 1, 4, 30, 2, 8]
    if writer == "named":
        frame.set_axis(pd.Index(labels, name="id")).to_parquet(tmp_path / "data")
        assert set(coefficients("data", "--features", "x,id")) == {"x", "id"}
    elif writer == "two levels":
        frame.set_axis(pd.MultiIndex.from_arrays([labels[::-1], labels])).to_parquet(tmp_path / "data")
    else:
        dd.from_pandas(frame, npartitions=1).to_parquet(tmp_path / "parts")
        (tmp_path / "parts/part.0.parquet").rename(tmp_path / "data")
        if writer != "dask":
            pl.read_parquet(tmp_path / "data").write_parquet(tmp_path / "data")
    assert coefficients("data") == pytest.approx(EXPECTED)


@pytest.mark.parametrize("writer", ["pandas", "dask", "polars"])
def test_a_partitioned_folder_is_one_table(coefficients, predictions, frame, tmp_path, writer):
    keys, folder = ["city", "year"], tmp_path / "data"
    if writer == "pandas":
        frame.to_parquet(folder, partition_cols=keys)
    elif writer == "dask":
        dd.from_pandas(frame, npartitions=2).to_parquet(folder, partition_on=keys, write_metadata_file=True)
    else:
        pl.from_pandas(frame).write_parquet(folder, partition_by=keys)
    assert coefficients("data", "-o", "model.json") == pytest.approx(EXPECTED)
    assert coefficients(*sorted(folder.rglob("*.parquet"))) == pytest.approx(EXPECTED)
    assert_allclose(predictions("model.json", "data/city=c"), frame.y[frame.city == "c"])


def test_a_categorical_partition_key_stays_categorical(coefficients, frame, tmp_path):
    frame.astype({"year": "category"}).to_parquet(tmp_path / "data", partition_cols=["year"])
    assert coefficients("data") == pytest.approx({"x": 2, "city=c": 3, "year=2021": 0.5, "year=2023": 1.5})


WAITS = [datetime.timedelta(seconds=seconds) for seconds in (0, 1, 3)]
TIMES = [datetime.time(hour) for hour in (0, 6, 18)]


@pytest.mark.parametrize(
    ("values", "kind", "slope"),
    [
        *((WAITS, pa.duration(unit), 2) for unit in ("s", "ms", "us", "ns")),
        *((TIMES, kind, 8) for kind in (pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns"))),
    ],
)
def test_times_and_durations_have_one_unit(coefficients, predictions, tmp_path, values, kind, slope):
    table = pa.table({"x": pa.array(values, kind), "y": [0.0, 2.0, 6.0]})
    pq.write_table(table, tmp_path / "arrow")
    table.to_pandas().to_parquet(tmp_path / "pandas")
    pl.from_arrow(table).write_parquet(tmp_path / "polars")
    assert coefficients("arrow", "-o", "model.json") == pytest.approx({"x": slope})
    for name in ("pandas", "polars"):
        assert_allclose(predictions("model.json", name), [0, 2, 6], atol=1e-12)
    for frame in (table.to_pandas(), pl.from_arrow(table)):
        assert_allclose(downslope.load(tmp_path / "model.json").predict(frame), [0, 2, 6], atol=1e-12)


def test_a_model_of_format_version_2_keeps_its_stored_units(predictions, tmp_path, penguins):
    model = json.loads((penguins.parents[1] / "tests/models/version-3.json").read_text())
    model["version"], model["columns"][0]["type"] = 2, "number"
    del model["conventions"]["converts_time_units"]
    (tmp_path / "old.json").write_text(json.dumps(model))
    downslope.load(tmp_path / "old.json").save(tmp_path / "again.json")
    table = pa.table({"start": pa.array([3], pa.time64("us")), "wait": pa.array([10], pa.duration("ms"))})
    pq.write_table(table, tmp_path / "data")
    for name in ("old.json", "again.json"):
        assert_allclose(predictions(name, "data"), [1 + 8 * 3 + 0.5 * 10])


@pytest.mark.parametrize(
    "texts",
    [
        ["1.5", "2.5", "NA", "4.5", "0.5"],
        ["1,5", "2,5", None, "4,5", "0,5"],
        ["True", "false", None, "TRUE", "False"],
        ["2024-02-28", "2024-02-29", "", "2024-03-02", "2024-03-09"],
    ],
)
def test_text_is_read_as_in_csv(coefficients, predictions, tmp_path, texts):
    frame = pd.DataFrame({"x": texts, "y": [1, 3, 5, 8, 2]})
    frame.to_parquet(tmp_path / "data.parquet", row_group_size=2)
    frame.to_csv(tmp_path / "data.csv", index=False)
    expected = coefficients("data.csv", "-o", "model.json")
    assert list(expected) == ["x"]
    assert coefficients("data.parquet") == expected
    assert_allclose(predictions("model.json", "data.parquet"), predictions("model.json", "data.csv"))


def test_declared_levels_stay_levels(coefficients, command, tmp_path):
    pl.DataFrame({"g": pl.Series(["1", "7"], dtype=pl.Categorical), "r": ["EU", "NA"], "y": [0, 5]}).write_parquet(
        tmp_path / "data"
    )
    assert coefficients("data", "--features", "g") == pytest.approx({"g=7": 5})
    assert coefficients("data", "--features", "r") == pytest.approx({"r=NA": 5})
    pl.DataFrame({"x": ["$5.00", "$6.50"], "y": [0, 5]}).write_parquet(tmp_path / "data")
    assert "not a plain number" in command("train", "data", "--target", "y", status=1)


def test_booleans_as_levels_match_those_of_csv(coefficients, predictions, command, tmp_path):
    frame = pd.DataFrame({"on": [True, False, True], "y": [5, 2, 5]})
    frame.to_parquet(tmp_path / "data.parquet")
    frame.to_csv(tmp_path / "data.csv", index=False)
    assert coefficients("data.parquet", "--categorical", "on") == pytest.approx({"on=true": 3})
    coefficients("data.csv", "--categorical", "on", "-o", "model.json")
    assert_allclose(predictions("model.json", "data.parquet", "--unseen", "error"), frame.y)
    assert "\nfalse," in command("predict", "model.json", "data.parquet", "--keep", "on")


@pytest.mark.parametrize(
    ("values", "marker"),
    [
        *((np.array([1, 2, -999.9, 3, 5], dtype), "-999.9") for dtype in ("f2", "f4", "f8")),
        (["1", "2", "-999.90", "3", "5"], "-999.9"),
        (
            [
                *(datetime.date(2024, 1, day) for day in (1, 2)),
                datetime.date(1900, 1, 1),
                *(datetime.date(2024, 1, day) for day in (3, 5)),
            ],
            "1900-01-01",
        ),
    ],
)
def test_markers_match_every_type(coefficients, tmp_path, values, marker):
    pq.write_table(pa.table({"x": values, "y": [2, 4, 5, 6, 10]}), tmp_path / "data")
    assert coefficients("data", "--missing-values", marker) == pytest.approx({"x": 2})


def test_a_listed_marker_is_missing_in_text_and_in_frames(coefficients, tmp_path):
    frame = pd.DataFrame({"g": ["a", "b", "none", "a", "b", "a"], "x": np.float32([1, 1, 1, 2, 2, -999.9])})
    frame.assign(y=[2, 5, 0, 4, 7, 0]).to_parquet(tmp_path / "data")
    flags = ["--missing-values", "none,-999.9", "--missing", "drop", "-o", "model.json"]
    assert coefficients("data", *flags) == pytest.approx({"g=b": 3, "x": 2})
    assert_allclose(downslope.load(tmp_path / "model.json").predict(frame), [2, 5, np.nan, 4, 7, np.nan])
