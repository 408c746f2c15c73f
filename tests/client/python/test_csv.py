"""A text table as people save it gives the clean file's numbers, or says what is in doubt."""

import bz2
import gzip
import lzma
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import gradwire as gw
from gradwire._readers import chunks, csv_file

CLEAN = "x,n,tag\n0.5,1,a\n-1250.25,20,b\n3.0,-3,c\n"
EXPECTED = {"x": [0.5, -1250.25, 3.0], "n": [1, 20, -3]}


@pytest.fixture(autouse=True)
def new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(csv_file, "_SAMPLE_CHARACTERS", 100)
    monkeypatch.setattr(csv_file, "_BLOCK_CHARACTERS", 100)


def write(content):
    Path("t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return "t.csv"


def read(content, columns=None):
    parts = list(chunks(write(content), columns))
    return {name: np.concatenate([part[name] for part in parts]).tolist() for name in parts[0]}


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'x,n\n"0,5",1\n"-1250,25",20\n3,-3\n',
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t").replace("\tb", "\trun 12345678"),
    "bars": CLEAN.replace(",", " | "),
    "aligned": '     x   n tag\n   0.5   1 "a b"\n-1250.25\t20  b \n   3.0  -3 c\n',
    "blanks after commas": 'x, n, tag\n0.5, 1, "a, b"\n-1250.25, 20, b\n3.0, -3, c\n',
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.replace(",b", ",é").encode("cp1252"),
    "no last newline": CLEAN.strip(),
    "title": "Run 7, preliminary\n\n" + CLEAN,
    "padded title and settings": "Run 7,,\nEnergy,13.6,\n,,\n" + CLEAN,
    "table of settings": "beam,energy\n7,13.6\n\n" + CLEAN,
    "header again as a comment": "# x n\n0.5 1\n# x n\n-1250.25 20\n3 -3\n",
    "padded comment": CLEAN.replace("3.0", "# run,7,\n3.0"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": "# a, b, c\n" + CLEAN.replace("3.0", '# 5" pipe\n#9.0,9,z\n// end\n3.0'),
    "empty rows": CLEAN.replace("3.0", '\n,,\n  \n"","",""\n3.0') + "\n\n",
    "savetxt": "# made today\n# x n\n5.0e-01 1\n-1.25025e+03 20\n3.0e+00 -3\n",
    "units as a comment": CLEAN.replace("tag\n", "tag\n# GeV,mm,\n"),
    "remark of two words": "x n\n0.5 1\n# second run\n-1250.25 20\n3 -3\n",
    "remark at the end": "# x n\n0.5 1\n-1250.25 20\n3 -3\n# the end\n",
    "joined, with titles": "# run a\n# x n\n0.5 1\n# run b\n# x n\n-1250.25 20\n3 -3\n",
    "ReadFile": "x/D:n/I:tag/C\n0.5 1 a\n-1250.25 20 b\n3 -3 c\n",
    "ReadFile with no types": "x:n\n0.5 1\n-1250.25 20\n3 -3\n",
    "ReadFile over commas": CLEAN.replace("x,n,tag", "x/F:n:tag/C"),
    "ReadFile with commas": CLEAN.replace("x,n,tag", "x/D,n/I,tag/C"),
    "write.table": '"x" "n" "tag"\n"4" 0.5 1 "a"\n"9" -1250.25 20 "b"\n"2" 3 -3 "c"\n',
    "write.table with commas": '"x","n"\n"1",0.5,1\n"2",-1250.25,20\n"3",3,-3\n',
    "write.table unquoted": "x\tn\n1\t0.5\t1\n2\t-1250.25\t20\n3\t3\t-3\n",
    "write.table with named rows": "x n\nfirst 0.5 1\nsecond -1250.25 20\nthird 3 -3\n",
    "write.csv": '"","x","n"\n"1",0.5,1\n"2",-1250.25,20\n"3",3,-3\n',
    "pandas index": ",x,n\n0,0.5,1\n1,-1250.25,20\n2,3.0,-3\n",
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "quoted": '"x","n"\n"0.5","1"\n"-1250.25","20"\n"3.0","-3"\n',
    "lines within a cell": CLEAN.replace(",b", ',"b\n\n# still b"'),
    "quote within a cell": CLEAN.replace(",b", ',5" pipe'),
    "signs and exponents": "x,n\n+5D-1,+1\n\u22121250.25,20\n3.,\u22123\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_form_gives_the_clean_numbers(form):
    assert read(SAVED[form]) == EXPECTED


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x\n1,5\n2\n\n", {"x": [1.5, 2]}),
        ("x,y\n1,5\n2,7\n", {"x": [1, 2], "y": [5, 7]}),
        ("m, GeV;p, GeV\n1,5;2,5\n", {"m, GeV": [1.5], "p, GeV": [2.5]}),
        ("x;y\n1,234;0,5\n", {"x": [1.234], "y": [0.5]}),
        ("PAR1,root\n1.234,TRUE\n2.345,false\n", {"PAR1": [1.234, 2.345], "root": [True, False]}),
        (f"a,b\n{2**53 + 1},{2**64 - 1}\n", {"a": [2**53 + 1], "b": [2**64 - 1]}),
        ("p[2]/F:x\n1 2 3\n", {"p[0]": [1], "p[1]": [2], "x": [3]}),
        ("x/D\n1\n", {"x": [1]}),
        ("S/B,m/GeV\n1,2\n", {"S/B": [1], "m/GeV": [2]}),
        ("mask\n0xFFFFFFFFFFFFFFFF\n", {"mask": [2**64 - 1]}),
        ("x\n0.1\n2.2250738585072011e-308\n-inf\n", {"x": [0.1, 2.225073858507201e-308, -np.inf]}),
    ],
)
def test_numbers_are_exact(content, expected):
    assert read(content) == expected


def test_zero_keeps_its_sign_among_ints():
    assert np.signbit(read("x\n1\n-0\n0\n")["x"]).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n\n,3\n", "in row 1 of 't.csv' (line 4), column 'x' is empty"),
        ("x,y\n#N/A,2\n1,3\n", "(line 2), column 'x' holds '#N/A', which is not a number"),
        ("x,y\nNA,NA\n1,3\n", "(line 2), column 'x' holds 'NA'"),
        ("x\n#DIV/0!\n1\n", "(line 2), column 'x' holds '#DIV/0!'"),
        ("x\ty\nabout 1.5\t2\n1\t2\n", "column 'x' holds 'about 1.5'"),
        ("x,y\n1,2\nx,y\n3,4\n", "(line 3), column 'x' holds 'x'"),
        ("x;y\n1,234;2\n", "holds '1,234', which may be a fraction or have a thousands"),
        ("x;y\n1.234;2\n", "holds '1.234', which may be a fraction"),
        ("x;y\n1.234;2,5\n", "holds '1.234', which may be a fraction"),
        ('x,y\n"1,234",2.5\n', "holds '1,234', which may be a fraction"),
        ("x;y\n1.234,5;2\n", "which has thousands separators"),
        ("x;y\n1,5;2\n2,5;2\n3.5;2\n", "but other cells have ',' as their decimal mark"),
        ("x,y\n1\n2,3\n4,5\n", "line 2 of 't.csv' has 1 cells but the header, on line 1, has 2"),
        ("x,y\n1,2\n3,4\n5,6,7\n", "line 4 of 't.csv' has 3 cells"),
        ("x,y\n1,5,2,5\n", "has no header: line 2, '1,5,2,5', is a row of 4 cells"),
        ("1,2\n3,4\n", "has no header: line 1"),
        ("x\n1\n\n2\n", "line 3 of 't.csv' is blank, which in a file of one column"),
        ("tag,x\na,1\n#2,5\n", "line 3 of 't.csv' may be a comment or a row"),
        ("tag,x\n#2,5\n7,1\n", "line 2 of 't.csv' may be a comment or a row"),
        ("tag,x,note\na,1,u\n#2,5,\n", "line 3 of 't.csv' may be a comment or a row"),
        ("x\n1,5\n#NV\n2,5\n", "(line 3), column 'x' holds '#NV'"),
        ("x\n1\n#N/D\n2\n", "(line 3), column 'x' holds '#N/D'"),
        ("x\n1\n#¡VALOR!\n2\n", "(line 3), column 'x' holds '#¡VALOR!'"),
        ("x,y\n1,2\nx,y,z\n3,4,5\n6,7,8\n", "'x' in what may be another header, on line 1"),
        ("y,x,c\n1,2,\n\nx,y,c\n3,4,5\n6,7,8\n", "on line 1; give each table a file of its own"),
        ("# x y\n1 2\n# y x\n3 4\n", "line 3 of 't.csv' may head other columns"),
        ("# x y\n1 2\n\n# u v\n\n3 4\n", "line 4 of 't.csv' may head other columns"),
        ("# x\n1\n# y\n3\n", "line 3 of 't.csv' may head other columns"),
        ("x,y\n1,2\n# u,v\n3,4\n", "line 3 of 't.csv' may head other columns"),
        ("x y\n1 2\n# u x\n3 4\n", "line 3 of 't.csv' may head other columns"),
        ("x,L\nGeV,x\n1,50\n", "'x' in what may be another header, on line 1; remove a title or"),
        ("# x L\n# GeV x\n1 50\n", "'x' in what may be another header, on line 1"),
        ("# x L\nGeV x\n1 50\n", "'x' in what may be another header, on line 1"),
        ("x,y\nGeV,GeV\n1,2\n", "(line 2), column 'x' holds 'GeV'"),
        ("E,x\nGeV,1\n9,1\n9,2\n", "line 2 of 't.csv' may hold units"),
        ("phi,x\n°,1e-3\n9,1\n9,2\n", "line 2 of 't.csv' may hold units"),
        ("x,y\n1,5,2\n2,5,3\n", "has no header"),
        ("x y\n7 5 2\n9 5 3\n", "has no header"),
        ('x,tag\n1,"a\n2,b\n3,c"\n', "line 2 of 't.csv' opens a quote that it does not close"),
        ('x,tag\n1,a\n2,"b\n', "line 3 of 't.csv' opens a quote"),
        ("x,x\n1,2\n", "more than one column named 'x'"),
        ("x,y\nGeV,mm\n1,2\n", "(the names are those on line 2)"),
        ("\n\n", "'t.csv' is empty"),
        (b"\x7fELF\0\0", "is not a ROOT, Parquet, Arrow or NumPy file"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cannot read 't.csv'"),
    ],
)
def test_doubt_is_refused_with_its_cause(content, message):
    with pytest.raises(gw.InvalidArgumentError, match=re.escape(message)):
        read(content, ["x"])


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("tag,x\na,1\nb,2\nMean,1.5\nStd,0.5\n", 4),
        ("tag,x\na,1\nb,2\nc,4\n平均,2.33\n", 5),
        ("tag,x\na,1\nSubtotal,1\n", 3),
        ("tag,x\nAnn,1\nBob,2\nCy,4\nYhteensä,7\n", 5),
        ("tag,x\nAnn,1\nBob,2\nCy,4\nKeskiarvo,2.3333333333333335\n", 5),
        ("tag,x\nsig,1\nbkg,2\nsig,4\nbkg,3\navg,2.5\n", 6),
        ("n,tag,x\n1,a,1\n2,b,2\n,Total,3\n", 4),
        ("n,x\n1,1\n2,2\n3,9\nMedian,2\n", 5),
        ("n,x\nevt1,1\nevt2,2\nLargest,2\n", 4),
        ("n,x\n7,1\n7,2\n7,4\n,\n,2.33\n", 6),
        ("x\n1.5\n2\n3\n6.5\n", 5),
        ("x,tag\n1,a\n2,b\n4,c\n7,Total\n", 5),
        pytest.param("tag,x\n" + "a,1\nb,2\n" * 60 + "Median,7\n", 122, id="after many"),
        pytest.param("tag,x\n" + "a,1\nb,2\n" * 30 + "I alt,90\n" + "c,5\n" * 60, 62, id="within"),
    ],
)
def test_summary_row_is_refused_in_any_language(small_blocks, content, line):
    with pytest.raises(gw.InvalidArgumentError, match=f"line {line} of .* looks like a summary"):
        read(content, ["x"])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("tag,x\na,1\nb,2\nc,3\n", [1, 2, 3]),
        ("tag,x\nsig,1\nsig,2\nbkg,3\n", [1, 2, 3]),
        ("tag,x\npi,1\npi,2\nK,3\n", [1, 2, 3]),
        ("tag,x\nTotal,5\nMean,7\nSum,1\n", [5, 7, 1]),
        ("x\n0\n1\n2\n3\n", [0, 1, 2, 3]),
        ("x\n1\n1\n-1\n1\n", [1, 1, -1, 1]),
        ("x,y\n1,5\n2,6\n3,NA\n", [1, 2, 3]),
        ("y,x\nNA,4\n5,2\nNA,3\n6,8\n", [4, 2, 3, 8]),
        ("y,x\n5,1\n6,2\n,3\n", [1, 2, 3]),
        ("x\n1e308\n1e308\ninf\n-inf\n", [1e308, 1e308, np.inf, -np.inf]),
    ],
)
def test_event_is_not_taken_for_a_summary(content, expected):
    assert read(content, ["x"]) == {"x": expected}


def test_title_puts_only_its_own_words_in_doubt():
    assert read("# about x\n# x n\n0.5 1\n", ["n"]) == {"n": [1]}


@pytest.mark.parametrize(("delimiter", "late"), [(",", "0.5"), (";", "0,5")])
def test_column_that_turns_fractional_late_is_real(client, small_blocks, delimiter, late):
    rows = ["x n", *(f"{k} {k}" for k in range(200)), f"{late} 200"]
    data = client.upload(write("\n".join(rows).replace(" ", delimiter)))
    assert data.id == client.upload({"x": [*range(200), 0.5], "n": np.arange(201)}).id


def test_lines_are_counted_through_blocks(client, small_blocks):
    lines, line_of = ["title", "x,tag"], []
    for row in range(200):
        lines += ["# note"] * (row % 31 == 0) + [""] * (row % 47 == 0)
        line_of.append(len(lines) + 1)
        lines += [f'{row},"one', 'two"'] if row % 13 == 5 else [f"{row},one"]
    data = client.upload(write("\n".join(lines)))
    assert data.id == client.upload({"x": np.arange(200)}).id
    expected = [f"row {row} of 't.csv' (line {line})" for row, line in enumerate(line_of)]
    assert list(map(data.locate, range(200))) == expected
    with pytest.raises(
        gw.Error, match=rf"row 200 of 't.csv' \(line {len(lines) + 1}\), column 'x'"
    ):
        client.upload(write("\n".join([*lines, "1O,one"])))


def test_header_alone_is_a_file_of_no_rows(client):
    Path("none.csv").write_text("x,n,tag\n")
    assert client.upload("none.csv").row_count == 0
    assert client.upload(["none.csv", write(CLEAN)]).id == client.upload(EXPECTED).id


def test_skipped_text_column_is_explained(client):
    with pytest.raises(
        gw.Error, match=r"'tag' was not uploaded: in 't\.csv' its first rows are not"
    ):
        client.compile(gw.column("tag")).evaluate(client.upload(write(CLEAN)))
