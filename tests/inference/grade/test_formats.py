"""Draws in the forms that people have them."""

import datetime

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import answerkey as ak

MEANS = np.arange(6.0).reshape(2, 3)
RNG = np.random.default_rng(0)
W, S = RNG.normal(MEANS, size=(4, 500, 2, 3)), RNG.exponential(size=(4, 500))
FLAT = np.concatenate([W.reshape(4, 500, 6), S[..., None]], axis=2)


@pytest.fixture(scope="module")
def truth():
    with pm.Model(coords={"side": ["left", "right"], "year": [2020, 2021, 2022]}) as model:
        pm.Normal("w", MEANS, dims=("side", "year"))
        pm.Exponential("s", 1)
    return ak.exact(model)


def frame(pattern, rows, columns, chain="chain", draw="draw"):
    names = [pattern.format(i, j) for i in rows for j in columns]
    table = pd.DataFrame(FLAT.reshape(-1, 7), columns=[*names, "s"])
    table[chain], table[draw] = np.indices((4, 500)).reshape(2, -1)
    return table.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=1)


TREE = az.from_dict({"posterior": {"w": W, "s": S}})
FORMS = {
    "positions": frame("w[{},{}]", range(2), range(3)),
    "an index": frame("w[{}, {}]", range(2), range(3)).set_index(["chain", "draw"]),
    "labels": frame("w[{}, {}]", ["left", "right"], [2020, 2021, 2022]),
    "CmdStanPy": frame("w[{},{}]", [1, 2], [1, 2, 3], "chain__", "iter__"),
    "R": frame("w.{}.{}", [1, 2], [1, 2, 3], ".chain", ".iteration"),
    "az.extract": az.extract(TREE),
    "az.extract, shuffled": az.extract(TREE, num_samples=2000, random_seed=0),
    "emcee": (FLAT.swapaxes(0, 1), ["w", "s"]),
    "emcee, by scalar": (FLAT.swapaxes(0, 1)[..., ::-1], ["s", *(f"w[{i},{j}]" for i in (1, 0) for j in (2, 1, 0))]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_draws(truth, form):
    grade = ak.grade(FORMS[form], truth)
    assert grade.verdict == "agrees" and np.array_equal(grade.draws, FLAT)


def test_a_subset_of_stacked_samples_and_a_bare_array(truth):
    assert ak.grade(az.extract(TREE, num_samples=901, random_seed=0), truth).draws.shape == (1, 901, 7)
    assert ak.grade(az.extract(TREE, var_names="s"), truth, var_names="s").verdict == "agrees"
    assert np.array_equal(ak.grade(FLAT.swapaxes(0, 1), truth, var_names=["w", "s"]).draws, FLAT)


def stan_files(folder, warmup=0, newline="\n"):
    """As CmdStan writes them: the first index varies fastest, to six digits."""
    columns = "lp__,divergent__," + ",".join(f"w.{i}.{j}" for j in (1, 2, 3) for i in (1, 2)) + ",s"
    for chain, (w, s) in enumerate(zip(W, S), 1):
        rows = [f"-1,{int(i == 7)}," + ",".join(f"{x:.6g}" for x in [*w[i].T.ravel(), s[i]]) for i in range(500)]
        head = ["# method = sample (Default)", f"#     num_warmup = {warmup or 1000}"]
        head += [f"#     save_warmup = {str(bool(warmup)).lower()}", columns, *["-1,1" + ",99" * 7] * warmup]
        lines = [*head, "# Adaptation terminated", *rows, "# ", "#  Elapsed Time: 0.1 seconds", ""]
        (folder / f"fit_{chain}.csv").write_text("\n".join(lines), newline=newline)
    return sorted(folder.glob("*.csv"))


@pytest.mark.parametrize(("warmup", "newline"), [(0, "\n"), (150, "\r\n")])
def test_cmdstan_files(truth, tmp_path, warmup, newline):
    grade = ak.grade(stan_files(tmp_path, warmup, newline), truth)
    assert grade.verdict == "agrees" and grade.diagnostics["divergences"] == 4
    np.testing.assert_allclose(grade.draws, FLAT, rtol=1e-5)


def test_a_file_that_is_cut_short_is_no_fault_of_the_sampler(truth, tmp_path):
    files = stan_files(tmp_path)
    files[2].write_text(files[2].read_text().rpartition(",")[0])
    with pytest.raises(ak.BadInput, match=r"fit_3\.csv is cut short"):
        ak.grade(files, truth)


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        (FORMS["positions"][1:], "same number of draws"),
        (FORMS["positions"].drop(columns="w[1,1]"), "w has no full array"),
        (FORMS["positions"].drop(columns="chain"), "same draw"),
        (FORMS["positions"].assign(s="text"), "not numbers"),
        (frame("w[{}, {}]", ["left", "middle"], [2020, 2021, 2022]), "label side as"),
        ((FLAT, ["w", "s"]), "step, walker"),
        ((FLAT.swapaxes(0, 1), ["w"]), "7 parameters"),
        (FLAT, "array, names"),
    ],
)
def test_draws_that_could_be_misread_are_refused(truth, draws, message):
    with pytest.raises(ak.BadInput, match=message):
        ak.grade(draws, truth)


DAYS = pd.date_range("2024-01-01", periods=2)


@pytest.mark.parametrize(
    ("ours", "same", "other"),
    [
        ([2020, 2021], ["2020", "2021"], [1998, 1999]),
        (DAYS, ["2024-01-01", "2024-01-02"], DAYS + pd.Timedelta(days=1)),
        ([datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)], DAYS, ["a", "b"]),
        (["a", "b"], ["a", "b"], [1, 2]),
    ],
)
@pytest.mark.parametrize("dim", ["when", "w_dim_0"])
def test_labels(ours, same, other, dim):
    with pm.Model(coords={"when": ours}) as model:
        pm.Normal("w", [0, 1], dims="when")
    truth, w = ak.exact(model), xr.DataArray(W[:, :, 0, :2], dims=("chain", "draw", dim), name="w")
    assert ak.grade(w.assign_coords({dim: same}).isel({dim: [1, 0]}), truth).verdict == "agrees"
    assert ak.grade(w.assign_coords({dim: [0, 1]}), truth).verdict == "agrees"
    with pytest.raises(ak.BadInput, match="label when as"):
        ak.grade(w.assign_coords({dim: other}), truth)
