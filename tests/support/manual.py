"""This module reads the code blocks in the pages of the docs."""

import re
import shlex


def blocks(text, language):
    """Return the content of each Markdown code block in this language."""
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(text, program):
    """Return the words of each shell command in a page that runs this program."""
    lines = "".join(blocks(text, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith(program)]
