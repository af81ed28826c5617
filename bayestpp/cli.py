"""The ``bayestpp`` command: a thin layer over the Python calls."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import bayestpp as bt

_READING = (
    "sequence",
    "time",
    "type",
    "start",
    "end",
    "unit",
    "resolution",
    "time_format",
    "decimal",
    "encoding",
    "sheet",
    "at_risk",
    "once",
)
_MODEL = (
    "max_lag",
    "lags",
    "lag_family",
    "onset",
    "baseline",
    "knots",
    "graph",
    "forbid",
    "exogenous",
    "lag_by",
    "periodic",
)
_MOCHA = ("max_order", "acyclicity", "sparsity", "scorer", "dynamic")
_ENGINE = (
    "method",
    "seed",
    "chains",
    "warmup",
    "draws",
    "threads",
    "steps",
    "beta",
    "device",
    "checkpoint",
)


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bayestpp", description=bt.__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    fit = commands.add_parser(
        "fit", help="fit a table of events", description="Fit a table with one row per event."
    )
    demo = commands.add_parser("demo", help="fit the bundled flights, whose true delays are known")
    fit.add_argument("file", type=Path, help="CSV, gzip, Parquet or an Excel workbook")
    fit.add_argument(
        "--out", type=Path, required=True, help="folder for report.html, the tables and the fit"
    )
    demo.add_argument(
        "--out", type=Path, default=Path("bayestpp-demo"), help="default: %(default)s"
    )

    table = fit.add_argument_group("the table")
    table.add_argument(
        "--sequence",
        help="column of patients, devices or days (default: sequence, if there is one)",
    )
    table.add_argument("--time", help="column of numbers or date-times (default: time)")
    table.add_argument("--type", help="column of event labels (default: type)")
    table.add_argument(
        "--start", type=_number_or_text, help="when observation began: a time or a column"
    )
    table.add_argument(
        "--end", type=_number_or_text, help="when observation ended: a time or a column"
    )
    table.add_argument("--unit", help="ms, s, min, h, d or w")
    table.add_argument(
        "--resolution",
        type=_number_or_text,
        help="the clock's tick; 0 for exact times (default: inferred)",
    )
    table.add_argument("--time-format", help="such as %%d/%%m/%%Y, for ambiguous dates")
    table.add_argument(
        "--decimal", choices=(".", ","), metavar="MARK", help="decimal mark, for ambiguous numbers"
    )
    table.add_argument("--encoding", help="the file's text encoding")
    table.add_argument("--sheet", help="a workbook's sheet, if several have the columns")
    table.add_argument(
        "--at-risk",
        metavar="FILE",
        help="table of sequence, type, start, end: when types can occur",
    )
    label: dict[str, Any] = {"action": "append", "metavar": "TYPE"}
    table.add_argument("--once", help="a type that occurs at most once; may be repeated", **label)
    table.add_argument(
        "--align",
        nargs=2,
        action="append",
        metavar=("TYPE", "PLACE"),
        help="a type that is recorded at the middle or the end of its tick; may be repeated",
    )

    model = fit.add_argument_group("the model (defaults first)")
    model.add_argument("--model", choices=("hawkes", "mocha"), default="hawkes")
    model.add_argument(
        "--max-lag", type=float, help="longest lag, in the unit (default: from the data)"
    )
    model.add_argument(
        "--lags", choices=("shared", "sequence", "none"), help="for mocha: none, or shared"
    )
    model.add_argument("--lag-family", choices=("normal", "lognormal", "exponential"))
    model.add_argument("--onset", choices=("smooth", "sharp"))
    model.add_argument("--baseline", choices=("flexible", "constant"))
    model.add_argument("--knots", type=int, help="steps in the baseline's trend")
    pair: dict[str, Any] = {"nargs": 2, "action": "append", "metavar": ("SOURCE", "TARGET")}
    model.add_argument(
        "--edge", dest="graph", help="a known edge; repeat it to give the whole graph", **pair
    )
    model.add_argument("--forbid", help="a pair to rule out; may be repeated", **pair)
    model.add_argument("--exogenous", help="a treatment or policy; may be repeated", **label)
    model.add_argument(
        "--lag-by", action="append", metavar="COLUMN", help="a covariate that shifts the lags"
    )
    model.add_argument(
        "--periodic",
        action="append",
        type=_number_or_text,
        metavar="PERIOD",
        help="day, week or a number: the baseline repeats with it",
    )

    mocha = fit.add_argument_group("with --model mocha")
    mocha.add_argument("--max-order", type=int, help="the most edges in a path (default: 2)")
    mocha.add_argument(
        "--static",
        dest="dynamic",
        action="store_const",
        const=False,
        help="weights that never change",
    )
    mocha.add_argument("--scorer", choices=("pairwise", "gat"))
    mocha.add_argument("--acyclicity", type=float, help="0 allows feedback")
    mocha.add_argument("--sparsity", type=float)

    for command in (fit, demo):
        engine = command.add_argument_group("the engine")
        engine.add_argument("--method", choices=("mcmc", "svi", "amortized", "map", "nuts"))
        engine.add_argument("--seed", type=int, default=0, help="default: %(default)s")
        for name in ("chains", "warmup", "draws", "threads", "steps"):
            engine.add_argument(f"--{name}", type=int)
        engine.add_argument("--beta", type=float, help="weight of the KL term in svi and amortized")
        engine.add_argument("--device", help="where the networks train, such as cuda")
        engine.add_argument(
            "--checkpoint", type=Path, help="a file in which to keep progress, and to resume from"
        )
        engine.add_argument("--quiet", action="store_true", help="no progress bar")
    return parser


def _given(arguments: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    return {
        name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None
    }


def _model(arguments: argparse.Namespace) -> bt.DelayedHawkes | bt.Mocha:
    kind = bt.Mocha if arguments.model == "mocha" else bt.DelayedHawkes
    settings = _given(arguments, (*_MODEL, *_MOCHA))
    for name in settings.keys() - {item.name for item in fields(kind)}:
        option = "static" if name == "dynamic" else name.replace("_", "-")
        raise ValueError(f"--{option} does not apply to --model {arguments.model}.")
    if kind is bt.Mocha and "lags" in settings:
        if settings["lags"] == "sequence":
            raise ValueError("--lags sequence does not apply to --model mocha.")
        settings["lags"] = settings["lags"] == "shared"
    return kind(**settings)


def _run(arguments: argparse.Namespace) -> None:
    from bayestpp.results.export import FILES, write_results

    model: bt.DelayedHawkes | bt.Mocha
    if arguments.command == "demo":
        model, events = bt.DelayedHawkes(max_lag=480), bt.load_flights()
    else:
        for path in map(Path, filter(None, (arguments.file, arguments.at_risk))):
            if path.resolve() in [(arguments.out / name).resolve() for name in FILES]:
                raise ValueError(f"The results would overwrite {path}. Choose another --out.")
        model = _model(arguments)
        more = {"align": dict(arguments.align or ()), "covariates": arguments.lag_by}
        events = bt.read_events(arguments.file, **_given(arguments, _READING), **more)
    arguments.out.mkdir(parents=True, exist_ok=True)
    print(events, end="\n\n", flush=True)
    fit = model.fit(events, progress=not arguments.quiet, **_given(arguments, _ENGINE))
    print(fit, end="\n\n", flush=True)
    if arguments.command == "demo":
        print(_beside_true_times(fit), end="\n\n", flush=True)
    print(f"Wrote {', '.join(write_results(fit, arguments.out))} to {arguments.out}")


def _beside_true_times(fit: bt.Fit) -> str:
    table = bt.flight_times().merge(fit.edges(), on=["source", "target"])
    table = table.assign(error=(table["delay"] / table["mean"] - 1).map("{:+.1%}".format))
    table = table.rename(columns={"mean": "true_mean"})
    columns = ["source", "target", "true_mean", "delay", "delay_low", "delay_high", "error"]
    heading = (
        "True gate-to-gate minutes beside the estimates. The fit never saw which flight was which."
    )
    return f"{heading}\n{table[columns].to_string(index=False, float_format='{:.1f}'.format)}"


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = _parser().parse_args(argv)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(
            f"warning: {message}", file=sys.stderr
        )
        try:
            _run(arguments)
        except (ValueError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            return 130
    return 0
