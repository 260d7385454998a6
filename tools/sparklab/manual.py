"""The manual's own commands and settings, so that the tests run what a reader would."""

import re
import shlex
import textwrap
from xml.etree import ElementTree

from .cache import ToolError
from .servers import REPOSITORY


def blocks(page: str, heading: str, language: str = "sh") -> list[str]:
    """The code blocks in that language between a heading and the next one. There must be one."""
    text = (REPOSITORY / "docs" / f"{page}.md").read_text()
    section = re.search(rf"^##+ {re.escape(heading)}\n(.*?)(?=^##+ |\Z)", text, re.M | re.S)
    found = re.findall(
        rf"^ *```{language}\n(.*?)^ *```", section[1] if section else "", re.M | re.S
    )
    if not found:
        raise ToolError(f"docs/{page}.md has no {language} block under {heading!r}")
    return [textwrap.dedent(block) for block in found]


def block(page: str, heading: str, containing: str) -> str:
    """The one shell block under a heading that contains that text."""
    (found,) = (each for each in blocks(page, heading) if containing in each)
    return found


def site(page: str, heading: str) -> dict[str, str]:
    """The Hadoop properties under a heading."""
    root = ElementTree.fromstring(f"<site>{''.join(blocks(page, heading, 'xml'))}</site>")
    return {each.findtext("name", ""): each.findtext("value", "") for each in root}


def conf(page: str, heading: str, program: str = "spark-submit") -> dict[str, str]:
    """The `--conf` settings that a section passes to that program."""
    words = shlex.split(block(page, heading, program).replace("\\\n", " "))
    settings = (words[at + 1].partition("=") for at, word in enumerate(words) if word == "--conf")
    return {key: value for key, _, value in settings}
