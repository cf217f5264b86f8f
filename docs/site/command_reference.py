"""Generate a page for each subcommand from its Click definition."""

import re
import shutil

from sphinx.application import Sphinx

from slopewise.cli.commands import app as command_group
from slopewise.cli.usage import LocalizedCommand

_INDEX_DOCNAME = "docs/commands"


def escape_markdown(text: str) -> str:
    """Return help `text` as Markdown, with its flags and its spans in backticks as code."""

    def format_token(match: re.Match[str]) -> str:
        return f"`{match['code'].strip('`')}`" if match["code"] else f"\\{match[0]}"

    return re.sub(r"(?P<code>`[^`]+`|(?<![\w-])--[a-z-]+)|[*_<>\[\]`~\\]", format_token, text)


def format_command_page(name: str, command: LocalizedCommand) -> str:
    """Return the page of the subcommand `name`, with the text and sections of its `--help`."""
    usage = " ".join(["slopewise", name, "[OPTIONS]", *command._format_usage_arguments()])
    examples = "\n".join(f"slopewise {line}" for line in command.epilog.splitlines())
    blocks = [f"# slopewise {name}", f"```text\n{usage}\n```"]
    blocks += map(escape_markdown, command.help.splitlines())
    blocks += ["## Examples", f"```sh\n{examples}\n```"]
    rows_by_title: dict[str, list[tuple[str, str]]] = {}
    for title, rows in command._build_help_sections():
        rows_by_title.setdefault(title, []).extend(rows)
    for title, rows in rows_by_title.items():
        blocks += [f"## {title}", *(f"`{term}`\n: {escape_markdown(text)}" for term, text in rows)]
    return "\n\n".join(blocks) + "\n"


def write_command_pages(app: Sphinx) -> None:
    """Replace the pages in `docs/commands/`."""
    directory = app.srcdir / _INDEX_DOCNAME
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for name, command in command_group.commands.items():
        (directory / f"{name}.md").write_text(format_command_page(name, command), "utf-8")


def insert_index(app: Sphinx, docname: str, source: list[str]) -> None:
    """Replace the index's marker with a list of the subcommands and their summaries."""
    if docname != _INDEX_DOCNAME:
        return
    commands = command_group.commands
    lines = [
        f"[`slopewise {name}`](commands/{name}.md)\n: {command.help.splitlines()[0]}\n"
        for name, command in commands.items()
    ]
    lines += ["```{toctree}", ":hidden:", *(f"commands/{name}" for name in commands), "```"]
    source[0] = source[0].replace("<!-- generated: index -->", "\n".join(lines))


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_command_pages)
    app.connect("source-read", insert_index)
