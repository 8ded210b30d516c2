"""Damaged files are refused, and what a release stored opens whole."""

import json
import runpy
import shutil
from dataclasses import FrozenInstanceError, replace
from importlib import metadata
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from pytest import approx

import answerkey as ak
from answerkey.inference.calibrate import simulate
from answerkey.inference.common import netcdf
from answerkey.inference.posterior import storage
from answerkey.inference.posterior.answer import Posterior, solution_of
from answerkey.inference.posterior.distribution import PriorMass
from answerkey.inference.posterior.probes import AnotherModel
from answerkey.inference.posterior.stored import attach
from answerkey.reports import words
from answerkey.reports.results import of_truth

STORED = Path(__file__).parents[2] / "stored/de26216"
RELEASES = {
    "de26216": "answerkey 0.1.0, nutpie 0.16.11 and pymc 6.5.0",
    "3349369": "answerkey 0.3.0, nutpie 0.16.11 and pymc 6.5.1",
}
FIRST_DRAW = -0.9604777925979998  # of w[0], in the first of the stored replicates


@pytest.fixture(scope="module")
def model():
    return model_in(STORED)


@pytest.fixture(scope="module")
def released():
    return ak.load(STORED / "reference.nc")


@pytest.fixture(params=RELEASES)
def release(request):
    """The folder of what one release stored."""
    return STORED.with_name(request.param)


def model_in(release):
    return runpy.run_path(str(release / "model.py"))["model"]


def read(path):
    return json.loads(path.read_text())


def zeroed(source, target, start, length):
    content = bytearray(source.read_bytes())
    content[start : start + length] = bytes(len(content[start : start + length]))
    target.write_bytes(content)
    return target


def test_a_new_file_is_verified_before_it_is_parsed(released, tmp_path, monkeypatch):
    released.save(path := tmp_path / "key.nc")
    assert az.from_netcdf(path)["posterior"]["w"].shape == (16, 256, 4)
    assert ak.load(path).summary().equals(released.summary())
    size = path.stat().st_size
    with pytest.raises(ak.BadInput, match="damaged"):  # the checksum itself
        ak.load(zeroed(path, tmp_path / "bad.nc", size - 49, 49))
    monkeypatch.delattr(xr, "load_datatree")
    for start in range(0, size - 2000, 1500):
        if zeroed(path, tmp_path / "bad.nc", start, 1500).read_bytes() != path.read_bytes():
            with pytest.raises(ak.BadInput, match="damaged"):
                ak.load(tmp_path / "bad.nc")


@pytest.mark.parametrize("name", ["reference.nc", "laplace.nc"])
def test_a_file_on_which_hdf5_loops_is_refused(name, released, tmp_path, monkeypatch):
    monkeypatch.setattr(netcdf, "PATIENCE", 1.0)
    heap = (STORED / name).read_bytes().index(b"GCOL")  # an object of length zero in it is read again and again
    path = zeroed(STORED / name, tmp_path / name, heap + 16, 512)
    with pytest.raises(ak.BadInput, match="damaged") as refusal:
        ak.load(path) if name == "reference.nc" else ak.grade(path, released)
    assert "HDF5 failed" in str(refusal.value.__cause__)


@pytest.mark.parametrize(
    ("variable", "part", "value"),
    [
        ("posterior/w", slice(5000, 5001), 0),
        ("posterior/w", slice(None), 0),
        ("posterior/w", slice(9000, 9001), 1e80),
        ("moments/mean", slice(None), 0),
        ("moments/sd", slice(2, 3), 0),
    ],
)
def test_damaged_numbers_in_a_released_file_are_seen(variable, part, value):
    tree = xr.load_datatree(STORED / "reference.nc", engine="h5netcdf")
    storage.from_tree(tree, verified=False)
    tree[variable].values.reshape(-1)[part] = value
    with pytest.raises(ValueError, match="not those of which"):
        storage.from_tree(tree, verified=False)


def test_the_released_truth_and_fit_open_whole(release):
    released, results = ak.load(release / "reference.nc"), read(release / "results.json")
    old = results["reference"]
    for name in ("method", "log_evidence", "log_normaliser", "log_normaliser_error", "error", "derivation"):
        assert getattr(released, name) == old[name]
    assert released.summary()[["mean", "sd"]].to_dict("index") == old["variables"]
    assert not released.is_exact and released.log_prior_mass == 0
    grade = ak.grade(release / "laplace.nc", attach(released, model_in(release)))
    before = results["fits"]["laplace"]
    assert grade.verdict == before["verdict"]
    assert grade.diagnostics["mean_error"] == approx(before["diagnostics"]["mean_error"])


def test_the_released_truth_is_refused_where_mass_was_added_beyond_its_draws(model, released):
    wider = model.copy()
    pm.Potential("far", pm.math.switch(wider["w"][0] > 6, 60, 0), model=wider)
    with pytest.raises(AnotherModel, match=" w "):
        attach(released, wider)


def test_a_released_exact_truth_is_still_exact():
    tree = xr.load_datatree(STORED / "reference.nc", engine="h5netcdf")
    tree.attrs["answerkey_truth"] = tree.attrs["answerkey_truth"].replace('"importance sampling"', '"quadrature"')
    assert storage.from_tree(tree, verified=False).pool.exact


def test_the_released_results_keep_their_fields(cli, release):
    arguments = "--reference", release / "reference.nc", "--fit", release / "laplace.nc"
    new = json.loads(cli("check", release / "model.py", *arguments, "--json").out)
    old = read(release / "results.json")
    assert old.keys() <= new.keys() and old["reference"].items() <= new["reference"].items()
    assert old["fits"]["laplace"].keys() <= new["fits"]["laplace"].keys()


def upgrade(monkeypatch, **versions):
    installed = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: versions.get(name) or installed(name))


def test_the_released_replicates_resume_after_an_upgrade(release, tmp_path, monkeypatch):
    model = model_in(release)
    first = next(simulate.replicates(simulate.with_slots(model), "laplace", 1, 1))
    if first.values["w"][0] != approx(FIRST_DRAW):
        pytest.skip("These libraries simulate other data sets from the same seed, so there is nothing to resume.")
    shutil.copytree(release / "replicates", tmp_path / "replicates")
    upgrade(monkeypatch, answerkey="7.0.0", pymc="9.0.0", nutpie="2.0.0")
    result = ak.calibrate(model, "laplace", 4, folder=tmp_path)
    assert result.resumed == 4
    assert result.ranks.to_dict("list") == read(release / "calibration.json")["calibration"]["ranks"]
    assert f"fitted under {RELEASES[release.name]}" in result.reasons[-1]


def test_replicates_that_the_first_release_made_with_other_libraries_resume(model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(simulate, "KEYED", ("0.1.0", "6.3.0", "0.16.0"))
        (key,) = (x.key for x in simulate.replicates(simulate.with_slots(model), "laplace", 1, 1))
    (tmp_path / "replicates").mkdir()
    (tmp_path / "replicates" / f"{key}.json").write_text(json.dumps({"ranks": [0.1, 0.2, 0.3, 0.4, 0.5]}))
    versions = {"answerkey": "0.1.0", "pymc": "6.3.0", "nutpie": "0.16.0"}
    (tmp_path / "results.json").write_text(json.dumps({"versions": versions}))
    for _ in range(2):  # the second time, results.json has the new versions
        result = ak.calibrate(model, "laplace", 1, folder=tmp_path)
        assert result.resumed == 1 and "pymc 6.3.0" in result.reasons[-1]
        (tmp_path / "results.json").write_text("{}")


def test_a_loaded_truth_is_frozen_and_keeps_its_evidence(tmp_path):
    """Two heads and a tail have probability 1/12 under a uniform prior."""
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=[1, 1, 0])
    ak.exact(model).save(tmp_path / "key.nc")
    loaded = ak.load(tmp_path / "key.nc")
    assert [loaded.log_evidence, ak.query(loaded, "log_evidence()").value] == pytest.approx([-np.log(12)] * 2)
    with pytest.raises(FrozenInstanceError):
        solution_of(loaded).log_normaliser = 0.0


def test_a_truth_cannot_be_saved_inside_a_file(released, tmp_path):
    (tmp_path / "notes").write_text("")
    with pytest.raises(ak.BadInput, match=r"key\.nc"):
        released.save(tmp_path / "notes/key.nc")


def test_an_evidence_has_the_error_of_its_prior_mass_too(released):
    """Independent errors of 0.03 and 0.04 nats make one of 0.05."""
    solution = replace(solution_of(released), log_normaliser_error=0.03, prior_mass=PriorMass(-1.0, 0.04))
    truth = Posterior(None, solution)
    assert truth.log_evidence_error == approx(0.05)
    assert "± 0.05" in repr(truth) and "± 0.05" in words.evidence(of_truth(truth))
