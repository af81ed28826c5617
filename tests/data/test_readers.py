import datetime
import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from bayestpp.data import read_events
from bayestpp.exceptions import DataWarning

CLEAN = "sequence,time,type\nNA,1.5,fièvre\n007,1234.25,dose\n7,3,dose\n"
ROWS = [("007", 1234.25, "dose"), ("7", 3, "dose"), ("NA", 1.5, "fièvre")]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="events.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_events(path, **options)

    return read


def rows(events):
    return list(events.to_frame().itertuples(index=False))


def timed(*times):
    return "time\ttype\n" + "".join(f"{time}\tA\n" for time in times)


VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "dots between thousands": EUROPEAN.replace("1234", "1.234"),
    "spaces between thousands": EUROPEAN.replace("1234", "1\u202f234"),
    "commas between thousands": CLEAN.replace("1234.25", '"1,234.25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "header case": CLEAN.replace("sequence,time,type", "Sequence , TIME,Type "),
    "padding": CLEAN.replace(",", " , "),
    "quotes": CLEAN.replace("dose", '"dose"').replace("time", '"time"'),
    "padded quotes": CLEAN.replace("dose", ' "dose"'),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Ward 3, by time\nsep=,\n\n" + CLEAN,
    "other columns": CLEAN.replace("\n", ',"a,\nb"\n').replace('"a,\nb"', "note", 1),
    "no last line end": CLEAN.strip(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_files_as_people_save_them(read, variant):
    assert rows(read(VARIANTS[variant])) == ROWS


def test_gzip_parquet_and_a_stated_encoding(read):
    assert rows(read(gzip.compress(CLEAN.encode()), "events.csv.gz")) == ROWS
    frame = pd.DataFrame(ROWS, columns=["sequence", "time", "type"]).astype({"type": "category"})
    assert rows(read(frame.set_index("sequence").to_parquet(), "events.parquet")) == ROWS
    assert read("time,type\n1,доза".encode("cp1251"), encoding="cp1251").types == ("доза",)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_symbols_survive_in_a_short_file(read, encoding):
    assert read("time,type\n0,€\n1,°C\n".encode(encoding)).types == ("°C", "€")


@pytest.mark.parametrize("twin", ["Fièvre", "fièvre.", "fie\u0300vre"])
def test_types_that_look_alike_are_reported(read, twin):
    text = f"time,type\n1,fièvre\n2,{twin}\n"
    with pytest.warns(DataWarning, match="two types"):
        read(text)
    assert read(text, types=["fièvre", twin], start=0).counts.tolist() == [1, 1]


def test_a_url_is_only_a_missing_file(tmp_path):
    path = tmp_path / "events.csv"
    path.write_bytes(CLEAN.encode())
    with pytest.raises(FileNotFoundError):
        read_events(path.as_uri())


def test_plain_integer_labels_are_integers(read):
    events = read("sequence,time,type\n10,1,2\n9,1,10\n", end={"9": 4, 10: 5})
    assert (list(events.sequences), events.types) == ([9, 10], (2, 10))
    assert events.windows()["end"].tolist() == [4, 5]


def test_whole_numbers_written_as_floats_are_integers(read):
    assert read("time,type\n1,10.0\n2,9.0\n").types == (9, 10)
    assert read("time,type\n1,7.0\n2,7\n").types == ("7", "7.0")


def test_a_late_event_is_named_by_its_row_in_a_shuffled_file(read):
    with pytest.raises(ValueError, match="Row 2: the event at 9"):
        read(timed(9, 1, 2), end=5)


def test_integer_keys_find_labels_written_the_same_way(read):
    text = "sequence,time,type\n7,1,1\n007,1,x\n"
    events = read(text, start=0, end={7: 4, "007": 5}, types=["x", 1])
    assert events.windows()["end"].to_dict() == {"007": 5, "7": 4}
    assert events.conform(["1", "x"], None).offsets.tolist() == [[0, 0, 1], [1, 2, 2]]


def test_named_columns_with_windows(read):
    text = "Case ID;Activity;When;Out\nA;in;2014/10/22 11:15:00.000;2014/10/23 11:15:00.000\n"
    events = read(text, sequence="case_id", type="Activity", time="When", end="Out", unit="h")
    assert (list(events.sequences), events.exposure) == (["A"], 24)


@pytest.mark.parametrize(
    "times",
    [
        ("2021-03-04 00:00:00", "2021-03-14T15:30"),
        ("2021/03/04", "2021/3/14 15:30"),
        ("2021.03.04 00:00", "2021.03.14 15:30"),
        ("04/03/2021 00:00", "14/03/2021 15:30"),
        ("4.3.2021", "14.3.2021 15:30:00"),
        ("3/4/2021 12:00 AM", "3/14/2021 3:30 PM"),
        ("4 Mar 2021 00:00", "March 14, 2021 15:30"),
        ("2021-03-04", "14-03-2021 15:30"),
    ],
)
def test_date_spellings(read, times):
    expected = [pd.Timestamp("2021-03-04"), pd.Timestamp("2021-03-14 15:30")]
    assert read(timed(*times)).to_frame()["time"].tolist() == expected


def test_options_settle_what_is_ambiguous(read):
    dated = read(timed("03/04/2021"), time_format="%d/%m/%Y", start="2021-04-01", unit="d")
    assert dated.time == [2]
    assert read(timed("1,500"), decimal=",", start=0).time == [1.5]
    assert read(timed("1,500"), decimal=".", start=0).time == [1500]
    assert read("time;type\n1.500;A", decimal=",", start=0).time == [1500]


def test_dates_written_as_numbers(read):
    text = timed(20210228, 20210301)
    with pytest.warns(DataWarning, match="time_format='%Y%m%d'"):
        read(text)
    assert read(text, time_format="%Y%m%d", unit="d").exposure == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("time,type\n", "no events"),
        ("A title\nid;when;type\n1;2;A\n", "time='time'.*'id', 'when', 'type'"),
        ("time,time,type\n1,2,A\n", "several columns"),
        ("Title\ntime,type\n\n1,A\n \n,B\n", "Row 6: time is blank"),
        ("time,type\n1,A\n2,\n", "Row 3 has no type"),
        ("time,type\n1,A\n2,5,B\n", "Row 3 has 3 cells"),
        ('time,type,note\n1,A,"x\n2,B,y\n', "quote"),
        ("time;type\n950;A\n1.200;A\n", "Row 3.*decimal="),
        (b"PK\x03\x04", "save the table as CSV"),
        (timed(1, 2, "soon"), "Row 4: time 'soon'"),
        (timed(1, "NaN"), "Row 3: time 'NaN'"),
        (timed(950, "1,200"), "Row 3.*decimal="),
        (timed("1,5", "2.5"), "Row 3.*decimal mark"),
        (timed("03/04/2021", "05/04/2021"), "Row 2.*day or the month.*time_format"),
        (timed("13/04/2021", "04/13/2021"), "Row 3.*day first, as row 2"),
        (timed("13/04/21"), "full year.*time_format"),
        (timed("10:30"), "time_format"),
        (timed("2021-02-28", "2021-02-30"), "Row 3.*not a valid date"),
        (timed("2021-02-28", "2021-13-01"), "Row 3.*not a valid date"),
        (timed("2021-02-28 10:00", "2021-03-01 10:00+01:00"), "Row 3.*time zone"),
    ],
)
def test_trouble_is_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_misspelt_sequence_column_lists_the_columns(read):
    with pytest.raises(ValueError, match=r"'patinet'.*'patient', 'time', 'type'"):
        read("patient,time,type\np,1,A\n", sequence="patinet")


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, cells in sheets.items():
        sheet = book.create_sheet(name)
        for row in cells:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def timed_sheet(*times):
    return workbook(data=[["time", "type"], *([time, "A"] for time in times)])


def test_a_workbook_with_a_title_blank_rows_and_other_sheets(read):
    table = [[], ["Ward 3"], [None, "Sequence", " TIME", "type"], [None, "NA", 1.5, "fièvre"], []]
    table += [[None, "007", "1234.25", " dose"], [None, 7, 3, "dose"]]
    content = workbook(notes=[["time of export", 12]], data=table)
    assert rows(read(content, "events.xlsx")) == ROWS


def test_date_and_duration_cells(read):
    days = [datetime.date(2021, 3, 4), datetime.datetime(2021, 4, 3, 15, 30, 1)]
    for options in ({}, {"time_format": "%d/%m/%Y"}):
        events = read(timed_sheet(*days), **options)
        assert events.to_frame()["time"].tolist() == [pd.Timestamp(day) for day in days]
    spans = [datetime.timedelta(hours=hours) for hours in (0.5, 30)]
    assert read(timed_sheet(*spans), unit="h").exposure == 29.5


def test_a_decimal_mark_applies_only_to_text_cells(read):
    assert read(timed_sheet(1.234, "2,5"), decimal=",", start=0).time.tolist() == [1.234, 2.5]


def test_sheets_are_chosen_by_name_or_position(read):
    content = workbook(a=[["time", "type"], [1, "A"]], b=[["time", "type"], [1, "B"]])
    assert read(content, sheet="a").types == ("A",)
    assert read(content, sheet=2).types == ("B",)
    for sheet, message in [(None, "'a', 'b'.*`sheet`"), ("c", "'c'.*'a', 'b'")]:
        with pytest.raises(ValueError, match=message):
            read(content, sheet=sheet)
    with pytest.raises(ValueError, match="not a workbook"):
        read(CLEAN, sheet="a")


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ((1, None, 2), "Row 3: time is blank"),
        ((datetime.date(2021, 3, 4), None), "Row 3: time is blank"),
        ((datetime.date(2021, 3, 4), "14/03/2021"), "Row 3.*not a date cell.*swapped"),
        ((datetime.time(10, 30),), "Row 2.*time_format"),
        ((), "no events"),
    ],
)
def test_trouble_in_a_sheet_is_named(read, times, message):
    with pytest.raises(ValueError, match=message):
        read(timed_sheet(*times))


def test_covariates_are_numbers_where_they_can_be(read):
    text = "sequence;time;type;Weight;ward;sex\np;1;A;70,5;007;F\np;2;A;;007;F\nq;1;A;NA;12;NA\n"
    expected = {"weight": [70.5, np.nan], "ward": ["007", "12"], "sex": ["F", "NA"]}
    found = read(text, covariates=expected.keys()).covariates
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected, found.index))
    ages = "sequence,time,type,age\np,1,A,70\nq,1,A,61\n"
    assert read(ages, covariates="age").covariates["age"].sum() == 131
    with pytest.warns(DataWarning, match="row 4 has '>89'"):
        read(ages + "r,1,A,>89\n", covariates=["age"])
    with pytest.raises(ValueError, match=r"Row 2.*decimal="):
        read("time;type;dose\n1;A;1.500\n", covariates=["dose"])


def test_at_risk_from_a_file_or_another_sheet(read, tmp_path):
    options = {"sequence": "id", "start": 0, "end": 9, "once": ["A"], "align": "end"}
    (tmp_path / "risk.csv").write_text("Spells\nID;Type;Start;End\n007;A;1,500;\n7;A;2;3\n")
    text = "id,time,type\n007,4,A\n7,1,B\n"
    from_text = read(text, at_risk=tmp_path / "risk.csv", decimal=",", **options)
    spells = [["sequence", "type", "start", "end"], ["007", "A", 1.5], [7, "A", 2, 3]]
    content = workbook(events=[line.split(",") for line in text.split()], spells=spells)
    from_sheet = read(content, "both.xlsx", at_risk=str(tmp_path / "both.xlsx"), **options)
    for events in (from_text, from_sheet):
        low, high, _ = events.intervals
        assert (low[:2].tolist(), high[:2].tolist()) == ([1.5, 2], [4, 3])
        assert events.align.tolist() == [1, 1]


@pytest.mark.parametrize(
    "layout", ["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%Y/%m/%d %H:%M:%S.000", "%d.%m.%Y %H:%M%z"]
)
def test_long_columns_of_dates(read, layout):
    dates = pd.date_range("2021-01-01", periods=2500, freq="97min", tz="UTC")
    dates = dates if "%z" in layout else dates.tz_localize(None)
    assert read(timed(*dates.strftime(layout))).to_frame()["time"].tolist() == dates.tolist()


@pytest.mark.parametrize(
    ("usual", "stray", "message"),
    [
        ("13/04/2021", "04/13/2021", "Row 3.*day first"),
        ("13/04/2021", "NaT", "Row 3"),
        ("04/04/2021", "03/04/2021", "Row 3.*day or the month"),
    ],
)
def test_one_stray_row_in_a_long_column_is_named(read, usual, stray, message):
    with pytest.raises(ValueError, match=message):
        read(timed(usual, stray, *[usual] * 2500))
