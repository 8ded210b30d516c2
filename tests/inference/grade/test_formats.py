"""Draws in the forms that people have them."""

import datetime

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import signal

import answerkey as ak
from answerkey.inference.grade import formats, frames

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
    "spaces around names": frame("w[{},{}]", range(2), range(3)).rename(columns=" {} ".format),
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


SAVED = {
    "semicolons": lambda table, path: table.to_csv(path, sep=";", decimal=","),
    "tabs in UTF-16": lambda table, path: table.to_csv(path, sep="\t", encoding="utf-16"),
    "Windows text": lambda table, path: table.to_csv(path, encoding="cp1252"),
    "a title": lambda table, path: path.write_bytes(f"Draws of w, s\n\n{table.assign(note='ok').to_csv()}".encode()),
}


@pytest.mark.parametrize("way", SAVED)
def test_tables_of_draws_as_people_save_them(tmp_path, way):
    truth = solved(lambda: (pm.Normal("w", [0, 1], dims="city"), pm.Exponential("s", 1)), city=["Zürich", "N/A"])
    SAVED[way](pd.DataFrame(FLAT[0][:, [1, 0, 6]], columns=["w[N/A]", "w[Zürich]", "s"]), tmp_path / "a.csv")
    assert np.array_equal(ak.grade(tmp_path / "a.csv", truth).draws[0], FLAT[0][:, [0, 1, 6]])


def test_a_comma_in_a_row_of_draws_never_cuts_or_shifts_it(normal, tmp_path):
    path, w = tmp_path / "a.csv", W[0, :, 0, 0]
    path.write_text("w\n" + "".join(f"{x}\n".replace(".", ",") for x in w))
    assert np.array_equal(ak.grade(path, normal).draws.ravel(), w)
    for text in ('"w","s"\n"1",0.5,2\n', '"w"\n"1",5\n'):  # R's row names
        path.write_text(text)
        with pytest.raises(ak.BadInput, match=r"row 2, column .*more cells"):
            ak.grade(path, normal)


def test_a_very_wide_table_and_a_missing_draw(normal, tmp_path):
    table = pd.DataFrame(np.full((2, 800), "x" * 200)).assign(w=[0.5, np.nan])
    table.to_csv(tmp_path / "a.csv")
    np.testing.assert_array_equal(ak.grade(tmp_path / "a.csv", normal).draws.ravel(), table["w"])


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


def solved(build, **coords):
    with pm.Model(coords=coords) as model:
        build()
    return ak.exact(model)


def written(path, comments, columns):
    rows = (",".join(f"{x:.6g}" for x in row) for row in zip(*columns.values()))
    path.write_text("\n".join([*(f"# {x}" for x in comments), ",".join(columns), *rows]) + "\n")
    return path


@pytest.fixture(scope="module")
def normal():
    return solved(lambda: pm.Normal("w"))


def autoregressive(rho, shape, seed=0):
    """Standard normal chains along the first axis."""
    noise = np.random.default_rng(seed).normal(size=shape)
    noise[1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise, axis=0)


@pytest.mark.parametrize("form", [lambda x: (x[:, None], ["w"]), lambda x: {"w": x}, lambda x: pd.DataFrame({"w": x})])
@pytest.mark.parametrize("lost", [0, 5])
def test_walkers_that_take_turns_become_chains(normal, form, lost):
    steps = autoregressive(0.95, (1500, 16))
    grade = ak.grade(form(steps.ravel()[lost:]), normal)
    assert grade.verdict == "agrees" and np.array_equal(grade.draws[..., 0], steps[bool(lost) :].T)
    assert ak.grade(form(steps.ravel()[lost:] + 0.4), normal).verdict == "differs"


@pytest.mark.parametrize("rho", [-0.8, 0, 0.5, 0.99])
def test_a_single_chain_stays_one(rho):
    assert {formats.interleaved(autoregressive(rho, (2000, 2), seed)) for seed in range(50)} == {1}


def test_more_walkers_than_steps_are_told_from_more_draws_than_chains(normal):
    steps = autoregressive(0.5, (150, 200, 1))
    assert ak.grade((steps, ["w"]), normal).draws.shape == (200, 150, 1)
    with pytest.raises(ak.BadInput, match="step, walker"):
        ak.grade((autoregressive(0.5, (200, 150, 1)).swapaxes(0, 1), ["w"]), normal)


@pytest.mark.parametrize(
    ("centre", "sd", "store", "step"),
    [
        (2020.5, 0.05, lambda x: np.char.mod("%.6g", x).astype(float), 0.01),
        (2459000.3, 1, lambda x: x.astype("float32"), 0.25),
        (0.3, 0.05, lambda x: x.round(2), 0.01),
    ],
)
def test_rounding_is_forgiven_and_no_more(centre, sd, store, step):
    truth, z = solved(lambda: pm.Normal("w", centre, sd, shape=2)), np.random.default_rng(0).normal(size=(4, 5000, 2))
    grade = ak.grade({"w": store(centre + sd * z)}, truth)
    assert grade.verdict == "agrees" and grade.tolerance == pytest.approx(step / sd / 2, abs=0.006)
    assert f"rounded to steps of {step}" in str(grade)
    assert ak.grade({"w": store(centre + sd * (z + 0.25))}, truth).verdict == "differs"
    assert ak.grade({"w": centre + sd * z.repeat(2, axis=1)}, truth).tolerance == 0


def test_draws_too_coarse_to_grade_are_refused_and_stuck_ones_are_not(normal):
    truth = solved(lambda: pm.Normal("w", 2459000.3, 0.01))
    with pytest.raises(ak.BadInput, match="rounded to steps of 10,"):
        ak.grade({"w": np.full((4, 500), 2.459e6)}, truth)
    assert ak.grade({"w": np.ones((4, 500))}, truth).verdict == "differs"
    assert ak.grade({"w": np.ones((4, 500))}, normal).verdict != "agrees"


def test_draws_piled_on_a_round_bound_are_not_taken_for_rounded():
    truth, w = solved(lambda: pm.Normal("w")), W[..., 0, 0]
    assert ak.grade({"w": np.clip(w, -1, 1)}, truth).verdict == "differs"


def by_subtraction(x):
    x = x.astype("float32")
    x[..., -1] = 1 - x[..., :-1].sum(axis=-1)
    return x


@pytest.mark.parametrize(("alpha", "size"), [(0.01, 3), (0.05, 5), (0.2, 10)])
def test_a_sparse_simplex(alpha, size):
    truth, rng = solved(lambda: pm.Dirichlet("x", np.full(size, alpha))), np.random.default_rng(0)
    x = rng.dirichlet([alpha] * size, (4, 1000))
    for stored in (x, x.astype("float32"), by_subtraction(x)):
        assert ak.grade({"x": stored}, truth).verdict == "agrees"
    assert ak.grade({"x": by_subtraction(rng.dirichlet([1.5 * alpha] * size, (4, 1000)))}, truth).verdict == "differs"


def test_positions_are_told_from_labels_that_are_numbers(tmp_path):
    truth = solved(lambda: pm.Normal("w", [0, 1, 2], dims="school"), school=[3, 1, 2])
    w = np.concatenate(W[:, :, 0]).T
    dotted, bracketed = ({form.format(i + 1): w[i] for i in range(3)} for form in ("w.{}", "w[{}]"))
    laplace = written(tmp_path / "a.csv", ["method = laplace"], {"log_p__": w[0], "log_q__": w[0]} | dotted)
    labelled = {f"w[{label}]": x for label, x in zip([3, 1, 2], w)}
    for draws in (laplace, *map(pd.DataFrame, [dotted, bracketed | {"lp__": 0}, labelled, labelled | {".chain": 1}])):
        np.testing.assert_allclose(ak.grade(draws, truth).draws[0], w.T, rtol=1e-5)
    with pytest.raises(ak.BadInput, match="a label or a position"):
        ak.grade(pd.DataFrame(bracketed | {".chain": 1}), truth)


@pytest.mark.parametrize("thin", [1, 3])
def test_rstans_warm_up_and_quantities_named_as_indexes(normal, tmp_path, thin):
    w = np.append(np.full(len(range(0, 200, thin)), 99), W[0, :, 0, 0])
    columns = {"lp__": w, "w": w, "draw": (w > 0).astype(int), "chain": np.round(w)}
    path = written(tmp_path / "a.csv", ["warmup=200", "save_warmup=1", f"thin={thin}"], columns)
    np.testing.assert_allclose(ak.grade(path, normal).draws.ravel(), W[0, :, 0, 0], rtol=1e-5)
    frame = pd.DataFrame({"w": W[0, :, 0, 0], "draw": W[0, :, 0, 0]})
    for table in (frame, frame.round({"draw": 0}).assign(iter__=range(500))):
        assert np.array_equal(ak.grade(table, normal).draws.ravel(), frame["w"])


def test_weighted_draws_are_refused(truth):
    for draws in (FORMS["R"].assign(**{".log_weight": S.ravel()}), {"w": W, "s": S, "weights": S}):
        with pytest.raises(ak.BadInput, match="Resample them by weight"):
            ak.grade(draws, truth)
    assert ak.grade(FORMS["R"].assign(**{".log_weight": 0.0}), truth).verdict == "agrees"


@pytest.mark.parametrize(
    ("names", "fits"),
    [
        (["m_1", "m_2", "m-20240105120000_1", "m-20240105120000_2"], {"m": 2, "m-20240105120000": 2}),
        (["m-202401051200-1-5a3b2c", "m-202401051200-2-5a3b2c"], {"m-202401051200-5a3b2c": 2}),
        (["m-20240105120000", "m-20240105130000", "m_2023", "m_2024"], None),
        (["m_2024-01-05", "m_2024-01-06", "m_12-30-05", "m_12-30-41"], None),
    ],
)
def test_files_that_are_chains_and_files_that_are_runs(tmp_path, names, fits):
    files = [written(tmp_path / f"{name}.csv", ["method = sample"], {"lp__": [0]}) for name in names]
    assert {name: len(x) for name, x in frames.fits_in(files, ()).items()} == (fits or dict.fromkeys(names, 1))


def test_runs_of_different_methods_are_never_pooled(normal, tmp_path):
    columns = {"lp__": S[0], "w": S[0]}
    files = [written(tmp_path / f"m_{i}.csv", [f"method = {x}"], columns) for i, x in enumerate(["sample", "laplace"])]
    assert list(frames.fits_in(files, ())) == ["m_0", "m_1"]
    with pytest.raises(ak.BadInput, match="different models or methods"):
        ak.grade(files, normal)


@pytest.mark.filterwarnings("ignore")
def test_zarr_and_classic_netcdf(truth, tmp_path):
    TREE.to_zarr(tmp_path / "a.zarr")
    TREE["posterior"].to_dataset().drop_attrs().to_netcdf(tmp_path / "a.nc", engine="scipy")
    for name in ("a.zarr", "a.nc"):
        assert np.array_equal(ak.grade(tmp_path / name, truth).draws, FLAT)
    whole = (tmp_path / "a.nc").read_bytes()
    for length in (3, 40, 200, len(whole) // 2):
        (tmp_path / "a.nc").write_bytes(whole[:length])
        with pytest.raises(ak.BadInput, match="may be damaged"):
            ak.grade(tmp_path / "a.nc", truth)
    with pytest.raises(ak.BadInput, match="zarr store"):
        ak.grade(tmp_path, truth)
