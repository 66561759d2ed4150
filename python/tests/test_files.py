"""Models pass between Python and the command line, which reads what pandas, Polars and NumPy write."""

import datetime
import decimal
import io
import json
import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import downslope


def read_predictions(text):
    return pd.read_csv(io.StringIO(text))["prediction"].to_numpy()


def test_the_command_reads_a_model_from_python(data, command, tmp_path):
    frame = pd.DataFrame(data[0], columns=list("abcdef")).assign(price=data[1])
    model = downslope.Ridge().fit(frame.drop(columns="price"), frame["price"])
    model.save(tmp_path / "model.json")
    frame.iloc[:, ::-1].to_csv(tmp_path / "data.csv")
    assert_allclose(read_predictions(command("predict", "model.json", "data.csv")), model.predict(frame.iloc[:, :6]))
    assert_allclose(
        json.loads(command("eval", "model.json", "data.csv", "--json"))["metrics"]["r2"], model.report_["metrics"]["r2"]
    )
    assert_allclose(downslope.load(tmp_path / "model.json").predict(data[0]), model.predict(frame.iloc[:, :6]))


def test_python_reads_a_model_from_the_command(command, tmp_path, penguins):
    command("train", penguins, "--target", "body_mass_g", "--categorical", "year", "-o", "model.json")
    expected = read_predictions(command("predict", "model.json", penguins))
    model = pickle.loads(pickle.dumps(downslope.load(tmp_path / "model.json")))
    for frame in (
        pd.read_csv(penguins),
        pd.read_csv(penguins).convert_dtypes(),
        pl.read_csv(penguins, null_values="NA"),
    ):
        assert_allclose(model.predict(frame), expected)
    with pytest.warns(UserWarning, match="unseen"):
        model.predict(pd.read_csv(penguins).assign(island="Atlantis"))
    with pytest.raises(ValueError, match='no column "sex"'):
        model.predict(pd.read_csv(penguins).drop(columns="sex"))
    with pytest.raises(FileNotFoundError):
        downslope.load(tmp_path / "absent.json")


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "zstd", "lz4", "brotli"])
def test_parquet_gives_the_fit_of_its_csv(command, tmp_path, penguins, compression):
    frame = pd.read_csv(penguins).astype({"island": "category"}).sample(frac=1, random_state=0)
    frame.to_parquet(tmp_path / "data.parquet", compression=compression, row_group_size=100)
    fits = [
        json.loads(command("train", path, "--target", "body_mass_g", "--json")) for path in ("data.parquet", penguins)
    ]
    assert fits[0]["coefficients"] == pytest.approx(fits[1]["coefficients"], rel=1e-12)
    assert fits[0]["rows_dropped"] == 11


DAYS = [datetime.datetime(2024, 1, 1) + datetime.timedelta(days) for days in (-1, 0, 2)]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        *(([-1, 0, 2], kind) for kind in (pa.int8(), pa.int64(), pa.float32())),
        (np.array([-1, 0, 2], dtype=np.float16), pa.float16()),
        ([2**31 - 1, 2**31, 2**31 + 2], pa.uint32()),
        ([decimal.Decimal(text) for text in ("-1.25", "-0.25", "1.75")], pa.decimal128(20, 2)),
        ([day.date() for day in DAYS], pa.date32()),
        *((DAYS, pa.timestamp(unit)) for unit in ("ms", "us", "ns")),
    ],
)
def test_parquet_types(command, tmp_path, values, kind):
    pq.write_table(pa.table({"x": pa.array(values, kind), "y": [0.0, 2.0, 6.0]}), tmp_path / "data.parquet")
    assert json.loads(command("train", "data.parquet", "--target", "y", "--json"))["coefficients"] == pytest.approx(
        {"x": 2}
    )


def test_parquet_that_cannot_be_used_is_an_error(command, tmp_path):
    pl.DataFrame({"id": [2**60 + 1, 2, 3], "tags": [[1], [], [2, 3]], "x": [1, 2, 3], "y": [2, 4, 6]}).write_parquet(
        tmp_path / "data"
    )
    assert "--ignore tags" in command("train", "data", "--target", "y", status=1)
    command("train", "data", "--target", "y", "--features", "x", "-o", "model.json")
    assert f"{2**60 + 1},2.0" in command("predict", "model.json", "data", "--keep", "id")
    (tmp_path / "cut").write_bytes((tmp_path / "data").read_bytes()[:-20])
    assert "cut is damaged" in command("train", "cut", "--target", "y", status=1)


def test_damaged_parquet_never_crashes(tmp_path, penguins, capfd):
    pd.read_csv(penguins).head(40).to_parquet(tmp_path / "data", compression=None)
    original, random = np.fromfile(tmp_path / "data", np.uint8), np.random.default_rng(0)
    statuses = set()
    for _ in range(400):
        damaged = original.copy()
        damaged[random.integers(5, 3500, 3)] = random.integers(0, 256, 3)
        damaged.tofile(tmp_path / "damaged")
        statuses.add(
            downslope._core.main(["downslope", "verify", str(tmp_path / "damaged"), "--target=year", "--device=cpu"])
        )
    assert statuses == {0, 1}
    assert "panicked" not in capfd.readouterr().err


@pytest.mark.parametrize("dtype", ["?", "u1", ">i4", "<u8", "f2", ">f4", ">f8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_types(command, tmp_path, dtype, order):
    np.save(tmp_path / "data.npy", np.array([[0, 0, 1], [1, 0, 0], [0, 1, 1], [1, 1, 0]], dtype=dtype, order=order))
    fit = json.loads(command("train", "data.npy", "--target", "c3", "--json"))
    assert fit["coefficients"] == pytest.approx({"c1": -1, "c2": 0})


@pytest.mark.parametrize(
    "array", [np.zeros((2, 2), complex), np.zeros((2, 2, 2)), np.array(["a"]), np.zeros(2, "f4,f4")]
)
def test_other_arrays_are_refused(command, tmp_path, array):
    np.save(tmp_path / "data.npy", array)
    assert "numpy.save" in command("train", "data.npy", "--target", "c1", status=1)


def test_pandas_types_in_parquet(command, tmp_path):
    waits = pd.to_timedelta([0, 1, 3, 0], unit="s").as_unit("ms")
    pd.DataFrame({"wait": waits, "g": pd.Categorical([1, 1, 1, 7]), "y": [0, 2, 6, 5]}).to_parquet(tmp_path / "data")
    fit = json.loads(command("train", "data", "--target", "y", "--json"))
    assert fit["coefficients"] == pytest.approx({"wait": 2, "g=7": 5})


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/scaling.md"])
def test_the_snippets_in_the_docs_run(page, penguins, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(r"```python\n(.*?)```", (penguins.parents[1] / page).read_text(encoding="utf-8"), re.DOTALL)
    names = {}
    exec("\n".join(snippets), names)
    assert names["model"].report_["converged"]


def test_a_saved_classifier_scores_labels_as_eval_does(command, tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3, 4], "y": ["lo", "lo", "hi", "hi"]})
    frame.to_csv(tmp_path / "data.csv", index=False)
    command("train", "data.csv", "--target", "y", "--l2", "0.01", "-o", "model.json")
    model = downslope.load(tmp_path / "model.json")
    with pytest.warns(UserWarning, match="were matched"):
        assert model.score(frame, frame.y + ".") == 1
    with pytest.raises(ValueError, match="no class of the model"):
        model.score(frame, [0, 0, 1, 1])
    for dtype in ("string", "str", object, "category"):
        with pytest.raises(ValueError, match="missing label in row 2"):
            model.score(frame, pd.Series(["lo", "lo", None, "hi"], dtype=dtype))


def test_a_saved_model_of_one_huge_index_predicts_without_all_its_coefficients(command, tmp_path):
    (tmp_path / "data").write_text("".join(f"{row % 100} {1 + row % 100}:1 60000000:{row % 7}\n" for row in range(500)))
    command("train", "data", "--loss", "multinomial", "--l2", "0.001", "--device", "cpu", "-o", "model.json")
    model = pickle.loads(pickle.dumps(downslope.load(tmp_path / "model.json")))
    x = scipy.sparse.csr_array(([1.0, 1.0, 5.0], ([0, 1, 1], [3, 42, 12345])), shape=(2, 60_000_000))
    assert model.predict(x).tolist() == [3, 42]
    assert "60000000 features" in repr(model)


@pytest.mark.parametrize("dtype", ["string", "str", object, "category"])
def test_a_missing_label_is_named(dtype):
    with pytest.raises(ValueError, match="missing label in row 2"):
        downslope.LogisticRegression().fit([[1], [2], [3], [4]], pd.Series(["a", "b", None, "a"], dtype=dtype))
