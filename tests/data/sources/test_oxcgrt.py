"""Two made-up places, in OxCGRT's layouts."""

import numpy as np
import pandas as pd
import pytest

import bayestpp as bt

DAYS = pd.date_range("2021-01-01", periods=70)
DAY = np.arange(70)
CASES = np.cumsum(1000 - 25 * np.abs(DAY - 31)).astype(float)  # daily cases peak on day 31
CASES[:2] = np.nan
SCHOOLS = np.select([DAY < 10, DAY < 20, DAY < 22, DAY < 40, DAY < 50], [1, 2, np.nan, 2, 0], 3)
TRAVEL = (DAY >= 10) * 4.0
SERIES = {
    "AAA": {"schools": SCHOOLS, "travel": TRAVEL, "cases": CASES, "other": DAY},
    "BBB": {"schools": 0 * DAY, "travel": 0 * DAY, "cases": np.nan * DAY, "other": DAY},
}
FILES = {"c1_school_closing": "schools", "c8_internationaltravel": "travel"}
FILES |= {"confirmed_cases": "cases", "c1_flag": "other", "confirmed_deaths": "other"}
OTHERS = dict.fromkeys(["C1_Flag", "E3_Fiscal measures", "ConfirmedDeaths"], "other")
COLUMNS = {
    "legacy": {"C1_School closing": "schools", "C8_International travel controls": "travel"},
    "final": {"C1M_School closing": "schools", "C8EV_International travel controls": "travel"}
    | dict.fromkeys(["C1NV_School closing", "C1M_Flag", "C8E_International travel"], "other"),
}
EXPECTED = {"C1 school closing": [10, 50], "C8 international travel": [10], "cases falling": [32]}


def long_table(layout):
    columns = COLUMNS[layout] | OTHERS | {"ConfirmedCases": "cases"}
    parts = [
        pd.DataFrame(
            {"CountryCode": "AAA", "RegionCode": "" if place == "AAA" else place}
            | {"Date": DAYS.strftime("%Y%m%d"), "C1_Notes": 'Écoles,\n"fermées"'}
            | {column: series[name] for column, name in columns.items()}
        )
        for place, series in SERIES.items()
    ]
    return pd.concat(parts)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oxcgrt")
    (folder / "wide").mkdir()
    for file, name in FILES.items():
        wide = pd.DataFrame([s[name] for s in SERIES.values()], columns=DAYS.strftime("%d%b%Y"))
        wide.insert(0, "country_code", list(SERIES))
        wide.to_csv(folder / "wide" / f"{file}.csv.gz")
    long_table("legacy").to_csv(folder / "legacy.csv", index=False, encoding="cp1252")
    long_table("final").to_csv(folder / "final.csv", index=False)
    return folder


def by_type(events):
    rows = events.to_frame()
    return (rows["time"] - DAYS[0]).dt.days.groupby(rows["type"]).agg(list).to_dict()


@pytest.mark.parametrize("name", ["wide", "legacy.csv", "final.csv"])
def test_every_layout_gives_the_same_events(folder, name):
    events = bt.read_oxcgrt(folder / name)
    assert by_type(events) == EXPECTED
    assert (list(events.sequences), events.exposure) == (["AAA", "BBB"], 140)


@pytest.mark.parametrize(
    ("fall", "began", "known"),
    [("peak", 32, 44), ("sustained", 35, 41), ("weekly", 38, 44), ({"window": 1}, 32, 40)],
)
def test_definitions_of_falling_cases(folder, fall, began, known):
    records = bt.oxcgrt_records(folder / "final.csv", fall=fall)
    assert by_type(records.events())["cases falling"] == [began]
    assert by_type(records.events("known"))["cases falling"] == [known]


@pytest.mark.parametrize(
    ("fall", "tick"), [("peak", 1), ("weekly", 7), ({"smoothing": "blocks", "window": 5}, 5)]
)
def test_a_fall_between_blocks_has_the_block_as_its_tick(folder, fall, tick):
    records = bt.oxcgrt_records(folder / "final.csv", fall=fall)
    for time in ("time", "known"):
        assert records.events(time).resolution.tolist() == [1, 1, tick]


def test_a_period_keeps_its_last_day_and_its_history(folder):
    period = {"first_day": DAYS[20], "last_day": DAYS[50], "places": ["AAA"]}
    records = bt.oxcgrt_records(folder / "wide", by="group", **period)
    events = records.events()
    assert by_type(events) == {"cases falling": [32], "containment": [10, 50]}
    assert (events.counts.tolist(), events.exposure) == ([1, 1], 31)
    assert (events.intervals.low[0], events.intervals.high[0]) == (0, 12.5)
    assert records.exogenous == ["containment"]


def test_one_wide_file_gives_policies_alone(folder):
    path = folder / "wide" / "c1_school_closing.csv.gz"
    assert by_type(bt.read_oxcgrt(path, fall=None)) == {"C1 school closing": [10, 50]}
    with pytest.raises(ValueError, match="fall=None"):
        bt.read_oxcgrt(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"places": ["Italy"]}, "'Italy'.*'AAA', 'BBB'"),
        ({"indicators": ["V4"]}, "'V4'.*'C1', 'C8'"),
        ({"fall": "steep"}, "'peak', 'sustained', 'weekly'"),
        ({"first_day": "2024-01-01"}, "cover 2021-01-01 to 2021-03-11"),
    ],
)
def test_bad_options_are_named(folder, options, message):
    with pytest.raises(ValueError, match=message):
        bt.read_oxcgrt(folder / "final.csv", **options)


def test_other_files_are_refused(tmp_path):
    with pytest.raises(ValueError, match="no wide OxCGRT files"):
        bt.read_oxcgrt(tmp_path)
    path = tmp_path / "policies.csv"
    path.write_text("place,day\nAAA,1\n")
    with pytest.raises(ValueError, match="needs a column CountryCode"):
        bt.read_oxcgrt(path)
    long_table("final").assign(RegionCode="").to_csv(path)
    with pytest.raises(ValueError, match="AAA twice on 2021-01-01"):
        bt.read_oxcgrt(path)
