"""Tables as people save them: each gives the clean file's rows, or is refused with its line."""

import csv
import gzip
import io
import json
import tracemalloc
from pathlib import Path

import openpyxl
import pandas
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from duelbench.core.keys import Workload
from duelbench.data import drawing, json_tables, lines, source, workbooks
from duelbench.errors import BadInput

TEXTS = ["NA", "null", "007", 'é, "so"; or|\nit goes']
TABLE = [["text", "label"], *([text, number % 2] for number, text in enumerate(TEXTS))]
RECORDS = [dict(zip(TABLE[0], row, strict=True)) for row in TABLE[1:]]
JSON_LINES = "\n".join(map(json.dumps, RECORDS))
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def separated(table=TABLE, sign=",", ending="\n"):
    csv.writer(file := io.StringIO(), delimiter=sign, lineterminator=ending).writerows(table)
    return file.getvalue()


def workbook(*sheets):
    book = openpyxl.Workbook()
    for table in sheets:
        sheet = book.create_sheet()
        for row in table:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(name, content=None, **keys):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        source._file_digest.cache_clear()  # a file may be written twice in one clock tick
        return drawing.rows_of(
            Workload(data=str(path), data_digest=source.digest_of(str(path)), **keys)
        )

    return read


CLEAN = separated()
ALIKE = {
    "clean": ("a.csv", CLEAN),
    "BOM": ("a.CSV", "\ufeff" + CLEAN),
    "CRLF": ("a.csv", separated(ending="\r\n")),
    "empty rows": ("a.csv", "\n" + CLEAN.replace("0\n", "0\n\n,\n")),
    "tabs": ("a.tsv", separated(sign="\t")),
    "tabs in a .csv": ("a.csv", separated(sign="\t")),
    "commas in a .tsv": ("a.tsv", CLEAN),
    "semicolons": ("a.csv", separated(sign=";")),
    "pipes": ("a.csv", separated(sign="|")),
    "a sign after each row": ("a.csv", separated([TABLE[0], *([*row, ""] for row in TABLE[1:])])),
    "title": ("a.csv", "Reviews\n\nof March\n" + CLEAN),
    "padded title": ("a.csv", "Reviews,\n,\n" + CLEAN),
    "title with a comma": ("a.csv", "Reviews, March\n" + separated(sign=";")),
    "padded title with a comma": ("a.csv", "Reviews, March;\n" + separated(sign=";")),
    "Excel's hint": ("a.csv", "sep=;\n" + separated(sign=";")),
    "UTF-16": ("a.tsv", separated(sign="\t").encode("utf-16")),
    "UTF-16, big end first": ("a.csv", ("\ufeff" + CLEAN).encode("utf-16-be")),
    "gzip": ("a.csv.gz", gzip.compress(CLEAN.encode())),
    "JSON Lines": ("a.jsonl", "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n")),
    "ndjson in gzip": ("a.ndjson.GZ", gzip.compress(JSON_LINES.encode("utf-16"))),
    "JSON Lines in a .json": ("a.json", JSON_LINES),
    "JSON array": ("a.json", json.dumps(RECORDS, indent=2)),
    "Parquet": ("a.parquet", pandas.DataFrame(RECORDS).to_parquet()),
    "workbook with a cover": ("a.xlsx", workbook([["Saved"], ["on Monday"]], TABLE)),
    "workbook": ("a.xlsx", workbook(TABLE)),
    "titled workbook": ("a.xlsx", workbook([[None, *row] for row in [["Reviews"], [], *TABLE]])),
}
EXPECTED = [(number + 1, (text,), str(number % 2)) for number, text in enumerate(TEXTS)]


@pytest.mark.parametrize("form", ALIKE)
def test_every_form_of_a_table_gives_the_same_rows(read, form):
    assert [row[:3] for row in read(*ALIKE[form], labels="label").chosen] == EXPECTED
    assert [row.inputs[0] for row in read(*ALIKE[form]).chosen] == TEXTS


@pytest.mark.parametrize(
    ("name", "content", "keys"),
    [
        ("a.csv", separated(TABLE[1:]), {"header": False}),
        ("a.csv", separated(TABLE[1:], ";"), {"header": False}),
        ("a.xlsx", workbook(TABLE[1:]), {"header": False}),
        ("a.csv", CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        ("a.csv", CLEAN.encode("utf-16-le"), {"encoding": "utf-16-le"}),
        ("a.csv", "\ufeff" + CLEAN, {"encoding": "utf-8"}),
        ("a.csv", "Saved,today\n" + CLEAN, {"columns": ("text",)}),
    ],
    ids=range(7),
)
def test_keys_tell_what_a_file_cannot(read, name, content, keys):
    assert [row[:3] for row in read(name, content, labels="2", **keys).chosen] == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        (
            "a.csv",
            "news\nUp | CNN\nDown | BBC\nFlat | CNN\n",
            ["Up | CNN", "Down | BBC", "Flat | CNN"],
        ),
        ("a.csv", "review\ngood\nso;so\n", ["good", "so;so"]),
        ("a.tsv", "review\nx, y\nx, z\ny, z\n", ["x, y", "x, z", "y, z"]),
        ("a.csv", ",review\n0,a\n1,b\n2,c\n", ["a", "b", "c"]),
        ("a.csv", "text,\na,1\nb,0\nc,1\n", ["a", "b", "c"]),
        ("a.csv", "review,n\na\nb,1\nc\n", ["a", "b", "c"]),
        ("a.csv", "review,\na,\nb,\n", ["a", "b"]),
        ("a.csv", 'text\r\n"a\r\nb"\r\n', ["a\r\nb"]),
        ("a.tsv", 'text\tn\na "b\t1\nc"\t0\n"d\te"\t1\n', ['a "b', 'c"', "d\te"]),
        ("a.csv", "Reviews\n\ntext\na b\nc d\n", ["a b", "c d"]),
        ("a.csv", "word\na\ntext\nb\n", ["a", "text", "b"]),
        ("a.tsv", "a, b\nc, d\ne\nf, g\n", ["c, d", "e", "f, g"]),
        ("a.csv", 'text\na, b\n"c; d"\n', ["a, b", "c; d"]),
        ("a.json", '["a", null, "b"]', ["a", "b"]),
        ("a.jsonl", '{"text": "\\ud83d\\ude00", "n": 1}\n{"n": 2}\n{"text": "b", "x": 1}', "😀b"),
        ("a.txt", "a\rb\r\nc\n".encode("utf-16"), "abc"),
        ("a.xlsx", workbook([["text"], ["a_x000D_\nb"]]), ["a\r\nb"]),
    ],
    ids=range(17),
)
def test_punctuation_in_texts_is_no_layout(read, name, content, texts):
    assert [row.inputs[0] for row in read(name, content).chosen] == list(texts)


@settings(max_examples=40, deadline=None, suppress_health_check=list(HealthCheck), derandomize=True)
@given(
    st.lists(st.text('ab ,;|"\n', max_size=8).map("a{}".format), min_size=3, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from([[], [["Reviews"]], [["Reviews, March", ""]]]),
)
def test_any_texts_come_back_under_any_sign_and_title(read, texts, sign, title):
    content = separated([*title, ["review", "n"], *([text, 1] for text in texts)], sign)
    assert [row.inputs[0] for row in read("a.csv", content).chosen] == texts


#: Texts that are as regular as a table's rows.
REGULAR = [
    "int a{}=f();",
    "for(i=0;i<{};i++) x++",
    "red|green|{}.",
    "Up {} | CNN",
    "1,00{} of them",
]


@pytest.mark.parametrize("text", REGULAR)
@pytest.mark.parametrize(("name", "sign"), [("a.csv", ","), ("a.tsv", "\t")])
def test_texts_that_look_like_columns_are_never_cut_up(read, text, name, sign):
    texts = [text.format(number) for number in range(6)]
    tables = {
        "one column": [["review"], *([one] for one in texts)],
        "labels": [["review", "n"], *([one, 1] for one in texts)],
        "short rows": [["review", "n"], *([one, 1][: 2 - n % 2] for n, one in enumerate(texts))],
    }
    for shape, table in tables.items():
        by_name = read(name, separated(table, sign), columns=("review",))
        assert [row.inputs[0] for row in by_name.chosen] == texts
        for has_header in (True, False):
            content = separated(table if has_header else table[1:], sign)
            try:
                found = read(name, content, header=has_header, columns=("1",))
            except BadInput:
                assert shape == "one column" or (shape == "short rows" and not has_header)
            else:
                assert [row.inputs[0] for row in found.chosen] == texts


def test_a_sign_that_reads_only_the_first_row_does_not_win(read):
    texts = ["so,so", "good; very", "bad, very"]
    content = separated([[text, 1] for text in texts], ";")
    assert [row.inputs[0] for row in read("a.csv", content, header=False).chosen] == texts


def test_all_that_was_left_out_is_told(read):
    assert read("a.csv", CLEAN).notes == ()
    assert read("a.csv", "Reviews,\n\nreview,n\na,1\n,2\n,\n ,3\nb,4\n").notes == (
        "Skipped a title of 1 row above the header: 'Reviews'.",
        "Skipped 2 rows without text, first line 5.",
        "Skipped 2 empty rows.",
    )
    assert read("a.jsonl", '\n{"text": "a", "n": 1}\n{"n": 2}\n').notes == (
        "Skipped 1 row without text, first line 3.",
        "Skipped 1 empty row.",
    )
    notes = read("a.xlsx", workbook(TABLE, [["more"]])).notes
    assert notes == ("Of its 3 sheets, only 'Sheet1' was read.",)


RENAMED = '{"text": "a", "n": 1}\n\n{"sentence": "b", "n": null}\n'
REFUSED = {
    "quotes over rows": (
        "a.tsv",
        'text\tn\n"a\t1\nb\t0\nc"\t1\n',
        {},
        "line 2, and one ends with a quote in line 4",
    ),
    "quotes in the last column": ("a.tsv", 'n\ttext\n1\t"a\n0\tb"\n', {}, "quote in line 2"),
    "quotes in the only column": ("a.tsv", 'text\na\n"b\nc"\n', {}, "quote in line 3"),
    "quotes over a pair": (
        "a.tsv",
        'q\tc\na\tb\n"a\tb"\n',
        {"columns": ("q", "c")},
        "quote in line 3",
    ),
    "stray quote": ("a.tsv", 'text\tn\na\t1\n"c" d\t1\n', {}, "line 3 cannot be read"),
    "open quote": ("a.csv", 'text\nb\n"a\nc\n', {}, "line 3 cannot be read"),
    "extra column": (
        "a.csv",
        'text;n\n"a\nb";1\nc;d;1\ne;1\n',
        {},
        "line 4 has 3 columns with semi",
    ),
    "bare commas": ("a.csv", "review\nso, 1\nso, 2\nso, 3\n", {}, "line 2 has 2 columns"),
    "bare comma at the end": ("a.csv", "text,n\na,1\nb,c,\n", {}, "line 3 has 3 columns"),
    "uneven semicolons": ("a.csv", "text;n\na;b;1\nc;d;e;1\n", {}, "line 2 has 3 columns with s"),
    "semicolons in every row": ("a.csv", "a;b\nc;d;e\nf;g;h\n", {}, "semicolons in every row"),
    "a table, or tags": (
        "a.tsv",
        "a|b\nc|d\ne|f\n",
        {"header": False, "columns": ("1",)},
        "the pipes from line 1 on may separate its columns",
    ),
    "a title, or a header above code": (
        "a.csv",
        "code\nf(a;b)\ng(c;d)\nh(e;f)\n",
        {"columns": ("1",)},
        "the semicolons from line 2 on may separate its columns",
    ),
    "a header that was taken for a title": (
        "a.tsv",
        "tags\na|b\nc|d\ne|f\n",
        {},
        "Skipped a title of 1 row above the header: 'tags'",
    ),
    "two signs that make a table": (
        "a.csv",
        "a|b\t1\nc|d\t0\n",
        {"header": False},
        "from line 1 on may separate its columns",
    ),
    "title or header": ("a.csv", "Reviews,\ngood,1\n", {}, "seems to be a title"),
    "renamed key": ("a.jsonl", RENAMED, {}, "line 3 lacks the key 'text', and has 'sentence'"),
    "renamed label": (
        "a.json",
        '[{"a": "b", "n": 1}, {"a": "c", "N": 1}]',
        {"labels": "n"},
        "item 2 lacks the key 'n'",
    ),
    "other keys": ("a.jsonl", '{"a": "b"}\n{"A": "c"}\n', {}, "line 2 has none of"),
    "no object": ("a.jsonl", '{"a": "b"}\n[1]\n', {}, "line 2 is no JSON object"),
    "list": ("a.jsonl", '{"a": ["b"]}\n', {"columns": ("a",)}, "line 1 holds a list"),
    "broken array": ("a.json", '[\n{"a": "b"},\n', {}, "line 3"),
    "surrogate in JSON": ("a.jsonl", '{"a": "b"}\n{"a": "c\\ud83d"}', {}, r"line 2 holds '\ud83d'"),
    "surrogate in UTF-8": ("a.txt", b"a\nb\xed\xa0\xbd\n", {}, "line 2 is not UTF-8"),
    "surrogate in UTF-16": (
        "a.txt",
        "a\nb\ud83dc".encode("utf-16", "surrogatepass"),
        {},
        "line 2 is not",
    ),
    "other encoding": (
        "a.csv",
        CLEAN.encode("cp1252"),
        {},
        "line 5 is not UTF-8 text, or holds a null character. Name the file's encoding",
    ),
    "other encoding in an array": ("a.json", b'[\n"\xe9"]', {}, "line 2 is not UTF-8"),
    "UTF-16 without a mark": ("a.txt", "a\nb\n".encode("utf-16-le"), {}, "encoding=utf-16-le"),
    "wrong encoding": ("a.txt", "a\né\n", {"encoding": "ascii"}, "line 2 is not ascii"),
    "encoding against a mark": ("a.txt", "\ufeffé", {"encoding": "cp1252"}, "contradicts"),
    "encoding of a workbook": ("a.xlsx", "x", {"encoding": "cp1252"}, "does not apply to .xlsx"),
    "encoding of Parquet": ("a.parquet", "x", {"encoding": "utf-8"}, "does not apply to .parquet"),
    "cut gzip": ("a.csv.gz", gzip.compress(CLEAN.encode())[:-9], {}, "is cut off"),
    "no gzip": ("a.csv.gz", CLEAN, {}, "no gzip file"),
    "no workbook": ("a.xlsx", CLEAN, {}, "no Excel workbook"),
    "two sheets": ("a.xlsx", workbook(TABLE[1:], TABLE[1:]), {}, "sheets: 'Sheet1', 'Sheet2'"),
    "empty workbook": ("a.xlsx", workbook(), {}, "no rows"),
    "no Parquet": ("a.parquet", "text", {}, "no Parquet file"),
    "unknown ending": ("a.xls", "x", {}, "End it in .txt"),
    **{name: (name, POINTER, {}, "Git LFS pointer") for name in ("a.txt", "a.csv.gz", "a.parquet")},
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_could_be_misread_is_refused_with_its_line(read, case):
    name, content, keys, words = REFUSED[case]
    with pytest.raises(BadInput) as refusal:
        read(name, content, **keys)
    assert words in str(refusal.value)


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.tsv.gz", "a.jsonl"])
def test_a_line_past_the_limit_is_refused_before_it_is_in_memory(read, tmp_path, name):
    content = b"a" * 20 * lines.LONGEST_LINE
    Path(tmp_path, name).write_bytes(gzip.compress(content, 1) if ".gz" in name else content)
    tracemalloc.start()
    with pytest.raises(BadInput, match="line 1 has over 1,000,000 characters"):
        read(name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(content) / 4


@pytest.mark.parametrize(
    ("module", "limit", "form", "words"),
    [
        (lines, "LARGEST_BYTES", "gzip", "unpacks to more than"),
        (json_tables, "LONGEST_ARRAY", "JSON array", "would be read whole"),
        (workbooks, "LARGEST_UNPACKED_BYTES", "workbook", "Save it as .csv"),
        (drawing, "MOST_CHARACTERS", "clean", "characters together"),
    ],
)
def test_what_would_not_fit_in_memory_is_refused(read, monkeypatch, module, limit, form, words):
    monkeypatch.setattr(module, limit, 20)
    with pytest.raises(BadInput, match=words):
        read(*ALIKE[form])
