"""Files and tables give the dataset that their arrays would, or an error that says where."""

import re
import subprocess
import sys
from decimal import Decimal

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import uproot
from numpy.testing import assert_array_equal

import gradwire as gw
from gradwire import _readers
from gradwire._readers import source

ROWS = 50
RNG = np.random.default_rng(5)
PLAIN = {
    "x": RNG.normal(size=ROWS),
    "narrow": RNG.normal(size=ROWS).astype(np.float32),
    "count": RNG.integers(-9, 9, ROWS).astype(np.int16),
    "bits": RNG.integers(2**63, 2**64, ROWS, dtype=np.uint64),
    "good": RNG.random(ROWS) < 0.5,
}
PX = RNG.normal(size=(ROWS, 3))
HITS = [[float(10 * row + k) for k in range(1 + row % 3)] for row in range(ROWS)]
LABELS = [f"event {row}" for row in range(ROWS)]
x = gw.column("x")


@pytest.fixture(autouse=True)
def small_chunks_in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(source, "_CHUNK_BYTES", 1000)


def arrow_table():
    px = pa.FixedSizeListArray.from_arrays(PX.ravel(), 3)
    return pa.table({**PLAIN, "Px": px, "hits": HITS, "label": LABELS})


def root_file(make):
    columns = {**PLAIN, "Px": PX, "hits": ak.Array(HITS), "label": ak.Array(LABELS)}
    with uproot.recreate("run:1.root") as file:
        tree = getattr(file, make)("events", {name: v[:7] for name, v in columns.items()})
        tree.extend({name: v[7:] for name, v in columns.items()})
    return "run:1.root"


def parquet_file(name="events.parquet", **columns):
    pq.write_table(pa.table(columns) if columns else arrow_table(), name, row_group_size=20)
    return name


def arrow_file(make):
    table = arrow_table()
    with make("events.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=20)
    return "events.arrow"


def records():
    fields = [(name, values.dtype.newbyteorder(">")) for name, values in PLAIN.items()]
    array = np.zeros(ROWS, [*fields, ("Px", "f8", 3), ("label", "U9")])
    for name, values in {**PLAIN, "Px": PX, "label": LABELS}.items():
        array[name] = values
    return array


def saved(save, name, *arrays, **named):
    save(name, *arrays, **named)
    return name


JAGGED = {
    "ttree": lambda: root_file("mktree"),
    "rntuple": lambda: root_file("mkrntuple"),
    "parquet": parquet_file,
    "feather": lambda: arrow_file(pa.ipc.new_file),
    "arrow stream": lambda: arrow_file(pa.ipc.new_stream),
    "arrow table": arrow_table,
    "arrow-backed frame": lambda: arrow_table().to_pandas(types_mapper=pd.ArrowDtype),
}
SOURCES = JAGGED | {
    "npy": lambda: saved(np.save, "events.npy", records()),
    "npz": lambda: saved(
        np.savez_compressed, "e.npz", **PLAIN, Px=np.asfortranarray(PX), label=LABELS, energy=13.6
    ),
    "structured array": records,
    "listed dict": lambda: [{**PLAIN, "Px": PX, "label": LABELS}],
}


def values(client, data, name, kind="real"):
    return client.compile({"out": gw.column(name, kind)}).evaluate(data).values["out"]


def refused(message):
    return pytest.raises(gw.InvalidArgumentError, match=re.escape(message))


@pytest.mark.parametrize("kind", SOURCES)
def test_source_gives_the_dataset_of_its_arrays(client, kind):
    events = SOURCES[kind]()
    expected = PLAIN | {f"Px[{k}]": PX[:, k] for k in range(3)}
    if kind == "ttree":
        expected["nhits"] = np.array(list(map(len, HITS)), np.int32)
    data = client.upload(events, weights="narrow")
    assert data.id == client.upload(expected, weights=PLAIN["narrow"]).id
    assert client.upload(events, columns=["Px"]).id == client.upload({"Px": PX}).id
    assert _readers.describe(events).row_count == ROWS
    with refused("column 'label' was not uploaded: column 'label' of"):
        values(client, data, "label")


@pytest.mark.parametrize("kind", JAGGED)
def test_element_of_a_jagged_column(client, kind):
    events = JAGGED[kind]()
    data = client.upload(events, model=gw.column("hits[0]"))
    assert_array_equal(values(client, data, "hits[0]"), 10 * np.arange(ROWS))
    with pytest.raises(gw.Error, match=r"row 0 of .*'hits\[1\]' does not exist, .* length 1"):
        client.upload(events, columns=["hits[1]"])
    with refused("name one element, such as gw.column('hits[0]')"):
        client.upload(events, columns=["hits"])
    with refused("upload again with a model= that reads it, or with columns=['hits[0]']"):
        values(client, client.upload(events), "hits[0]")
    with refused("holds float64[3] and indices count from 0"):
        client.upload(events, columns=["Px[3]"])


def test_members_of_records_and_nested_arrays(client):
    jets = [[{"pt": 1.0}, {"pt": 2.0}], [{"pt": 3.0}, {"pt": 4.0}, {"pt": 5.0}]]
    columns = {"p4": [{"e": 7.0}, {"e": 8.0}], "jets": jets, "m": [[[1], [2, 3]], [[], [4, 5]]]}
    with uproot.recreate("nested.root") as file:
        file.mkrntuple("events", {name: ak.Array(rows) for name, rows in columns.items()})
    expected = {"p4.e": [7.0, 8.0], "jets.pt[1]": [2.0, 4.0], "m[1][1]": [3, 5]}
    for events in "nested.root", parquet_file(**columns), pd.DataFrame(columns):
        assert client.upload(events, columns=expected).id == client.upload(expected).id


@pytest.mark.parametrize("events", [parquet_file, lambda: {**PLAIN, "Px": PX, "label": LABELS}])
def test_model_and_columns_limit_what_is_sent(client, events):
    model = x * gw.weight() + gw.row()
    kernel = client.compile(gw.column("Px[2]"))
    data = client.upload(events(), model=[model, kernel], columns="count", weights="count")
    assert data.column_names == ("Px[2]", "count", "x")
    assert kernel.sum(data).value == pytest.approx(PLAIN["count"] @ PX[:, 2], rel=1e-13)
    with refused("columns=['narrow']"):
        values(client, data, "narrow")
    with refused("there is no column 'cont'; the nearest are 'count'"):
        client.upload(events(), columns=["cont"])
    assert client.upload(events(), model=gw.parameter("a", 1.0)).row_count == ROWS


def test_server_supplies_its_own_columns(client):
    kernel = client.compile(gw.column("Px[1]") + gw.row())
    assert_array_equal(kernel.evaluate({"Px": PX}).values, PX[:, 1] + np.arange(ROWS))
    for events in {"@row": [1]}, parquet_file(**{"@weight": [1.0]}):
        with refused("a name that the server keeps for itself"):
            client.upload(events)


@pytest.mark.parametrize("make", [parquet_file, dict])
@pytest.mark.parametrize("name", ["weight", "Weight"])
def test_column_named_weight_needs_a_decision(client, name, make):
    events = make(x=[1.0, 2.0], **{name: [3, 1]})
    for model in x, None:
        with refused(f"say weights={name!r} to apply it, or weights=None"):
            client.upload(events, model=model)
    assert client.upload(events, weights=name).weight_sum == 4
    assert client.upload(events, counts=name).weight_sum == 4
    assert not client.upload(events, weights=None).weighted


@pytest.mark.parametrize("write", [pq.write_table, pa.csv.write_csv])
def test_array_of_weights_runs_through_all_files(client, write):
    for k in range(2):
        write(pa.table({"x": PLAIN["x"][25 * k : 25 * k + 25]}), f"part{k}")
    weights = RNG.random(ROWS)
    expected = client.upload({"x": PLAIN["x"]}, weights=weights)
    assert client.upload("part*", weights=weights).id == expected.id
    for count in 30, 51:
        with refused(f"there are {count} weights but 50 rows"):
            client.upload("part*", weights=np.ones(count))


def test_rows_count_through_files_and_are_located_in_each(client, tmp_path):
    parquet_file("a1.parquet", x=[1.0, 2.0], only_here=[1, 2])
    parquet_file("a2.parquet", x=pa.array([], pa.float64()))
    parquet_file("a3.parquet", x=[3.0, 4.0])
    (tmp_path / "b.csv").write_text("x\n# note\n5\n")
    data = client.upload(["a*.parquet", tmp_path / "b.csv", pd.DataFrame({"x": [6]})])
    assert_array_equal(values(client, data, "x"), [1, 2, 3, 4, 5, 6])
    assert [data.locate(row) for row in (1, 2, 4, 5)] == [
        "row 1 of 'a1.parquet'",
        "row 0 of 'a3.parquet'",
        f"row 0 of '{tmp_path}/b.csv' (line 3)",
        "row 0 of the data frame at index 2",
    ]
    with refused("not uploaded: in 'a2.parquet' there is no column 'only_here'"):
        values(client, data, "only_here")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (np.int32(2**31 - 1), np.float32(0.1), np.float64),
        (np.float32(0.1), np.float64(0.1), np.float64),
        (np.int8(-3), np.int64(2**60 + 1), np.int64),
        (np.int64(2**60 + 1), np.uint64(2**63 + 1), np.uint64),
        (np.int64(2**60), np.float64(0.5), np.float64),
        (np.int64(2**60 + 1), np.float64(0.5), "would round it"),
        (np.int64(2**63 - 1), np.float64(0.5), "would round it"),
        (np.int64(-1), np.uint64(1), "is negative"),
    ],
)
def test_types_that_differ_between_files(client, first, second, expected):
    files = [parquet_file(f"{k}.parquet", x=np.array([v])) for k, v in enumerate((first, second))]
    if isinstance(expected, str):
        with pytest.raises(gw.Error, match=f"row 0 of '0.parquet', column 'x' .*{expected}"):
            client.upload(files)
    else:
        both = np.array([first.item(), second.item()], expected)
        assert client.upload(files).id == client.upload({"x": both}).id


def optional_field(rows):
    with uproot.recreate("gaps.root") as file:
        file.mkrntuple("events", {"x": ak.Array(rows), "y": np.ones(len(rows))})
    return "gaps.root"


@pytest.mark.parametrize(
    "make",
    [
        optional_field,
        lambda rows: ak.Array({"x": rows, "y": np.ones(len(rows))}),
        lambda rows: parquet_file(x=rows, y=np.ones(len(rows))),
        lambda rows: pd.DataFrame({"x": rows, "y": 1.0}),
        lambda rows: pd.DataFrame({"x": pd.array(rows, "Int64"), "y": 1.0}),
        lambda rows: pd.DataFrame({"x": np.array(rows, object), "y": 1.0}),
        lambda rows: [{"x": np.ma.masked_invalid(np.array(rows, float)), "y": np.ones(len(rows))}],
    ],
)
def test_null_is_reported_by_row_and_column_only_if_it_is_read(client, make):
    events = make([1] * 40 + [None, 2])
    with pytest.raises(
        gw.Error, match=r"row 40 of .*, column 'x' is (null|missing|masked).*model="
    ):
        client.upload(events)
    assert client.upload(events, columns=["y"]).row_count == 42


@pytest.mark.parametrize(
    "make",
    [
        pa.array,
        lambda rows: pa.chunked_array([rows[:1], rows[1:]]),
        lambda rows: pd.Series(rows, dtype="Int64"),
        lambda rows: pd.Series(rows, dtype="float64[pyarrow]"),
    ],
)
def test_null_in_a_dict_does_not_become_nan(client, make):
    assert_array_equal(values(client, client.upload({"x": make([1, 2])}), "x"), [1, 2])
    with refused("column 'x' is null in row 2"):
        client.upload({"x": make([1, 2, None])})
    with refused("null in row 2"):
        client.upload([{"x": make([1, 2, None])}], model=x)


def test_arrays_from_uproot_are_taken_but_not_its_open_tree(client):
    name = root_file("mktree")
    with open(name, "rb") as raw, uproot.open(raw) as file:
        arrays = file["events"].arrays()
        for opened in file, file["events"], [file["events"]]:
            with refused("give a ROOT file's path"):
                client.upload(opened)
    columns = ["x", "bits", "Px[2]", "hits[0]"]
    assert client.upload(arrays, columns=columns).id == client.upload(name, columns=columns).id


def test_nulls_within_arrays(client):
    events = parquet_file(a=[[1.0, 2.0], [3.0, None]], b=[[1.0], None], c=[{"e": 1.0}, None])
    assert_array_equal(values(client, client.upload(events, columns=["a[0]"]), "a[0]"), [1, 3])
    for name in "a[1]", "b[0]", "c.e":
        with refused(f"in row 1 of 'events.parquet', column {name!r} is null"):
            client.upload(events, columns=[name])


def test_nan_in_a_file_is_a_number_but_not_a_weight(client):
    events = parquet_file(x=[1.0, np.nan])
    assert client.compile(x).sum(client.upload(events)).first_invalid_row == 1
    with refused("in row 1 of 'events.parquet', column 'x' is not finite"):
        client.upload(events, weights="x")


def test_decimals_are_the_nearest_floats_or_exact_ints(client):
    written = ["0.1", "-1250.25", "0.0000000003", *(f"{value:.15f}" for value in PLAIN["x"])]
    ints = [2**60 + k for k in range(len(written))]
    columns = {"x": list(map(Decimal, written)), "n": pa.array(ints, pa.decimal128(38))}
    expected = client.upload({"x": list(map(float, written)), "n": ints})
    for events in parquet_file(**columns), pa.table(columns).to_pandas():
        assert client.upload(events).id == expected.id
    for bad, problem in (None, "is null"), (Decimal(2**63), "is null, or too large"):
        with refused(f"row 1 of 'events.parquet', column 'x' {problem}"):
            client.upload(parquet_file(x=[Decimal(1), bad]))


def test_tree_whose_length_is_a_float_as_in_geant4(client, monkeypatch):
    events = root_file("mktree")
    length = property(lambda tree: float(tree.member("fEntries")))
    monkeypatch.setattr(uproot.TTree, "num_entries", length)
    assert_array_equal(values(client, client.upload(events, model=x), "x"), PLAIN["x"])


def test_leaf_list_that_holds_an_array(client, monkeypatch):
    # uproot writes no leaf list, but the baskets of "all[3]/D" are those of "e/D:p[2]/D".
    with uproot.recreate("leaves.root") as file:
        file.mktree("events", {"all": PX})
    leaves = uproot.AsDtype([("e", ">f8"), ("p", ">f8", (2,))])
    monkeypatch.setattr(uproot.TBranch, "interpretation", leaves)
    expected = {"all.e": PX[:, 0], "all.p[0]": PX[:, 1], "all.p[1]": PX[:, 2]}
    assert client.upload("leaves.root").id == client.upload(expected).id


def test_only_the_wanted_field_of_an_rntuple_is_read(client, monkeypatch):
    events, seen = root_file("mkrntuple"), set()
    field = uproot.models.RNTuple.RField
    array = field.array
    monkeypatch.setattr(field, "array", lambda f, **rows: seen.add(f.name) or array(f, **rows))
    assert_array_equal(values(client, client.upload(events, model=x), "x"), PLAIN["x"])
    assert seen == {"x"}


def test_tree_must_be_chosen_among_several(client):
    with uproot.recreate("two.root") as file:
        file.mktree("data", {"x": np.ones(2)})
        file.mkrntuple("sim/kept", {"x": np.ones(3)})
        file["histogram"] = np.histogram([1.0])
    assert client.upload("two.root", tree="sim/kept").row_count == 3
    with refused("choose with tree= among ['data', 'sim/kept']"):
        client.upload("two.root")
    with refused("there is no tree 'histogram'; the nearest are"):
        client.upload("two.root", tree="histogram")
    with refused("name a tree with tree='data'"):
        client.upload("two.root:data")


class Unpickled:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_nothing_is_unpickled(client, tmp_path):
    objects = np.array([Unpickled()])
    assert client.upload(saved(np.savez, "a.npz", x=[1.0], o=objects)).column_names == ("x",)
    with refused("holds pickled objects"):
        client.upload("a.npz", columns=["o"])
    with refused("holds pickled objects"):
        client.upload(saved(np.save, "a.npy", objects))
    assert not (tmp_path / "unpickled").exists()


def test_structured_file_keeps_names_beyond_latin_1(client):
    with pytest.warns(UserWarning, match="format 3.0"):
        np.save("a.npy", np.array([(1.5,)], [("θ", "f8")]))
    assert client.upload("a.npy").id == client.upload({"θ": [1.5]}).id


@pytest.mark.parametrize("kind", ["ttree", "rntuple", "parquet", "feather", "npy", "npz"])
def test_truncated_file_is_named(client, tmp_path, kind):
    path = tmp_path / SOURCES[kind]()
    path.write_bytes(path.read_bytes()[:1500])
    with refused(f"cannot read {path.name!r}"):
        client.upload(path.name)


@pytest.mark.parametrize(
    ("events", "options", "message"),
    [
        (lambda: "absent.root", {}, "there is no file 'absent.root' in"),
        (lambda: "*.root", {}, "no file matches '*.root'"),
        (lambda: ".", {}, "'.' is a folder"),
        (lambda: [], {}, "the list of files is empty"),
        (lambda: np.ones(3), {}, "a list of these, not ndarray"),
        (lambda: [parquet_file(), "./*.parquet"], {}, "would count twice"),
        (parquet_file, {"tree": "t"}, "is for ROOT files"),
        (parquet_file, {"model": "x"}, "model must be an expression"),
        (parquet_file, {"weights": "Px"}, "a weight is one real number"),
        (lambda: parquet_file(s=["a"]), {}, "no column with one number a row"),
        (lambda: saved(np.savetxt, "a.root", [1]), {}, "is not a .root file"),
        (lambda: saved(np.save, "a.npy", PX), {}, "with no named columns"),
        (lambda: saved(np.savez, "a.npz", x=[1], y=[1, 2]), {}, "'y' has 2 rows but column 'x'"),
        (lambda: pd.DataFrame([[1, 2]], columns=["x", "x"]), {}, "more than one column named 'x'"),
        (lambda: pd.DataFrame({"x": [1, "?"]}), {"model": x}, "such as '?' in row 1"),
        (lambda: [{"v": PX}, {"v": PX[:, :2]}], {"columns": ["v"]}, "has rows of shape (2,)"),
    ],
)
def test_mistake_names_its_cause(client, events, options, message):
    with refused(message):
        client.upload(events(), **options)


def test_missing_package_says_what_to_install(client, monkeypatch):
    events = root_file("mktree")
    monkeypatch.setitem(sys.modules, "uproot", None)
    with pytest.raises(gw.Error, match="reading a ROOT file needs uproot: pip install uproot"):
        client.upload(events)


def test_importing_gradwire_loads_no_reader():
    check = "import gradwire, sys; print({'pyarrow', 'uproot', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


def test_chunks_feed_a_stream(client):
    events = _readers.chunks(parquet_file(), ["Px[2]", "@row"])
    results = list(client.compile(2 * gw.column("Px[2]")).stream(events))
    assert len(results) > 1
    assert_array_equal(np.concatenate([r.values for r in results]), 2 * PX[:, 2])
    types = _readers.describe("events.parquet").columns
    assert (types["Px"], types["hits"], types["label"]) == ("float64[3]", "float64[n]", "string")


def test_progress_goes_to_standard_error_when_asked(client, capsys):
    client.upload(parquet_file())
    assert capsys.readouterr() == ("", "")
    client.upload("events.parquet", progress=True)
    assert "50/50" in capsys.readouterr().err
