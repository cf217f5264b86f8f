"""Synthetic exports in the styles of statistical offices, survey tools and instruments.

Each is fitted with no option, or with only those that its refusals name.
"""

import re
import shlex
from typing import NamedTuple

import numpy as np
import pytest
from pytest import approx
from support import run_cli

import slopewise as sw

X = [3, 8, 5, 13, 21, 17, 30, 26, 34, 41, 38, 47]
Y = [7.5, 16.1, 12.4, 25.2, 44.6, 33.9, 61.3, 55.8, 66.2, 84.7, 75.4, 96.9]
MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
ADVICE_PATTERN = r"""(?:[Gg]ive|with) ((?:--[a-z-]+(?: (?:\d+|"[^"]*"|'[^']*'|\.))? ?)+)"""


class Export(NamedTuple):
    """A file, its target and feature, the right slope, and the options that must be advised."""

    content: str
    target: str
    feature: str
    slope: float
    advised_flags: str = ""


def compute_slope(x=X, y=Y, without=()):
    """Return the least-squares slope, leaving out the rows at the indices `without`."""
    return np.polyfit(np.delete(x, without), np.delete(y, without), 1)[0]


def format_rows(template, **replacements):
    """Format `X` and `Y` with `template`, in which `n` counts from 1.

    A keyword such as `line3` gives another template for that row.
    """
    return "".join(
        replacements.get(f"line{n}", template).format(n=n, x=x, y=y) + "\n"
        for n, (x, y) in enumerate(zip(X, Y, strict=True), 1)
    )


def join_lines(text):
    return text.replace(" / ", "\n") + "\n"


def join_values(values, separator=","):
    return separator.join(map(str, values))


SLOPE = compute_slope()
PLAIN = "x,y\n" + format_rows("{x},{y}")
PERIOD_ROWS = "".join(
    f"{year} {period},4.5\n"
    for periods in (["Q1", "Q2", "Q3", "Q4"], MONTHS)
    for year in (2020, 2021, 2022)
    for period in periods
)
MONTH_DAYS = np.arange("2020-01", "2023-01", dtype="datetime64[M]").astype("datetime64[D]")

# fmt: off
EXPORTS = {
    "two tables": Export(
        join_lines(",a,y / 202001,1,2.1 / 202002,2,3.9 / 202003,3,6.2 / 202004,4,7.8"
                   " / 202005,5,10.1 /  /  Yearly figures / ,a,y /   2019,30,5 /   2020,40,9"),
        "y", "a", 1.99, "--max-rows"),
    "total first": Export(
        join_lines("Area,old,new / Ruritania,1000,1130 / North,100,120 / South,200,190"
                   " / East,300,370 / West,150,160 / Isles,250,290"), "new", "old", 1.26),
    "one flag": Export(
        join_lines("geo\\time\t2020 \t2021  / AA\t10 \t12  / BB\t20 b\t21  / CC\t30 b\t34 "
                   " / DD\t40 b\t43  / EE\t50 b\t55  / FF\t: \t60 "),
        "2021", "2020", 1.08, "--flags"),
    "several flags": Export(
        join_lines("geo\\time\t2020 \t2021  / AA\t10 \t12  / BB\t20 b\t21  / CC\t30 e\t34 "
                   " / DD\t40 p\t43  / EE\t50 \t55  / FF\t60 \t60  / GG\t70 e\t73  / HH\t80 \t85 "),
        "2021", "2020", 1.025, "--flags"),
    "station flags": Export(
        join_lines(" year  temp  rain /  2011   9.1  50.2 /  2012   9.4  61.0 /  2013   9.2* 48.3"
                   " /  2014   9.9  70.1 /  2015  10.1  66.4 /  2016  10.0  59.9  Provisional"),
        "temp", "year", 0.2085714),
    "missing code with a comma": Export(
        join_lines('x,y / 1,"40,100" / 2,"52,300" / 3,"250,000+" / 4,"70,900" / 5,"83,000"'
                   ' / 6,"91,500"'), "y", "x", 10245.35, "--na"),
    "metadata under the header": Export(
        join_lines("Label;Output index;Codes / seriesId;000123456; / Last update;03/04/2026 08:45;"
                   " / Period;; / 2026-04;104.1;A / 2026-03;103.2;A / 2026-02;101.9;A"
                   " / 2026-01;101.5;A / 2025-12;100.2;A"), "Output index", "Label", 0.0315223),
    "survey with three headers": Export(
        join_lines("Q1,Q2,Q3,Q3 / Your age,Your score,Pick one,Pick two / id1,id2,id3,id4"
                   " / 2,3,1,0 / 3,5,0,1 / 4,4,1,1 / 5,7,0,0 / 6,8,1,0"), "Q2", "Q1", 1.2),
    "sideways": Export(
        join_lines("指标,2023年,2022年,2021年,2020年,2019年 / 产值,52,47,45,39,36"
                   " / 投资,20,18,17,14,13"),
        "产值", "投资", 2.210843, "--transpose"),
    "mixed periods": Export(
        "Title,rate\n2020,4.5\n2021,4.4\n2022,3.8\n" + PERIOD_ROWS,
        "rate", "Title", -0.35, "--max-rows"),
    "late unnamed flag": Export(
        "x,y,\n" + format_rows("{x},{y},") * 20 + format_rows("{x},{y},#"), "y", "x", SLOPE),
    "remarks at the foot": Export(
        join_lines("date,price,rate / 2000,10,3 / 2001,13,4 / 2002,16,5 / 2003,16,6 / 2004,19,3"
                   " / 2005,22,4 / 2006,22,5 / 2007,25,6"
                   " / ,last price is an estimate,rate as of March"), "price", "date", 2.035714),

    "Eurostat bulk file": Export(
        "freq,geo\\TIME_PERIOD\t2020 \t2021 \n" + format_rows(
            "A,G{n}\t{x} \t{y} ", line1="A,G1\t{x} b\t{y} p", line4="A,G4\t: c\t{y} bd"),
        "2021", "2020", compute_slope(without=[3]), "--flags"),
    "Eurostat sheet with a legend": Export(
        "Dataset: ,Jobs [job_a],,,\n,,,,\nTIME,2020,,2021,\n"
        + format_rows("G{n},{x},,{y},", line2="G2,{x},b,{y},")
        + ",,,,\nSpecial value,,,,\n:,not available,,,\nb,break in time series,,,\n",
        "2021", "2020", SLOPE),
    "ONS series": Export(
        "Title,Gross product,Jobs\nCDID,AAAA,BBBB\nPreUnit,£,\nRelease Date,13-02-2026,17-02-2026\n"
        "Next release,31 March 2026,17 March 2026\nImportant Notes,,\n"
        + format_rows("20{n:02},{y},{x}"), "Gross product", "Jobs", SLOPE),
    "ONS shorthand": Export(
        "Table 1: Pay\nRegion,Jobs,Pay\n"
        + format_rows("R{n},{x},{y}", line2="R2,{x},{y} [p]", line3="R3,[x],{y}"),
        "Pay", "Jobs", compute_slope(without=[2]), "--na --flags"),
    "quarters and months": Export(
        "t,y\n2019 Q1,0\n2019 Q2,90\n2019 Q3,181\n" + "".join(f"2019 {m},7\n" for m in MONTHS),
        "y", "t", 1, "--max-rows"),
    "World Bank by series": Export(
        "Series Name,Series Code," + join_values(f"{year} [YR{year}]" for year in range(2010, 2022))
        + f"\nGDP,NY.GDP,{join_values(Y)}\nExports,NE.EXP,{join_values(X)}\n"
        + "," * 13 + "\nData from database: Indicators" + "," * 13 + "\n",
        "GDP", "Exports", SLOPE, "--transpose"),
    "FRED with a missing value": Export(
        "observation_date,A,B\n" + format_rows("2020-{n:02}-01,{x},{y}", line5="2020-05-01,.,{y}"),
        "B", "A", compute_slope(without=[4])),
    "FRED saved by a spreadsheet": Export(
        "DATE,VALUE\n" + "".join(
            f"{day.month}/1/{day.year},{day.toordinal() / 2}\n" for day in MONTH_DAYS.tolist()),
        "VALUE", "DATE", 0.5),
    "NOAA buoy": Export(
        "#YY  WSPD WVHT\n#yr  m/s  m\n" + format_rows("2024 {x} {y}", line7="2024 {x} MM"),
        "WVHT", "WSPD", compute_slope(without=[6]), "--na"),
    "NOAA daily summary": Export(
        "DAY   MAX   PRCP\n" + format_rows(
            "{n}  {x}  {y}G", line2="2  {x}*  {y}D", line5="5  {x}  {y}I"),
        "PRCP", "MAX", SLOPE, "--flags"),
    "NOAA with long comments": Export("# A note on the data\n" * 450 + PLAIN, "y", "x", SLOPE),
    "NOAA index in two forms": Export(
        "ANOMALY OF THE INDEX\n\nJAN  FEB\n" + format_rows("{x}  {y}")
        + "\nSTANDARDIZED DATA OF THE INDEX\n\nJAN  FEB\n0.1  0.4\n0.3  0.2\n",
        "FEB", "JAN", SLOPE, "--max-rows"),
    "detached flags": Export(
        "n x y\n" + format_rows("{n} {x} {y}", line3="3 {x} e {y}", line9="9 {x} {y} p"),
        "y", "x", SLOPE, "--flags"),
    "mostly provisional": Export(
        "n x y\n" + format_rows("{n} {x} {y} Provisional", line1="1 {x} {y}", line2="2 {x} {y}"),
        "y", "x", SLOPE),
    "Qualtrics": Export(
        'Status,Q1,Q2\nResponse Type,Your age,Your score\n"{""Id"":""s""}","{""Id"":""a""}",'
        '"{""Id"":""b""}"\n' + format_rows("IP Address,{x},{y}"), "Q2", "Q1", SLOPE),
    "NBS by indicator": Export(
        "数据库：年度数据\n时间：最近12年\n指标,"
        + join_values(f"{n}年" for n in range(2023, 2011, -1))
        + f"\n产值(亿元),{join_values(Y)}\n投资(亿元),{join_values(X)}\n注：按当年价格计算。\n",
        "产值(亿元)", "投资(亿元)", SLOPE, "--transpose"),
    "spectrometer with settings": Export(
        "XUNITS,YUNITS\nORIGIN,LAB\nDATA TYPE,\nFIRSTX,3\nNPOINTS,12\nXYDATA\n"
        + format_rows("{x},{y}") + "\n[Comments]\nSample name,run 4\nScan speed,400\n",
        "YUNITS", "XUNITS", SLOPE),
    "second table of years": Export(
        "k,x,y\n" + format_rows("R{n},{x},{y}") + "\n,2019,2020\nR1,5,6\nR2,7,8\n",
        "y", "x", SLOPE, "--max-rows"),
    "second table with no blank line": Export(
        PLAIN + "Yearly figures,\nx,y\n1,50\n2,9\n", "y", "x", SLOPE, "--max-rows"),
    "narrower second table": Export(
        "x,y,k\n" + format_rows("{x},{y},a") + "\nu,v\n" + "1,50\n" * 150,
        "y", "x", SLOPE, "--max-rows"),
    "larger second table": Export(
        PLAIN + "\nu,v,w\n" + "1,2,3\n4,5,7\n" * 40, "y", "x", SLOPE, "--max-rows"),
    "concatenated exports": Export(
        ("Sales report\n\n" + PLAIN + "\nSource: our shops\n") * 3, "y", "x", SLOPE),
    "concatenated years": Export(
        (",2019,2020\n" + format_rows("R{n},{x},{y}")) * 2, "2020", "2019", SLOPE),
    "names on the second line": Export("Trial,Alice\n" + PLAIN, "y", "x", SLOPE, "--skip-rows"),
    "names on the first line": Export(
        "x,y,y\nm,kg,t\n" + format_rows("{x},{y},{n}"), "y", "x", SLOPE, "--skip-rows --names"),
    "wavelengths": Export(
        "412.5,443.2,490.1\n" + format_rows("{x},{y},{n}.5").replace(",", "e-2,"),
        "x2", "x1", SLOPE, "--skip-rows"),
    "header with too few names": Export(
        "a,b\n" + format_rows("{x},{y},{n}"), "x2", "x1", SLOPE, "--skip-rows --names"),
    "late unnamed number": Export(
        "x,y,\n" + format_rows("{x},{y},") * 20 + format_rows("{x},{y},5"),
        "y", "x", SLOPE, "--names"),
    "long last row": Export(PLAIN + "1,2,3\n", "y", "x", SLOPE, "--max-rows"),
    "unclosed quote": Export(PLAIN + '"1,2\n3,4\n', "y", "x", SLOPE, "--max-rows"),
    "counts above the table": Export(
        "12,3\n" + format_rows("{x},{y},{n}"), "x2", "x1", SLOPE, "--skip-rows"),
    "word among dates": Export(
        "t,y\n" + format_rows("2020-01-{n:02},{n}", line4="unknown,9"), "y", "t", 1, "--na"),
    "bounds": Export(
        "x,y\n" + format_rows("{x},{y}", line1="<4,<8", line3="<6,{y}", line6="{x},<40"),
        "y", "x", compute_slope(without=[0, 2, 5]), "--na"),
    "missing code with a comma and a quote": Export(
        PLAIN + '3,"none, 5"" pipe"\n', "y", "x", SLOPE, "--na"),
    "ambiguous decimal mark": Export(
        "x;y\n1.250;2500\n2.500;5000\n3.125;6250\n", "y", "x", 2000, "--decimal"),
}
# fmt: on


def fit_following_advice(path, *arguments):
    """Run `fit`, adding the options that each refusal names. Return its JSON and those options."""
    advice = []
    for _attempt in range(2):
        result = run_cli("fit", path, "--json", *arguments, *advice)
        if not result.exit_code:
            break
        # Where a message offers alternatives with "or", the first is followed.
        options = re.findall(ADVICE_PATTERN, result.error.args[0].partition(" or --")[0])
        options = options[:1] if result.error.code == "ambiguous_header" else options
        assert options, result.stderr
        advice = shlex.split(" ".join(options))
    return result.json, advice


@pytest.mark.slow
@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_export_gives_reference_slope_with_advised_options(tmp_path, export):
    path = tmp_path / "export.csv"
    path.write_text(export.content, "utf-8")
    output, advice = fit_following_advice(path, "-y", export.target, "-x", export.feature)
    assert {word for word in advice if word.startswith("--")} == set(export.advised_flags.split())
    assert output["coefficients"] == approx({export.feature: export.slope}, rel=1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("tiny_blocks")
@pytest.mark.parametrize("gap", ["\n", "\nYearly figures\n", "Yearly figures,\n"])
@pytest.mark.parametrize("repeat_count", range(30, 45))
def test_second_table_is_found_at_any_block_boundary(tmp_path, gap, repeat_count):
    header = "u,v\n" if gap == "\n" else "x,y\n"
    rows = format_rows("{x},{y}") * repeat_count
    (tmp_path / "t.csv").write_text("x,y\n" + rows + gap + header + "1,50\n" * 900)
    output, _advice = fit_following_advice(tmp_path / "t.csv")
    assert output["rows_used"] == 12 * repeat_count
    assert output["coefficients"] == approx({"x": SLOPE})


def test_second_table_is_read_with_advised_skip_rows(tmp_path):
    (tmp_path / "t.csv").write_text("u,v\n1,2\n3,5\n4,9\n\n" + PLAIN)
    error = run_cli("fit", tmp_path / "t.csv").error
    fit = sw.fit(tmp_path / "t.csv", skip_rows=error.details["skip_rows"])
    assert fit.coefficients == approx({"x": SLOPE})


@pytest.mark.parametrize(
    ("name", "keyword"),
    [
        ("several flags", '`flags="b,e,p"`'),
        ("missing code with a comma", '`na="250,000+"`'),
        ("two tables", "`max_rows=5`"),
    ],
)
def test_python_error_spells_advice_as_keyword(tmp_path, name, keyword):
    export = EXPORTS[name]
    (tmp_path / "t.csv").write_text(export.content)
    with pytest.raises(sw.DataError, match=re.escape(keyword)):
        sw.fit(tmp_path / "t.csv", export.target, features=export.feature)
