"""X, y, weights and offsets from one Dask frame stay row for row, whatever that frame's lineage."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.metrics import r2_score, roc_auc_score

import downslope

FEATURES = ["a", "b"]
LINEAGES = {
    "merge": lambda files: files["left"].merge(files["right"], on="id"),
    "sort_values": lambda files: files["whole"].sort_values("key"),
    "shuffle": lambda files: files["whole"].shuffle("key"),
    "set_index": lambda files: files["whole"].set_index("key"),
    "groupby": lambda files: files["whole"].groupby("id").first(split_out=3).fillna(0),
}


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.standard_normal((2000, 4)), columns=[*FEATURES, "offset", "noise"])
    table = table.assign(id=random.permutation(2000), key=random.integers(40, size=2000))
    y = 2 * table.a - 3 * table.b + table.offset + table.noise
    return table.assign(y=y, weight=np.exp(table.noise / 2), label=np.where(y > 0, "up", "down"))


@pytest.fixture(scope="module")
def files(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    right = table[["id", "b", "weight"]].sample(frac=1, random_state=0).reset_index(drop=True)
    parts = {"whole": table, "left": table.drop(columns=["b", "weight"]), "right": right}
    for name, part in parts.items():
        dd.from_pandas(part, npartitions=16).to_parquet(folder / name, compute_kwargs={"scheduler": "sync"})
    return {name: dd.read_parquet(folder / name) for name in parts}


@pytest.fixture(params=["no client", "client"])
def scheduler(request):
    if request.param == "client":
        request.getfixturevalue("client")


@pytest.mark.parametrize("lineage", LINEAGES)
def test_fit_score_and_predict_pair_the_rows(table, files, scheduler, lineage):
    frame, targets = LINEAGES[lineage](files), table.y - table.offset
    theirs = linear_model.LinearRegression().fit(table[FEATURES], targets, table.weight)
    ours = downslope.LinearRegression().fit(frame[FEATURES], frame.y, frame.weight, offset=frame.offset)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)

    predictions = ours.predict(table[FEATURES], offset=0)
    found = ours.score(frame[FEATURES], frame.y, frame.weight, offset=frame.offset)
    assert_allclose(found, r2_score(targets, predictions, sample_weight=table.weight))
    found = ours.predict(frame[FEATURES], offset=frame.offset).compute()
    assert_allclose(np.sort(found), np.sort(predictions + table.offset))


def test_classifiers_pair_the_rows(table, files, scheduler):
    frame = LINEAGES["merge"](files)
    theirs = linear_model.LogisticRegression(tol=1e-10).fit(table[FEATURES], table.label)
    ours = downslope.LogisticRegression().fit(frame[FEATURES], frame.label)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    assert ours.score(frame[FEATURES], frame.label) == theirs.score(table[FEATURES], table.label)

    searched = downslope.LogisticRegressionCV(Cs=[1.0], scoring="roc_auc").fit(table[FEATURES], table.label)
    expected = roc_auc_score(table.label, theirs.decision_function(table[FEATURES]))
    assert_allclose(searched.score(frame[FEATURES], frame.label), expected)


def test_columns_that_were_partitioned_anew_stay_paired(table, files, scheduler):
    frame = LINEAGES["shuffle"](files)
    ours = downslope.LinearRegression().fit(frame[FEATURES].repartition(npartitions=3), frame.y)
    assert_allclose(ours.coef_, linear_model.LinearRegression().fit(table[FEATURES], table.y).coef_, atol=1e-6)


@pytest.mark.parametrize("lineage", ["merge", "sort_values"])
@pytest.mark.parametrize("method", [None, "tasks"])
def test_arrays_from_separate_shuffles_are_refused(table, files, scheduler, lineage, method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        frame = LINEAGES[lineage](files)
        for x in (frame[FEATURES].to_dask_array(), frame[FEATURES]):
            with pytest.raises(ValueError, match="persist the frame"):
                downslope.LinearRegression().fit(x, frame.y.to_dask_array())
        frame = frame.persist()
    ours = downslope.LinearRegression().fit(frame[FEATURES].to_dask_array(), frame.y.to_dask_array())
    assert_allclose(ours.coef_, linear_model.LinearRegression().fit(table[FEATURES], table.y).coef_, atol=1e-6)


def test_arrays_that_are_indexed_alike_are_accepted(table):
    rows = np.random.default_rng(0).permutation(len(table))
    x, y = (da.from_array(table[columns].to_numpy(), chunks=500)[rows] for columns in (FEATURES, "y"))
    expected = linear_model.LinearRegression().fit(table[FEATURES], table.y).coef_
    assert_allclose(downslope.LinearRegression().fit(x, y).coef_, expected, atol=1e-6)
