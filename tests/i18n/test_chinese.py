"""With `lang="zh"`, all displayed text is Chinese, and machine-readable output is unchanged."""

import json
import pickle
import re
import subprocess
import sys
import warnings
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from io import BytesIO
from threading import Barrier

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pylopdf_fonts_zh_cn
import pytest
from fontTools.ttLib import TTFont
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.text import Text
from support import REPOSITORY_ROOT, assert_message, raises_error, run_cli

import slopewise as sw
from slopewise.concurrency import threads
from slopewise.formatting.wrapping import measure_display_width, wrap_text
from slopewise.i18n import CATALOG_DIRECTORY, _, use_locale
from slopewise.options import CHOICES

pytestmark = pytest.mark.filterwarnings("ignore::slopewise.SlopewiseWarning")

HAN_PATTERN = "[\u4e00-\u9fff]"
UNTRANSLATED_WORDS = """
    AIC BIC CSV GIF HAC HC hc HTML II Inf JSON MAE MB NaN RMSE SQL SVRG UTF GB inf nan log cut
    Adam DuckDB Dask Excel Huber Lasso Nesterov Newey West Parquet PostgreSQL PyTorch Python SQLite
    slopewise fit predict export compare table check gradient SLOPEWISE LANG en zh cv utf gbk cp
    SELECT csv tsv parquet json py ipynb xlsx theta loss range rate steps ns df
"""
ALLOWED_WORDS = set(UNTRANSLATED_WORDS.split()).union(*CHOICES.values())


def find_english_words(text):
    """Return the Latin words in `text`, except flags, code in backticks and `ALLOWED_WORDS`."""
    prose = re.sub(r"--[a-z-]+|`[^`]+`", "", text)
    return set(re.findall(r"[A-Za-z]{2,}", prose)) - ALLOWED_WORDS


def make_housing_frame(row_count=120):
    """Return a frame of area, age, district and price, with Chinese names and levels."""
    rng = np.random.default_rng(1)
    area = rng.uniform(40, 200, row_count)
    age = rng.integers(0, 60, row_count)
    district = rng.choice(["东城", "西城", "南城"], row_count)
    price = 4e4 * area - 9e3 * age + 3e5 * (district == "西城") + rng.normal(0, 2e5, row_count)
    return pd.DataFrame({"面积": area, "房龄": age, "地段": district, "价格": price + 1e6})


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a directory of input files with Chinese names, so any English is the library's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SLOPEWISE_LANG", raising=False)
    frame = make_housing_frame()
    frame.to_csv("房.csv", index=False)

    # A table that causes many notes and findings.
    messy = frame.assign(序号=range(120), 常数=1, 两倍=2 * frame["面积"], 日期="2024-01-31")
    messy = messy.assign(价格=frame["价格"] + 900 * frame["面积"] ** 2, 近似=frame["面积"].round())
    messy.loc[::4, "房龄"] = np.nan
    messy.loc[1, "房龄"] = -999
    csv_text = messy.to_csv(index=False, sep=";", decimal=",")
    (tmp_path / "乱.csv").write_text(f"二手房成交记录\n\n{csv_text}\n注：合成数据\n", "gbk")
    frame.assign(单价=frame["价格"]).to_excel("簿.xlsx", sheet_name="一", index=False)

    # Files that cannot be read.
    (tmp_path / "坏.csv").write_text("甲,乙\n" + "1,2\n2,5\n" * 20 + "3,4,5\n", "utf-8")
    (tmp_path / "库").write_bytes(b"SQLite format 3\0")
    (tmp_path / "模.json").write_text('{"format": "slopewise model", "version": 0}')

    # Submissions to grade.
    lab_source = (REPOSITORY_ROOT / "examples/my_lab.py").read_text("utf-8")
    loop_source = (
        "def 下降(X, y, theta, rate, steps):\n"
        "  for _ in range(1, steps):\n"
        "    theta = theta - rate * gradient(theta, X, y)\n"
        "  return theta\n"
    )
    (tmp_path / "班").mkdir()
    for name, source in {"甲": lab_source, "乙": "", "丙": lab_source + loop_source}.items():
        (tmp_path / f"班/{name}.py").write_text(source, "utf-8")
    return tmp_path


FIT = "fit 房.csv -y 价格"
COMMANDS = [
    *(f"{command} --help" for command in ("", "fit", "predict", "export", "compare")),
    "check-gradient --help",
    f"{FIT} --cv 5 --anova --hypothesis 面积=0 --predict 面积=9999,房龄=3,地段=东城",
    f"{FIT} --errors hac --test-size 0.3 --solver nesterov",
    f"{FIT} --cluster 地段 -x 面积",
    f"{FIT} --ridge cv --lasso 0.1 --scale minmax --scale-target",
    f"{FIT} --loss huber --batch-size 8 --epochs 3",
    f"{FIT} --loss quantile --quantile 0.9 --cv 3 --cv-groups 地段 -x 面积",
    f"{FIT} --scale none --learning-rate 1e-6 --iterations 9 --cv 3",
    f"{FIT} --learning-rate 9",
    f"{FIT} --degree 12 --test-size 0.8 --robust",
    f"{FIT} --absorb 地段 --absorb 房龄 --cluster 地段",
    "fit 乱.csv -y 价格",
    "fit 乱.csv --formula log(价格)~面积*地段+房龄 --missing mean --na=-999",
    "fit 簿.xlsx -y 价格",
    "compare 房.csv 价格~面积 价格~面积+地段",
    "check-gradient 房.csv --code 班/甲.py",
    "check-gradient 房.csv --code 班 -o 成绩.csv",
    *(f"fit {name}" for name in ("", "坏.csv", "库", "没有.csv", "房.csv 价格")),
    *(f"{FIT} {flags}" for flags in ("--cv", "--cv 1", "--json=1", "--sove", "-x 面", "--init 1")),
    *(f"{FIT} {flags}" for flags in ("--scale 大", "--loss huber --robust", "--save 房.csv/甲")),
    "fit 房.csv -y 地段",
    "拟合",
    "predict 模.json 面积=1",
    "export 没有.json",
    "export 甲 乙",
]


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_command_output_has_no_english(command):
    result = run_cli(*command.split(), "--lang", "zh")
    text = (result.stdout + result.stderr).partition("示例：")[0]
    assert re.search(HAN_PATTERN, text) and find_english_words(text) == set()


def test_predictions_and_their_warnings_are_chinese():
    run_cli(*FIT.split(), "--save", "模.json")
    for row in "地段=东城 --interval 0.9", "地段=北城", "地段=北城 --unseen average 楼层=1":
        result = run_cli("predict", "模.json", "面积=9999", "房龄=3", *row.split(), "--lang=zh")
        assert (
            re.search(HAN_PATTERN, result.stderr)
            and find_english_words(result.stdout + result.stderr) == set()
        )


@pytest.mark.slow
def test_grader_recognizes_chinese_identifiers(working_directory):
    template = (
        "def 计算损失(特征, 标签, 参数): return ((特征 @ 参数 - 标签) ** 2).mean() / 2\n"
        "def 计算梯度(特征, 标签, 参数): return 特征.T @ (特征 @ 参数 - 标签) / len(标签)\n"
        "def 梯度下降(特征, 标签, 参数, α, 迭代次数):\n"
        "  for _ in range(迭代次数):\n"
        "    for j in {}: 参数[j] -= α * 计算梯度(特征, 标签, 参数)[j]\n"
        "  return 参数\n"
    )
    for indices, status in ("[slice(None)]", "right"), ("range(len(参数))", "wrong"):
        (working_directory / "丁.py").write_text(template.format(indices), "utf-8")
        result = run_cli("check-gradient", "房.csv", "--code", "丁.py", "--json", "--lang", "zh")
        record = json.loads(result.stdout)
        assert record["parts"] == {"loss": "right", "gradient": "right", "loop": status}
    assert "没有同步更新" in record["message"]


def test_predict_accepts_comma_separated_pairs():
    run_cli(*FIT.split(), "-x", "面积", "-x", "房龄", "--save", "模.json")
    expected = run_cli("predict", "模.json", "面积=100", "房龄=3")
    assert expected.exit_code == 0
    assert run_cli("predict", "模.json", "面积=100,房龄=3") == expected


def test_full_width_symbols_are_parsed_as_ascii():
    frame = make_housing_frame().replace("东城", "东（城）")
    full_width_fit = sw.fit(frame, 'log（价格）～poly（面积，2）＋I（地段 == "东（城）"）')
    ascii_fit = sw.fit(frame, 'log(价格) ~ poly(面积, 2) + I(地段 == "东（城）")')
    assert full_width_fit.coefficients == ascii_fit.coefficients
    for name in "面积（㎡）", "面积(㎡)":
        fit = sw.fit(frame.rename(columns={"面积": name}), "价格 ~ 面积（㎡）")
        assert list(fit.coefficients) == [name]
    record = run_cli(
        *FIT.split(),
        "--names",
        "甲，乙，丙，价格",
        "--predict",
        "甲=1,650，乙=3，丙=东城",
        "--json",
    ).json
    assert record["prediction"]["given"] == {"甲": "1,650", "乙": "3", "丙": "东城"}


class VisibleTextParser(HTMLParser):
    """Collects a page's text, its accessibility labels, and the text in its embedded JSON."""

    def __init__(self, html):
        super().__init__()
        self.texts = []
        self._element_type = None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        values = dict(attributes)
        self._element_type = values.get("type") or tag
        self.texts += [values.get(name, "") for name in ("aria-label", "title", "data-pause")]
        if tag == "iframe":
            self.texts += VisibleTextParser(values["srcdoc"]).texts

    def handle_endtag(self, tag):
        self._element_type = None

    def handle_data(self, data):
        if self._element_type == "application/json":
            payload = json.loads(data)
            self.texts += [axis["name"] for axis in payload.get("axes", ())]
            for run in payload.get("runs", {}).values():
                self.texts += [*run["captions"], run["readoutTemplate"], run["rateLabel"]]
        elif self._element_type not in ("script", "style", "code"):
            self.texts.append(data)


def collect_wide_code_points(text):
    """Return the code points of the characters in `text` that are two columns wide."""
    return {ord(character) for character in text if measure_display_width(character) == 2}


FIT_OPTIONS = {
    "one feature": {"features": "面积", "learning_rate": 0.1, "iterations": 9, "test_size": 0.2},
    "two features": {"features": ["面积", "房龄"], "ridge": "cv", "cv": 4},
    "formula": {"formula": "log(价格) ~ 面积^2 + 面积 + 房龄 * 地段", "robust": True},
    "quantile": {"features": ["面积", "地段"], "loss": "quantile"},
    "absorbed": {"features": "面积", "absorb": "地段"},
    "diverged": {"features": "面积", "no_intercept": True, "scale": "none", "learning_rate": 1},
}


@pytest.fixture(params=FIT_OPTIONS)
def fit(request):
    target = None if "formula" in FIT_OPTIONS[request.param] else "价格"
    try:
        return sw.fit("房.csv", target, lang="zh", **FIT_OPTIONS[request.param])
    except sw.DivergenceError as error:
        return error.fit


@pytest.mark.slow
def test_figures_are_chinese_without_missing_glyphs(fit):
    figures = [*map(fit.plot, fit.plots), sw.plot_descents(fit, fit)] if fit.descent else []
    assert figures
    figures.append(fit.check(loss=[1, 2, 3]).plot())
    for figure in figures:
        with warnings.catch_warnings(action="error"):  # a missing glyph emits a warning
            figure.draw_without_rendering()
        text = " ".join(label.get_text() for label in figure.findobj(Text))
        assert re.search(HAN_PATTERN, text) and find_english_words(text) == set()
        assert not re.search(r"<[0-9A-F]{4}>|\d[kM]\b", text)


@pytest.mark.slow
def test_report_and_player_are_chinese_and_embed_glyphs(fit, working_directory):
    fit.report("页.html")
    page = (working_directory / "页.html").read_text("utf-8")
    text = " ".join(VisibleTextParser(page).texts)
    notebook = " ".join(VisibleTextParser(fit._repr_html_() + fit.player()._repr_html_()).texts)
    assert find_english_words(f"{text} {notebook} {fit.player()!r}") <= {"report"}
    for expected in '<html lang="zh">', "--lang zh", "暂停", "<dt>系数</dt>":
        assert expected in page
    font = TTFont(BytesIO(b64decode(re.search(r"font/woff;base64,([^)]+)", page)[1])))
    assert collect_wide_code_points(text) <= font.getBestCmap().keys()


@pytest.mark.slow
def test_bundled_font_covers_catalog():
    code_points = collect_wide_code_points((CATALOG_DIRECTORY / "zh.po").read_text("utf-8"))
    assert code_points <= TTFont(pylopdf_fonts_zh_cn.sans_path()).getBestCmap().keys()


@pytest.mark.slow
def test_machine_readable_output_is_locale_independent(working_directory):
    translated_keys = ("text", "verdict", "notes", "reading", "place", "warnings")

    def mask_translated_values(value):
        if isinstance(value, dict):
            return {
                key: None if key in translated_keys else mask_translated_values(item)
                for key, item in value.items()
            }
        return list(map(mask_translated_values, value)) if isinstance(value, list) else value

    def run_fit(lang, flags):
        outputs = "--save", f"{lang}.json", "--history", f"{lang}.csv", "--json"
        return run_cli("fit", "乱.csv", "-y", "价格", *flags, *outputs, "--lang", lang).json

    for flags in [], ["--ridge", "1"]:
        english, chinese = run_fit("en", flags), run_fit("zh", flags)
        assert english != chinese and english["assessment"]["findings"]
        assert mask_translated_values(english) == mask_translated_values(chinese)
        for suffix in "json", "csv":
            expected = (working_directory / f"en.{suffix}").read_bytes()
            assert (working_directory / f"zh.{suffix}").read_bytes() == expected


@pytest.mark.slow
def test_fit_keeps_locale_for_lazy_attributes(monkeypatch):
    english_fit, chinese_fit = (sw.fit("乱.csv", "价格", lang=lang) for lang in ("en", "zh"))
    monkeypatch.setenv("SLOPEWISE_LANG", "zh")
    assert "Converged" in english_fit.verdict + str(sw.fit("房.csv", lang="en"))
    monkeypatch.setenv("SLOPEWISE_LANG", "en")
    for fit in chinese_fit, pickle.loads(pickle.dumps(chinese_fit)):
        texts = [str(fit), fit.verdict, *fit.notes, fit.gradient_check.message]
        assert find_english_words(" ".join(texts)) == set()
        assert all(note.code for note in fit.notes)
    assert find_english_words(" ".join(chinese_fit.dropped["reason"])) == set()


@pytest.mark.slow
def test_concurrent_threads_use_separate_locales():
    barrier = Barrier(2, timeout=60)

    def collect_summaries(lang):
        summaries = set()
        for _repetition in range(8):
            barrier.wait()
            summaries.add(str(sw.fit("乱.csv", "价格", lang=lang)))
        return summaries

    expected = [{str(sw.fit("乱.csv", "价格", lang=lang))} for lang in ("en", "zh")]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(collect_summaries, ("en", "zh"))) == expected


def test_locale_propagates_to_pool_threads_and_dask_workers(monkeypatch):
    monkeypatch.setattr(threads, "get_thread_count", lambda: 2)
    with use_locale("zh"):
        assert set(threads.map_in_order(_, ["loss"] * 9)) == {"损失函数"}
    frame = pd.concat([make_housing_frame()] * 40, ignore_index=True).astype({"面积": str})
    frame.loc[4700, "面积"] = "很大"
    with raises_error("invalid_cell", sw.DataError, name="面积", text="很大") as raised:
        sw.fit(dd.from_pandas(frame, 2), "价格", lang="zh")
    assert "不是数值" in str(raised.value) and find_english_words(str(raised.value)) == set()


def test_entry_points_accept_lang(monkeypatch):
    sw.fit("房.csv", save="模.json")
    x, y = np.arange(8.0)[:, None], np.arange(8.0) ** 2

    def collect_outputs(**lang):
        return [
            str(sw.load("模.json", **lang)),
            str(sw.compare("房.csv", "价格 ~ 面积", "价格 ~ 房龄", **lang)),
            sw.check_gradient(
                lambda theta: theta @ theta, lambda theta: theta, [1, 2], **lang
            ).message,
            sw.LinearRegression(**lang).fit(x, y).fit_.verdict,
        ]

    chinese = collect_outputs(lang="zh")
    assert find_english_words(" ".join(chinese)) == set() and all(
        map(find_english_words, collect_outputs())
    )
    monkeypatch.setenv("SLOPEWISE_LANG", "zh")
    assert collect_outputs() == chinese and "用法" in run_cli("--help").stdout
    monkeypatch.setenv("SLOPEWISE_LANG", "fr")
    result = run_cli("--help")
    assert_message(result.error, "invalid_option", flag="SLOPEWISE_LANG", value="fr")
    # The locale is invalid, so the error falls back to English.
    assert result.stderr == "Error: SLOPEWISE_LANG must be one of en, zh, not 'fr'.\n"


def test_chinese_errors_spell_options_as_keywords():
    with pytest.raises(sw.OptionError, match=r"^`errors`、`robust` 和 `cluster` 都用来"):
        sw.fit("房.csv", errors="hac", cluster="地段", lang="zh")
    with pytest.raises(sw.OptionError, match=r'请用 `solver="gd"`。$'):
        sw.fit("房.csv", solver="exact", iterations=5, lang="zh")


def test_space_is_inserted_only_between_chinese_and_latin():
    with use_locale("zh"):
        texts = [
            _("RMSE of {y}", y="房 价"),
            _("actual {y}", y="y"),
            _("{folds}-fold CV", folds=5),
        ]
        assert texts == ["房 价的 RMSE", "y 的实际值", "5 折交叉验证"]


def test_terminal_tables_are_aligned():
    lines = run_cli(*FIT.split(), "--lang", "zh").stdout.split("\n\n")[1].splitlines()
    assert len(lines) == 6
    assert len({measure_display_width(line) for line in lines if "截距" not in line}) == 1


@given(
    st.lists(st.sampled_from(["梯度", "下降，", "（学习率）", " 0.01 ", "收敛。"])),
    st.integers(12, 40),
)
def test_wrap_text_respects_width_and_punctuation(words, width):
    text = "".join(words)
    lines = wrap_text(text, width)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert all(measure_display_width(line) <= width for line in lines)
    assert "\n".join(lines).count("0.01") == text.count("0.01")
    assert not any(line.startswith(tuple("，。）")) or line.endswith("（") for line in lines)


@pytest.mark.slow
def test_english_locale_does_not_load_catalog():
    code = "import sys, slopewise; str(slopewise.fit('房.csv')); sys.exit('babel' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
