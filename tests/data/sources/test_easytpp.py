import json
import pickle

import numpy as np
import pytest

import bayestpp as bt
from bayestpp.data.sources.plain_pickle import load_plain
from bayestpp.exceptions import DataWarning

SEQUENCES = [
    {
        "time_since_start": [0, 0.5, 2],
        "time_since_last_event": [0, 0.5, 1.5],
        "type_event": [2, 0, 2],
    },
    {"time_since_start": [7, 7.25], "time_since_last_event": [7, 0.25], "type_event": [0, 0]},
]
RECORDS = [{"dim_process": 4, "seq_idx": i} | fields for i, fields in enumerate(SEQUENCES)]
ROWS = [[0, 0, 2], [0, 0.5, 0], [0, 2, 2], [1, 7, 0], [1, 7.25, 0]]


def split(number=lambda value: value):
    return [
        [
            dict(zip(fields, map(number, event), strict=True))
            for event in zip(*fields.values(), strict=True)
        ]
        for fields in SEQUENCES
    ]


def as_numpy(value):
    return np.int32(value) if isinstance(value, int) else np.float32(value)


FILES = {
    "array.json": json.dumps(RECORDS, indent=1).encode(),
    "lines.json": "".join(json.dumps(record) + "\n" for record in RECORDS).encode(),
    "plain.pkl": pickle.dumps({"dim_process": 4, "dev": split(), "train": [], "args": None}),
} | {
    f"numpy{protocol}.pkl": pickle.dumps(
        {"dim_process": np.int64(4), "dev": split(as_numpy)}, protocol
    )
    for protocol in (0, 2, 5)
}


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="dev.pkl"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return saved


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_events(saved, name):
    events = bt.read_easytpp(saved(FILES[name], name), unit="h")
    assert events.to_frame().to_numpy().tolist() == ROWS
    assert (events.types, events.counts.tolist(), events.unit) == ((0, 1, 2, 3), [2, 0, 1, 0], "h")


def test_several_splits_need_a_choice(saved):
    path = saved(pickle.dumps({"dim_process": 4, "train": split(), "test": split()[1:]}))
    assert len(bt.read_easytpp(path, split="test")) == 2
    for choice in (None, "dev"):
        with pytest.raises(ValueError, match="'train', 'test'"):
            bt.read_easytpp(path, split=choice)


def test_clocks_that_disagree_are_reported(saved):
    path = saved(json.dumps([RECORDS[0] | {"time_since_start": [0, 0.5, 9]}]).encode(), "a.json")
    with pytest.warns(DataWarning, match="1 of the 2 gaps"):
        assert bt.read_easytpp(path).exposure == 2
    assert [bt.read_easytpp(path, clock=c).exposure for c in ("gaps", "times")] == [2, 9]


def test_numpy_scalars_become_plain_numbers(saved):
    numbers = [np.float16(1.5), np.float64(0.1), np.int8(-3), np.uint64(2**63), np.True_]
    loaded = load_plain(saved(pickle.dumps(numbers, 3).replace(b"numpy._core", b"numpy.core")))
    assert loaded == [1.5, 0.1, -3, 2**63, True]
    assert [type(number) for number in loaded] == [float, float, int, int, bool]


def test_what_a_pickle_names_is_never_called(saved, tmp_path):
    class Opener:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    with pytest.raises(ValueError, match=r"it names _?io\.open"):
        bt.read_easytpp(saved(pickle.dumps({"dim_process": 1, "dev": Opener()})))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps(np.arange(3), 4), "names numpy"),
        (pickle.dumps(np.datetime64("2020-01-01")), "type 'M8'"),
        (FILES["plain.pkl"][:50], "not a pickle of plain"),
        (pickle.dumps([1, 2]), "not in EasyTPP's format"),
        (pickle.dumps({"dev": split()}), "lacks 'dim_process'"),
        (pickle.dumps({"dim_process": 2, "dev": split()}), "not among types: 0, 1"),
        ([RECORDS[0] | {"type_event": [0]}], "sequence 0.*differ in length"),
        ([RECORDS[0] | {"time_since_last_event": [0, -1, 1]}], "negative"),
        ([RECORDS[0] | {"time_since_last_event": [0, None, 1.5]}], "Row 1: time is blank"),
        ([], "not in EasyTPP's format"),
    ],
    ids=range(10),
)
def test_other_content_is_named(saved, content, message):
    is_json = isinstance(content, list)
    path = saved(json.dumps(content).encode(), "a.json") if is_json else saved(content)
    with pytest.raises(ValueError, match=message):
        bt.read_easytpp(path)
