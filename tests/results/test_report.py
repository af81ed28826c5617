import base64
import io
import re
from dataclasses import replace
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pyro.distributions as dist
import pytest

import bayestpp as bt
from bayestpp.results.report import page

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")

TYPES = A, B, UNSEEN = "<script>alert(1)</script>", '$x^$ "{{ 7 * 7 }}"', "<img src=x>"
TRUTH = {"baseline": [0.3, 0.1, 0], "branching": np.diag([0.8, 0], 1), "decay": 8, "lag": 1.5}
MODEL = bt.DelayedHawkes(4, baseline="constant", priors={"decay": dist.Gamma(4.0, 0.5)})


class Page(HTMLParser):
    def __init__(self, fit, folder):
        super().__init__()
        self.tags, self.text = [], ""
        fit.report(folder / "report.html")
        self.feed((folder / "report.html").read_text("utf-8"))
        self.findings, _, self.diagnostics = self.text.partition("\nDiagnostics\n")

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        self.text += "|" * (tag in ("td", "dd"))

    def handle_data(self, data):
        self.text += data.replace("\N{NO-BREAK SPACE}", " ")


@pytest.fixture(scope="module")
def events():
    return MODEL.simulate(TRUTH, types=TYPES, sequences=20, end=40, seed=0, unit="h")


@pytest.fixture(scope="module")
def fit(events):
    return MODEL.fit(events, seed=0, chains=2, warmup=30, draws=30, progress=False)


@pytest.fixture(scope="module")
def report(fit, tmp_path_factory):
    return Page(fit, tmp_path_factory.mktemp("report"))


def test_the_findings_come_first_with_the_fits_numbers(fit, report):
    edge = fit.edges().iloc[0]
    for words, name, scale in [
        ("About", "branching", 100),
        ("after about", "lag", 1),
        ("on average", "delay", 1),
    ]:
        said = re.search(rf"{words} (\S+)(?: h)? \((\S+) to (\S+)\)", report.findings).groups()
        values = scale * edge[[name, f"{name}_low", f"{name}_high"]].to_numpy(float)
        np.testing.assert_allclose(np.array(said, float), values, atol=np.ptp(values) / 10)
    for expected in [
        f"{A} is followed by more {B}",
        "Very likely: the probability of a link is >99%",
        "has not converged",
        f"{UNSEEN}: no data: the source never occurs",
        "does not prove that one causes the other",
    ]:
        assert expected in report.findings
    assert "does not fully describe" not in report.findings
    for expected in [
        f"worst R-hat|{fit.convergence.rhat:.3f}",
        f"{B}|{fit.events.counts[1]}|{fit.events.counts[1]}|exact",
        "max_lag|4",
        "decay|Gamma(concentration=4, rate=0.5)|the user",
        "lag|Uniform(low=0, high=4)|default",
    ]:
        assert expected in report.diagnostics
    assert "use a sample" not in report.diagnostics


def test_the_page_has_no_scripts_and_needs_no_other_file(report):
    assert not {tag for tag, _ in report.tags} & {"script", "link", "iframe", "object"}
    links = [attrs["href"] for _, attrs in report.tags if "href" in attrs]
    assert set(links) <= {f"#{attrs.get('id')}" for _, attrs in report.tags}
    images = [attrs for tag, attrs in report.tags if tag == "img"]
    assert len(images) == 6
    for image in images:
        data = base64.b64decode(image["src"].removeprefix("data:image/png;base64,"), validate=True)
        assert plt.imread(io.BytesIO(data)).std() > 0.01


def test_a_wrong_model_is_flagged_before_its_findings(events, tmp_path, monkeypatch):
    def explode(*_, **__):
        raise ValueError("It exploded.")

    bursts = replace(events, time=events.time // 10 * 10 + events.time % 10 / 100)
    fit = replace(MODEL, lags="none", graph=[(A, B)]).fit(bursts, "map", seed=0)
    monkeypatch.setattr(type(fit), "predictive_check", explode)
    monkeypatch.setattr(page, "CHECKED_EVENTS", 200)
    report = Page(fit, tmp_path)
    before = report.findings.partition("is followed by more")[0]
    assert f"does not fully describe the timing of {A}" in before
    assert "does not measure its own uncertainty" in before
    assert "The link was assumed, not tested" in report.findings
    assert "They could not be made. It exploded." in report.diagnostics
    assert 200 <= int(re.search(r"use a sample: (\d+) events", report.diagnostics)[1]) < 260


def test_groups_say_for_whom_also_after_a_save(events, tmp_path):
    frame = events.to_frame().assign(arm=lambda x: np.where(x["sequence"] < 10, "drug", "=none"))
    frame["time"] += (frame["arm"] == "=none") & (frame["type"] == B)
    grouped = bt.Events.from_frame(frame, start=0, end=41, unit="h", covariates=["arm"])
    model = replace(
        MODEL, lag_by="arm", periodic=24, exogenous=[A], graph=[(A, B)], baseline="flexible"
    )
    fit = model.fit(grouped, seed=0, chains=1, warmup=60, draws=30, progress=False)
    fit.save(tmp_path / "fit.nc")
    findings = Page(bt.load(tmp_path / "fit.nc"), tmp_path).findings
    said = re.search(
        r"For arm drug, they come after (\S+) h .*? against (\S+) h .*? for =none", findings
    )
    np.testing.assert_allclose(np.array(said.groups(), float), [1.625, 2.625], atol=0.1)
    assert "truly sooner is >99%" in findings
    assert "|arm|drug|=none|-" in findings


def test_a_missed_link_is_named_among_the_residuals(events, tmp_path):
    report = Page(replace(MODEL, graph=[]).fit(events, "map", seed=0), tmp_path)
    assert "No link was found" in report.findings
    gap = re.search(rf"too many about (\S+) h after {re.escape(A)}", report.diagnostics)[1]
    assert float(gap) == pytest.approx(1.6, abs=0.4)


def test_a_failed_report_leaves_the_old_one(fit, tmp_path, monkeypatch):
    (tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(page, "checked_sample", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit.report(tmp_path / "report.html")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
