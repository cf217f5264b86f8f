"""Small text files: separators, headers, footers, encodings and options."""

import bz2
import gzip
import io
import lzma
from functools import partial

import pytest
from support import assert_message, raises_error

import slopewise as sw
from slopewise.errors import DataError, OptionError

NAMED_COLUMNS = {"a": [1, 3, 5], "b": [2, 4, 6]}
UNNAMED_COLUMNS = {"x1": [1, 3, 5], "x2": [2, 4, 6]}


@pytest.mark.parametrize(
    "content",
    [
        "a,b\r1,2\r3,4\r5,6",
        "a,b\r\r\n1,2\r\r\n3,4\r\r\n5,6\r\r\n\x1a",
        "\ufeff a , b \n 1 , 2 \n\n3, 4\n  \n,\n5,6",
        'a, "b"\n1, "2"\n3, "4"\n5, "6"',
        "  a    b\n  1    2\n  3\t4\n  5    6  \n",
        "a，b\n1，2\n3，4\n5，6",
        "| a | b |\n|---|--:|\n| 1 | 2 |\n| 3 | 4 |\n| 5 | 6 |",
        "sep=:\na:b\n1:2\n3:4\n5:6",
        "# made today, by me\n# a b\n1 2\n3 4\n# later\n5 6",
        "a,b,\n1,2\n3,4\n5,6",
        "a,b\n1,2,\n3,4,\n5,6,",
        ",a,,b,\n,1,,2,\n,3,,4,\n,5,,6,",
        "Sales, by month, in 2024\n\na,b\n1,2\n3,4\n5,6",
        "Title,\na,b\n1,2\n3,4\n5,6",
        "Exported,2024-01-05\nRows,3\n\na,b\n1,2\n3,4\n5,6",
        "Group,Group\na,b\n1,2\n3,4\n5,6",
        "a,b\nkg,m\n1,2\n3,4\n5,6",
        "a,b\n-,$\n1,2\n3,4\n5,6",
        "a,b\n1,2\n3,4\n5,6\nTotal,12\n,\nSource: a survey,",
        "a,b\n1,2\n3,4\n5,6\n,12",
        "a,b\n1,2\n3,4\n5,6\n\nStatistics Office, Yearbook, 2016",
        " a | b\n---+---\n 1 | 2\n 3 | 4\n 5 | 6\n(3 rows)",
        "a,b\n1,2\n3,4\n5,6\n\n9,12",
        "a,b\n1,2\n3,4\n5,6\n__________\nFootnotes\n1 - provisional",
        "Model,T2012\nPoints,2500\nInterval,0.001\na,b\n1,2\n3,4\n5,6",
        "a b\n1.0D+00 2\n0.3D+01 4\n50D-01 6",
        "```csv\na,b\n1,2\n3,4\n5,6\n```",
    ],
)
def test_layout_detection_locates_table(open_saved_table, read_columns, content):
    assert read_columns(open_saved_table(content)) == NAMED_COLUMNS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1,2\n3,4\n5,6", UNNAMED_COLUMNS),
        ("Results of run 7\n1 2\n3 4\n5 6", UNNAMED_COLUMNS),
        ("Title,\n,\n1,2\n3,4\n5,6", UNNAMED_COLUMNS),
        (",k,on\n0,a,TRUE\n1,b,TRUE", {"x1": [0, 1], "k": ["a", "b"], "on": ["True"] * 2}),
        ("NA,a\n1,a\n2,b", {"x1": [None, 1, 2], "x2": ["a", "a", "b"]}),
        ("day,a,b\nTicker,Q,Q\nDate,,\n1970-01-02,1,2", {"day": [1], "a": [1], "b": [2]}),
        ("Gain,10\nRate,25\n\n1,2\n3,4\n5,6\n7,8", {"x1": [1, 3, 5, 7], "x2": [2, 4, 6, 8]}),
        ("Oslo,NA\nRome,3\nBern,5", {"x1": ["Oslo", "Rome", "Bern"], "x2": [None, 3, 5]}),
        ("Oslo,\nRome,3\nOslo,5", {"x1": ["Oslo", "Rome", "Oslo"], "x2": [None, 3, 5]}),
        (",a,p\n1.5,b,q\n2.5,c,r", {"x1": [None, 1.5, 2.5], "x2": [*"abc"], "x3": [*"pqr"]}),
        ("1990,2000\n1500,1800\n1700,2500", {"x1": [1990, 1500, 1700], "x2": [2000, 1800, 2500]}),
        ("0,1\n0.1,1.1\n0.2,1.2", {"x1": [0, 0.1, 0.2], "x2": [1, 1.1, 1.2]}),
        ("0,1,2,3,4\n7,3,9,1,5", {"0": [7], "1": [3], "2": [9], "3": [1], "4": [5]}),
        ('"a" "b"\n"17" 1 2\n"3" 3 4', {"x1": [17, 3], "a": [1, 3], "b": [2, 4]}),
        ("k,a,b\nA,n.d.,:\nB,1,2", {"k": ["A", "B"], "a": [None, 1], "b": [None, 2]}),
        ("k,n\nＯｓｌｏ,1\nOslo,2", {"k": ["Oslo", "Oslo"], "n": [1, 2]}),
        ("day,n\nJan-2-1970,1\nFeb-1-1970,2", {"day": [1, 31], "n": [1, 2]}),
        (",k\n0,a\n1,b\n1,c", {"x1": [0, 1, 1], "k": ["a", "b", "c"]}),
        (",k\np,a\nq,b", {"x1": ["p", "q"], "k": ["a", "b"]}),
        ("1650,3", {"x1": [1650], "x2": [3]}),
        ("1650", {"x1": [1650]}),
        ("1,,3", {"x1": [1], "x2": [None], "x3": [3]}),
        ("Oslo,12", {"x1": ["Oslo"], "x2": [12]}),
        ("1,5;2,5\n3;4", {"x1": [1.5, 3], "x2": [2.5, 4]}),
        ("area\n1,5\n2,5", {"area": [1.5, 2.5]}),
        ("home city\nNew York\nSan Jose", {"home city": ["New York", "San Jose"]}),
        ("a,b", {"a": [], "b": []}),
        ("a,b\nNA,NA\n1,2", {"a": [None, 1], "b": [None, 2]}),
        ("0,1\n0.5,1.5\n2.5,3.5", {"0": [0.5, 2.5], "1": [1.5, 3.5]}),
        ("0,1\n1,3\n2,5", {"x1": [0, 1, 2], "x2": [1, 3, 5]}),
        ("0,1\n0.5,2\n1,3", {"x1": [0, 0.5, 1], "x2": [1, 2, 3]}),
        ("land,2020-01\nA,1", {"land": ["A"], "2020-01": [1]}),
        ("land,2015,2016\nA,1,2", {"land": ["A"], "2015": [1], "2016": [2]}),
        ('"a" "b"\n"p" 1 2\n"q" 3 4', {"x1": ["p", "q"], "a": [1, 3], "b": [2, 4]}),
        ("a,a,,a_2\n1,2,3,4", {"a": [1], "a_3": [2], "x3": [3], "a_2": [4]}),
        ("city      n\nNew York  1\nOslo      2", {"city": ["New York", "Oslo"], "n": [1, 2]}),
        ("tags,n\na|b|c,1\nd|e|f,2", {"tags": ["a|b|c", "d|e|f"], "n": [1, 2]}),
        ('size,n\n5" nail,1\n"6""\nnail",2', {"size": ['5" nail', '6"\nnail'], "n": [1, 2]}),
        ("a;b\n1.234;2,5\n980;4", {"a": [1234, 980], "b": [2.5, 4]}),
        ("a,n\nTotal,1\nBP,2\nTotal,3", {"a": ["Total", "BP", "Total"], "n": [1, 2, 3]}),
        (
            "a,n\nUp,1\nThe Lord of the Rings,",
            {"a": ["Up", "The Lord of the Rings"], "n": [1, None]},
        ),
        ("a,b\n1,2\n3,4\n5", {"a": [1, 3, None], "b": [2, 4, None]}),
        ("a,b\nx,2\ny,4\nOslo", {"a": ["x", "y", None], "b": [2, 4, None]}),
        (
            "a,b,k\n1,2\n3,4,x\n5,6\n7,8",
            {"a": [1, 3, 5, 7], "b": [2, 4, 6, 8], "k": [None, "x", None, None]},
        ),
        ("*,^a$\n1,2", {"*": [1], "^a$": [2]}),
    ],
)
def test_unusual_layouts_are_parsed(open_saved_table, read_columns, content, expected):
    assert read_columns(open_saved_table(content)) == expected


@pytest.mark.parametrize(
    ("content", "code", "details", "mentions"),
    [
        ("", "empty_table", {}, []),
        (
            "a,b\n1,2\n3,4,5\n6,7",
            "field_count_mismatch",
            {"fields": 3, "text": "3,4,5"},
            ["Line 3 ", " 2 "],
        ),
        ("a,b,\n1,2,\n" + "1,2,\n" * 300 + "3,4,5", "value_in_unnamed_column", {}, ["Line 303 "]),
        ("a,b\n1,2,3\n4,5,6", "header_width_mismatch", {"location": "line 1", "names": 2}, []),
        ("title\n\na,b\n1,x\n2,3\n4,5\n6,7", "invalid_cell", {"text": "x"}, ["line 4 "]),
        ("1,abc,3\n2,3,4\n4,5,6\n6,7,8", "invalid_cell", {"text": "abc"}, ["line 1 "]),
        ('a,b\n"two\nlines",1\nx,2\ny,3\nz,oops', "invalid_cell", {"text": "oops"}, ["line 6 "]),
        ('a,b\nx,1\n"open,2\ny,3', "unclosed_quote", {}, ["line 3 "]),
        ('a,b\nx,1\n"open,2\ny,3\n"z",4', "unclosed_quote", {}, ["line 3 "]),
        ("a,b\n1,2\n3,4\n\nc,d\n5,6\n7,8", "second_table", {"max_rows": 2}, ["line 5."]),
        ("k,a,b\nA,<5,<5\nB,2,5\nC,3,5\nD,4,6", "invalid_cell", {"text": "<5"}, ["line 2 "]),
        ("450,530,780\n" + "11,22,33\n12,25,31\n" * 5, "ambiguous_header", {}, ["line 1 "]),
        ("k,a,b\nu,bad,worse\nv,2,5\nu,3,5\nu,4,4", "invalid_cell", {"text": "bad"}, ["line 2 "]),
        ("569,30\n1,2,3\n4,5,6\n7,8,9", "field_count_mismatch", {}, ["Line 1 ", "`skip_rows=1`"]),
        ("a;b\n1,234;1\n3,456;2", "ambiguous_decimal", {"text": "1,234"}, ["`decimal"]),
        ('[{"a": 1}', "invalid_json", {}, []),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01", "unsupported_format", {}, ["a picture"]),
        (gzip.compress(b"a,b\n1,2\n" * 99, mtime=0)[:-9], "corrupt_archive", {}, []),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_file_raises_data_error(
    open_saved_table, read_columns, content, code, details, mentions
):
    with raises_error(code, DataError, **details) as raised:
        read_columns(open_saved_table(content))
    for mention in mentions:
        assert mention in str(raised.value)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("utf-8-sig", ("größe", "цена")),
        ("utf-16", ("面积", "price")),
        ("utf-16-le", ("area", "price")),
        ("utf-16-be", ("area", "price")),
        ("gbk", ("房屋面积", "每月租金")),
        ("big5", ("房屋面積", "每月租金價格")),
        ("cp932", ("部屋の面積", "家賃の値段")),
        ("cp1251", ("площадь", "стоимость")),
        ("cp1252", ("größe", "température")),
    ],
)
def test_encoding_is_detected(open_saved_table, read_columns, encoding, names):
    table = open_saved_table((",".join(names) + "\r\n1,2\r\n3,4\r\n").encode(encoding))
    assert read_columns(table) == {names[0]: [1, 3], names[1]: [2, 4]}


@pytest.mark.parametrize(
    "compress", [gzip.compress, lzma.compress, partial(bz2.compress, compresslevel=1)]
)
def test_compression_is_detected_without_suffix(open_saved_table, read_columns, compress):
    assert read_columns(open_saved_table(compress(b"a,b\n1,2\n3,4\n5,6"))) == NAMED_COLUMNS


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("1,2\n3,4\n5,6", {"names": ("a", "b")}),
        ("p,q\n1,2\n3,4\n5,6", {"names": ("a", "b")}),
        ("a::b\n1::2\n3::4\n5::6", {"separator": "::"}),
        ("a\tb\n1\t2\n3\t4\n5\t6", {"separator": "\\t"}),
        ("7,8\n9,9\na,b\n1,2\n3,4\n5,6", {"skip_rows": 2}),
        ("a,b\n1,2\n3,4\n5,6".encode("cp037"), {"encoding": "cp037"}),
    ],
)
def test_read_options_override_detection(open_saved_table, read_columns, content, options):
    assert read_columns(open_saved_table(content, **options)) == NAMED_COLUMNS


@pytest.mark.parametrize(
    ("option", "value", "code"),
    [
        ("decimal", ";", "invalid_decimal"),
        ("encoding", "klingon", "unknown_encoding"),
        ("separator", '"', "invalid_separator"),
        ("skip_rows", -1, "invalid_option"),
    ],
)
def test_invalid_read_option_raises_option_error(option, value, code):
    with raises_error(code, OptionError) as raised:
        sw.fit(io.StringIO("a,b\n1,2"), **{option: value})
    assert f"`{option}`" in str(raised.value)


@pytest.mark.parametrize("content", ["Oslo\nRome", "City\nOslo\nRome"])
def test_names_option_applies_to_text_only_table(open_saved_table, read_columns, content):
    assert read_columns(open_saved_table(content, names=("city",))) == {"city": ["Oslo", "Rome"]}


@pytest.mark.parametrize(
    ("footer", "row_count", "note_codes"),
    [
        ("Total,6,12", 3, ["total_rows_dropped"]),
        ("Total,60,120", 4, ["total_label_unverified"]),
        ("Total,,12", 3, ["total_rows_dropped"]),
        ("Total,,7", 4, ["total_label_unverified"]),
        ("Average,2,4", 3, ["total_rows_dropped"]),
        ("All,6,12", 3, ["total_rows_dropped"]),
        ("Total sales,6,12", 3, ["total_rows_dropped"]),
        ("Total,6,12\nMean,2,4\nSD,1,1.7", 3, ["total_rows_dropped"]),
        ("Total,4,9", 4, ["total_label_unverified"]),
        ("Average,4,9", 4, ["total_label_unverified"]),
        ("Total Recall,4,9", 4, []),
        ("D,6,12", 4, []),
        (",6,1", 4, []),
        ("\nMax,4,9", 4, []),
    ],
)
def test_footer_total_is_verified_by_values(open_saved_table, footer, row_count, note_codes):
    table = open_saved_table("k,a,b\nA,1,2\nB,2,5\nC,3,5\n" + footer)
    assert table.row_count == row_count
    assert [note.code for note in table.build_notes({})] == note_codes


def test_unlabeled_rows_equal_to_sums_are_retained(open_saved_table):
    assert open_saved_table("a,b\n\n1,2\n\n2,4\n\n3,6\n\n6,12").row_count == 4
    assert open_saved_table("a,b\n" + "1,5\n2,-5\n" * 40 + "3,1\n,4").row_count == 82


@pytest.mark.parametrize(
    ("content", "mention"),
    [
        ("k,a,b\nA,low,low\nB,2,5\nC,3,5", "line 2 ('A low low')"),
        ("Size m2 Price\n50 100\n60 130\n80 150", "line 1 ('Size m2 Price')"),
    ],
)
def test_skipped_line_resembling_data_has_note(open_saved_table, content, mention):
    (note,) = open_saved_table(content).build_notes({})
    assert mention in note


def test_names_option_with_wrong_count_raises_data_error(open_saved_table):
    with raises_error("name_count_mismatch", DataError, names=3, columns=2):
        open_saved_table("1,2", names=("a", "b", "c"))


def test_invalid_cell_in_unread_column_is_ignored(open_saved_table):
    table = open_saved_table("a,b\n1,2\n3,x\n5,6\n7,8")
    assert [column.kind for column in table.columns] == ["number", "number"]
    assert table.read_head({"a": "number"}).numbers["a"].tolist() == [1, 3, 5, 7]


def test_read_description_and_notes_report_layout(open_saved_table):
    table = open_saved_table("Rents\n;area;rent\n1;2,5;3 €\n2;3,5;4 €\nTotal;6;7 €")
    expected = "UTF-8 text, separated by semicolons, header on line 2, decimal commas"
    assert table.read_description == expected
    assert [column.is_index for column in table.columns] == [True, False, False]
    assert table.row_count == 2
    total_note, unit_note = table.build_notes({"rent": "number"})
    assert_message(total_note, "total_rows_dropped", locations=["line 5"])
    assert_message(unit_note, "units_removed", units=["'€' in 'rent'"])


@pytest.mark.parametrize(
    ("first_line", "row_template", "is_header"),
    [
        ("450,550,650", "0.{}1,0.{}3,0.{}7", True),
        ("450,530", "0.{}1,0.{}3", True),
        ("450,550,650", "12{}0,9{}5,11{}0", True),
        ("1,2,3", "1.{}5,2.{}5,3.{}5", False),  # integers, but within the range of the data
        ("450,550,650", "45{}.5,0.{}3,0.{}7", False),  # an outlier in only some columns
        ("450,780,530", "1{},2{},3{}", False),  # outliers, but in no order
    ],
)
def test_short_numeric_row_is_header_only_if_regular_outlier(
    open_saved_table, first_line, row_template, is_header
):
    lines = [row_template.format(n, 3 * n % 10, 7 * n % 10) for n in range(10)]
    table = open_saved_table("\n".join([first_line, *lines]))
    assert table.has_header == is_header
    assert table.row_count == (10 if is_header else 11)
