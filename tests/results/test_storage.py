import datetime as dt
import enum
import json
import os
import stat
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from saved_answers import answers

import bayestpp as bt
from bayestpp.inference.storage import checksum, forms
from bayestpp.inference.storage.codec import Encoding, decode

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")

SAVED = Path(__file__).parent / "saved"
MODEL = bt.DelayedHawkes(4, baseline="constant")
TRUTH = {"baseline": 0.2, "branching": [[0, 0.8], [0, 0]], "decay": 3, "lag": 1.5}
PARIS = ZoneInfo("Europe/Paris")


@pytest.fixture(scope="module")
def events():
    return MODEL.simulate(TRUTH, types=["a", "b"], sequences=8, end=30, seed=0, unit="h")


@pytest.fixture(scope="module")
def fit(events):
    return MODEL.fit(events, seed=0, chains=2, warmup=20, draws=20, progress=False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


def with_priors(fit, **priors):
    return type(fit)(replace(fit.model, priors=priors), fit.events, fit.method, fit._draws)


def through_json(value):
    encoding = Encoding()
    tree = json.loads(json.dumps(encoding.encode(value)))
    assert not encoding.as_text
    return decode(tree, encoding.arrays.__getitem__)


@pytest.mark.parametrize("name", ["format1_hawkes", "format1_mocha"])
def test_files_of_each_format_give_the_answers_they_gave(name, path):
    old = SAVED / f"{name}.nc"
    expected = json.loads(old.with_suffix(".json").read_text())
    assert all(expected.values())
    state = torch.get_rng_state()
    bt.load(old).save(path)
    assert torch.equal(state, torch.get_rng_state())
    for file in (old, path):
        found = answers(bt.load(file))
        for key, values in expected.items():
            np.testing.assert_allclose(found[key], values, rtol=1e-4, err_msg=key)


def test_a_new_process_gives_the_same_answers(fit, path):
    fit.save(path)
    code = "import sys, bayestpp as bt; f = bt.load(sys.argv[1]); print(f, f.edges().to_csv())"
    run = subprocess.run([sys.executable, "-c", code, path], capture_output=True, encoding="utf-8")
    assert run.stdout == f"{fit} {fit.edges().to_csv()}\n"


@pytest.mark.parametrize(
    ("model", "method", "options"),
    [
        (bt.DelayedHawkes(4, lags="none", graph=[("a", "b")]), "map", {}),
        (
            bt.DelayedHawkes(4, lags="sequence", lag_family="lognormal"),
            "amortized",
            {"encoder": "paper", "guide": "normal", "embeddings": ["type"], "steps": 3, "draws": 4},
        ),
        (bt.Mocha(scorer="gat", kernel="paper", graph=[("a", "b")]), "map", {"steps": 3}),
    ],
    ids=["classical", "encoder", "mocha"],
)
def test_a_loaded_fit_answers_as_the_original(events, path, model, method, options):
    fit = model.fit(events, method, seed=0, progress=False, **options)
    fit.save(path, log_likelihood=False)
    loaded = bt.load(path)
    assert (type(loaded), loaded.model, repr(loaded)) == (type(fit), fit.model, repr(fit))
    assert answers(loaded) == answers(fit)
    np.testing.assert_array_equal(loaded.losses, fit.losses)


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
def test_arviz_opens_the_file_and_its_scores_are_reused(fit, path, monkeypatch):
    fit.save(path)
    opened = az.from_netcdf(path)
    pd.testing.assert_frame_equal(az.summary(opened), az.summary(fit.idata))
    monkeypatch.setattr(type(fit), "_sequence_scores", lambda *_: pytest.fail("scored again"))
    for data in (opened, bt.load(path).idata):
        xr.testing.assert_equal(data.log_likelihood["events"], fit.idata.log_likelihood["events"])
    bt.load(path).save(path)  # ArviZ still has it open.


@pytest.mark.parametrize(
    "label",
    [
        2**70,
        "007",
        ("a", (1, None)),
        True,
        np.int32(3),
        np.float32(0.1),
        np.str_(""),
        np.datetime64("2020-01-01"),
        b"\xff",
        Decimal("1.10"),
        UUID(int=5),
        frozenset({1}),
        dt.date(2020, 2, 29),
        dt.time(8, 30),
        dt.timedelta(1, 2, 3),
        dt.datetime(2020, 1, 1, 5),
        dt.datetime(2020, 7, 1, tzinfo=PARIS),
        pd.Timestamp("2020-01-01 00:00:00.000000001+05:30"),
        pd.Timedelta(1, "ns"),
        pd.Period("2020Q1"),
        pd.Interval(0, 1.5, "left"),
    ],
    ids=repr,
)
def test_a_label_keeps_its_value_and_class(label):
    assert repr(through_json(label)) == repr(label)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2, 8, 2, name="stay"),
        pd.Index([("a", 1), ("b", 2), ("c", 3)], tupleize_cols=False),
        pd.Index([1, "1", 2.5]),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["x", None]),
        pd.period_range("2020-01", periods=3, freq="M"),
    ],
    ids=lambda index: type(index).__name__,
)
def test_a_table_keeps_its_dtypes(index):
    columns = {
        "group": pd.Categorical(["b", None, "a"], ["b", "a", "unused"], ordered=True),
        "band": pd.cut([1, 5, 9], [0, 4, 10]),
        "text": ["x", None, "\0é"],
        "objects": pd.Series(["x", "y", "z"], index, object),
        7: np.array([1, np.nan, np.inf], np.float32),
        "count": pd.array([1, None, 3], "Int8"),
        "flag": [True, False, True],
        "when": pd.date_range("2021-10-31", periods=3, freq="h", tz="UTC").tz_convert(PARIS),
        "wait": pd.to_timedelta([1, 2, None], "s"),
    }
    frame = pd.DataFrame(columns, index)
    for table in (frame, frame.iloc[:, :0], frame.iloc[:0]):
        pd.testing.assert_frame_equal(through_json(table), table, check_index_type=True)


@pytest.mark.parametrize(
    "types", [(("lab", 1), 7), ("<script>\0", "é/"), (dt.date(2020, 1, 1), "=1+1")], ids=ascii
)
def test_labels_and_time_zones_survive_a_file(events, path, types):
    frame, start = events.to_frame(), pd.Timestamp("2021-03-27 12:00", tz=PARIS)
    frame = frame.assign(
        time=start + pd.to_timedelta(frame["time"], "h"),
        type=pd.Series([types[label == "b"] for label in frame["type"]], dtype=object),
        sequence=start + pd.to_timedelta(frame["sequence"], "D"),
    )
    fit = replace(MODEL, forbid=[types[::-1]]).fit(
        bt.Events.from_frame(frame, types=types, start=start, unit="h"), "map", seed=0
    )
    fit.save(path)
    loaded = bt.load(path)
    assert (loaded.events.types, loaded.model.forbid) == (types, (types[::-1],))
    pd.testing.assert_frame_equal(loaded.events.to_frame(), fit.events.to_frame())
    pd.testing.assert_frame_equal(loaded.edges(), fit.edges())


def test_labels_of_an_unknown_class_become_text(fit, path):
    kind = enum.Enum("Kind", "DOSE RELIEF")
    named = type(fit)(fit.model, replace(fit.events, types=tuple(kind)), fit.method, fit._draws)
    with pytest.warns(bt.StorageWarning, match="class Kind"):
        named.save(path)
    assert bt.load(path).events.types == ("Kind.DOSE", "Kind.RELIEF")


class Renamed(dist.Gamma):
    pass


class Tilted(dist.Gamma):
    def log_prob(self, value):
        return super().log_prob(value) - value


@pytest.mark.parametrize(
    "law",
    [
        dist.Gamma(torch.tensor([[2.0, 3], [4, 5]]), 4.0).to_event(2),
        torch.distributions.Weibull(1.0, 2.0),
        dist.Uniform(0.1, 2.0).expand([2, 2]),
        dist.Delta(torch.tensor(0.5)),
        dist.FoldedDistribution(dist.StudentT(3.0, 1.0, 2.0)),
        dist.TransformedDistribution(dist.Beta(2.0, 3.0), dist.transforms.AffineTransform(0, 4.0)),
        dist.MixtureSameFamily(
            dist.Categorical(logits=torch.tensor([0.0, 1])), dist.HalfNormal(torch.tensor([1.0, 5]))
        ),
        Renamed(2.0, 1.0),
    ],
    ids=lambda law: type(law).__name__,
)
def test_priors_keep_their_density(fit, path, law):
    with_priors(fit, decay=law, edge=dist.Bernoulli(logits=-1.0)).save(path, log_likelihood=False)
    priors, point = bt.load(path).model.priors, torch.full((2, 2), 0.5)
    assert torch.equal(priors["decay"].log_prob(point), law.log_prob(point))
    assert priors["edge"].probs.item() == pytest.approx(1 / (1 + np.e))


def test_a_prior_with_its_own_code_does_not_lose_the_fit(fit, path):
    lost = {"expected_warning": bt.StorageWarning, "match": r"priors\['decay'\].*Tilted"}
    with pytest.warns(**lost):
        with_priors(fit, decay=Tilted(2.0, 1.0), lag=dist.Uniform(1.0, 2.0)).save(path)
    with pytest.warns(**lost):
        loaded = bt.load(path)
    pd.testing.assert_frame_equal(loaded.edges(), fit.edges())
    assert loaded.model.priors["lag"].high == 2
    with pytest.raises(ValueError, match="Tilted was not saved"):
        loaded.model.fit(fit.events, "map")


def test_a_file_can_ask_only_for_listed_classes(fit, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(forms._NAMES, type(fit.model), "os.system")
        patch.setitem(forms.FORMS, "os.system", forms.FORMS["DelayedHawkes"])
        fit.save(path)
    with pytest.raises(ValueError, match=r"'os\.system', which this version does not know"):
        bt.load(path)


def test_bad_files_get_clear_errors(fit, path):
    def refused(message):
        with pytest.raises(ValueError, match=message):
            bt.load(path)

    fit.save(path)
    whole = path.read_bytes()
    for size in (100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        refused("truncated")
    for place in (9, whole.index(fit._draws.posterior["lag"].tobytes())):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        refused("damaged")
    for contents in (b"", b"time,type\n1,a\n"):
        path.write_bytes(contents)
        refused("not a netCDF")
    xr.Dataset({"x": 1}).to_netcdf(path, engine="h5netcdf")
    refused(r"not one that Fit\.save wrote")
    path.write_bytes(whole)
    with h5py.File(path, "r+") as file:
        file.attrs["bayestpp_format"] = 2
    checksum.seal(path)
    refused("format 2, which is newer")
    with pytest.raises(FileNotFoundError):
        bt.load(path.with_name("missing.nc"))


def test_a_failed_save_leaves_the_old_file(fit, path, monkeypatch):
    path.write_text("old")
    monkeypatch.setattr(checksum, "seal", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit.save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
    with pytest.raises(FileNotFoundError, match="no folder"):
        fit.save(path.parent / "missing" / "fit.nc")
    with pytest.raises(OSError, match="not a file"):
        fit.save(path.parent)


@pytest.mark.skipif(os.name != "posix", reason="Modes and links are POSIX's.")
def test_a_file_has_ordinary_permissions_and_keeps_its_own(fit, path):
    plain, link = path.with_name("plain"), path.with_name("link.nc")
    plain.touch()
    fit.save(path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    fit.save(link)
    assert (stat.S_IMODE(path.stat().st_mode), link.is_symlink()) == (0o640, True)
