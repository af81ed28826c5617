import subprocess
import sys

import arviz as az
import matplotlib.pyplot as plt
import pandas as pd
import pytest

import bayestpp as bt
from bayestpp.cli import main
from bayestpp.results.export import write_table

pytestmark = pytest.mark.filterwarnings("default::bayestpp.exceptions.ConvergenceWarning")


@pytest.fixture
def table(tmp_path):
    truth = {"baseline": [0.3, 0.1], "branching": [[0, 0.6], [0, 0]], "decay": 2.0, "lag": 1.5}
    frame = (
        bt.DelayedHawkes()
        .simulate(truth, types=["=1+1", "$x^$"], sequences=40, end=40, seed=0)
        .to_frame()
    )
    frame.rename(columns={"sequence": "stay"}).to_csv(tmp_path / "events.csv", index=False)
    return tmp_path / "events.csv"


def test_fit_writes_its_four_files_and_keeps_labels_as_text(table, tmp_path, capsys):
    out = tmp_path / "new" / "folder"
    options = "--sequence stay --start 0 --end 40 --unit h"
    assert main(["fit", str(table), "--out", str(out), *options.split()]) == 0
    printed = capsys.readouterr()
    assert "=1+1 -> $x^$" in printed.out
    assert "max_lag=10 h" in printed.err
    assert pd.read_csv(out / "edges.csv").loc[0, ["source", "target", "lag"]].tolist() == [
        "'=1+1",
        "$x^$",
        pytest.approx(1.5, abs=0.05),
    ]
    saved = az.from_netcdf(out / "posterior.nc")
    assert saved.posterior["edge"].sel(source="=1+1", target="$x^$").mean() == 1
    assert saved.log_likelihood["events"].shape[-1] == 40
    assert plt.imread(out / "graph.png").std() > 0.01
    assert bt.load(out / "posterior.nc").edges().loc[0, "source"] == "=1+1"
    assert "<bdi>=1+1</bdi></b> is followed" in (out / "report.html").read_text("utf-8")
    assert len(list(out.iterdir())) == 4


@pytest.mark.parametrize(
    ("model", "method", "options"),
    [
        ("hawkes", "map", ""),
        ("hawkes", "amortized", "--lags sequence --steps 3 --draws 8"),
        ("hawkes", "nuts", "--chains 1 --warmup 2 --draws 4"),
        ("mocha", "mcmc", "--steps 3 --chains 1 --warmup 2 --draws 8"),
        ("mocha", "map", "--steps 3 --static"),
    ],
)
def test_fit_reaches_the_other_engines(table, tmp_path, model, method, options):
    pd.read_csv(table).query("stay < 4").to_csv(table, index=False)
    options += f" --model {model} --method {method} --sequence stay --start 0 --end 40 --max-lag 4"
    options += " --edge =1+1 $x^$ --baseline constant"
    assert main(["fit", str(table), "--out", str(tmp_path), *options.split()]) == 0
    fit = bt.load(tmp_path / "posterior.nc")
    assert (isinstance(fit.model, bt.Mocha), fit.method) == (model == "mocha", method)
    assert f"<td>method</td><td>{method}</td>" in (tmp_path / "report.html").read_text("utf-8")


def test_formulas_stay_text_in_cells_and_headers(tmp_path):
    table = pd.DataFrame({"=1+1": ["@a", " +b", "_x"], "lag": [-1.5, 0, 1]})
    write_table(table, tmp_path / "table.csv")
    lines = (tmp_path / "table.csv").read_text().splitlines()
    assert lines == ["'=1+1,lag", "'@a,-1.5", "' +b,0.0", "_x,1.0"]


def test_a_late_failure_leaves_the_earlier_results(table, tmp_path):
    (tmp_path / "edges.csv").write_text("old")
    (tmp_path / "graph.png").mkdir()
    assert main(["fit", str(table), "--out", str(tmp_path), "--sequence=stay", "--method=map"]) == 2
    assert (tmp_path / "edges.csv").read_text() == "old"
    assert {file.name for file in tmp_path.iterdir()} == {"edges.csv", "events.csv", "graph.png"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--time when", "stay"),
        ("--max-lag -1", "max_lag"),
        ("--edge a b", "unknown"),
        ("--static", "--static does not apply"),
        ("--model mocha --onset sharp", "--onset does not apply"),
    ],
)
def test_bad_input_gives_one_clear_line(table, tmp_path, capsys, options, message):
    assert main(["fit", str(table), "--out", str(tmp_path), *options.split()]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "edges.csv").exists()


def test_the_input_is_never_overwritten(table, tmp_path):
    before, path = table.read_bytes(), table.rename(tmp_path / "edges.csv")
    assert main(["fit", str(path), "--out", str(tmp_path)]) == 2
    assert path.read_bytes() == before


def test_help_does_not_import_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "bayestpp", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "bayestpp.cli" in imported
    assert not imported & {"numpy", "torch"}  # Every heavy library imports one of these.


def test_the_demo_finds_the_five_routes(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path), "--quiet", "--draws", "100"]) == 0
    assert "364.4" in capsys.readouterr().out
    table = (
        pd.read_csv(tmp_path / "edges.csv")
        .query("probability > 0.5")
        .sort_values("branching", ascending=False)
    )
    routes = table.head(5).merge(bt.flight_times(), on=["source", "target"])
    assert len(routes) == 5
    assert (routes["probability"] > 0.99).all()
    assert ((routes["delay"] / routes["mean"] - 1).abs() < 0.07).all()
    assert (table["branching"][5:] >= 0.1).sum() <= 2


def test_sequence_lags_get_a_table_of_their_own(table, tmp_path):
    options = (
        "--sequence stay --start 0 --end 40 --lags sequence --method svi --steps 20 --draws 20"
    )
    assert main(["fit", str(table), "--out", str(tmp_path), *options.split()]) == 0
    lags = pd.read_csv(tmp_path / "lags.csv").query("target == '$x^$'")
    assert lags["sequence"].tolist() == list(range(40))
    assert lags["lag"].mean() == pytest.approx(1.5, abs=0.1)


def test_fit_reaches_mocha(table, tmp_path, capsys):
    options = "--sequence stay --start 0 --end 40 --model mocha --lags shared --steps 60 --draws 20"
    assert main(["fit", str(table), "--out", str(tmp_path / "out"), *options.split()]) == 0
    assert "Fit of Mocha" in capsys.readouterr().out
    edge = pd.read_csv(tmp_path / "out" / "edges.csv").iloc[0]
    assert (edge["target"], edge["delay"]) == ("$x^$", pytest.approx(2, rel=0.25))


def test_fit_takes_a_studys_options(table, tmp_path, capsys):
    frame = pd.read_csv(table)
    frame.assign(arm=frame["stay"] % 2).to_csv(table, index=False)
    spells = pd.DataFrame({"stay": range(40), "type": "$x^$", "start": 0, "end": 40})
    spells.to_csv(tmp_path / "spells.csv", index=False)
    options = "--sequence stay --start 0 --end 40 --max-lag 4 --chains 1 --draws 30 --warmup 30 "
    options += f"--exogenous =1+1 --lag-by arm --periodic 10 --at-risk {tmp_path / 'spells.csv'}"
    assert main(["fit", str(table), "--out", str(tmp_path / "out"), *options.split()]) == 0
    assert "at risk in intervals" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "out" / "edges.csv")["target"].unique().tolist() == ["$x^$"]
    assert len(pd.read_csv(tmp_path / "out" / "contrasts.csv"))
    assert "rhythm" in bt.load(tmp_path / "out" / "posterior.nc").idata.posterior
