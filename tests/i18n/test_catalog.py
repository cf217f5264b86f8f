"""Each gettext catalog holds exactly the source's messages, with complete and valid translations.

To fix a failure, run `python tools/catalog.py`, and translate the empty or fuzzy messages.
"""

import re
from string import Formatter

import pytest
from babel.messages.pofile import read_po
from catalog import extract_messages, iter_python_messages, iter_template_messages

from slopewise.errors import SlopewiseError
from slopewise.i18n import CATALOG_DIRECTORY, LOCALES


@pytest.fixture(scope="module", params=LOCALES[1:])
def catalog(request):
    with (CATALOG_DIRECTORY / f"{request.param}.po").open("rb") as file:
        return read_po(file, abort_invalid=True)


def collect_message_keys(catalog):
    """Return `(context, id)` for each message except the header, whose id is empty."""
    return {(message.context, message.id) for message in catalog if message.id}


def find_mismatched_messages(catalog, parse):
    """Return the messages for which `parse` differs between the English and the translation."""
    return [
        message.id
        for message in catalog
        if message.id and parse(message.id) != parse(message.string)
    ]


def parse_placeholders(template):
    """Return `(name, format_spec, conversion)` for each placeholder in `template`."""
    return {
        (name, format_spec, conversion)
        for _literal, name, format_spec, conversion in Formatter().parse(template)
        if name is not None
    }


def parse_option_names(template):
    """Return the flags in `template`, and the Python keywords that an error rewrites them to."""
    flags = re.findall(r"--[a-z][a-z-]*", template)
    keywords = re.findall(r"`([a-z_]+(?:=[^`]+)?)`", str(SlopewiseError(template)))
    return set(flags), set(keywords) - {"backticks"}


@pytest.mark.slow
def test_catalog_has_no_missing_or_obsolete_messages(catalog):
    source_keys = collect_message_keys(extract_messages())
    catalog_keys = collect_message_keys(catalog)
    assert len(source_keys) > 1000
    assert source_keys - catalog_keys == set()
    assert catalog_keys - source_keys == set()
    assert list(catalog.obsolete) == []


def test_catalog_has_no_empty_or_fuzzy_translations(catalog):
    assert [message.id for message in catalog if message.fuzzy or not message.string] == []


def test_translations_keep_placeholders_and_format_specs(catalog):
    assert find_mismatched_messages(catalog, parse_placeholders) == []


def test_translations_keep_flags_and_their_python_keywords(catalog):
    assert find_mismatched_messages(catalog, parse_option_names) == []


def test_translations_use_chinese_spacing_and_punctuation(catalog):
    han = "[\u4e00-\u9fff]"
    missing_space = rf"{han}[A-Za-z0-9]|[A-Za-z0-9%]{han}"
    ascii_punctuation = rf"{han}[,;:?]|{han}\.(?!\.)"
    space_next_to_placeholder = rf"{han} {{|}} {han}"
    error_pattern = f"{missing_space}|{ascii_punctuation}|{space_next_to_placeholder}"
    translations = [message.string for message in catalog if message.id]
    assert [text for text in translations if re.search(error_pattern, text)] == []


def test_python_extractor_finds_calls_in_lists_and_f_strings():
    source = """raise DataError(
        join_sentences([_("a" "b", c=f"{format_count(2, 'row')}"), pgettext("d", "e")])
    )"""
    expected = [(None, "ab"), ("after a number", "row"), ("d", "e")]
    assert list(iter_python_messages(source)) == expected


def test_template_extractor_finds_calls_in_call_blocks():
    source = '{% call f(_("a {b}", b=1)) %}{% endcall %}'
    assert list(iter_template_messages(source)) == [(None, "a {b}")]
