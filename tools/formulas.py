"""An MkDocs hook that turns LaTeX into MathML, which browsers draw with no script or font to fetch."""

import html
import re
from typing import Any

from latex2mathml.converter import convert

# As pymdownx.arithmatex marks them: \(...\) in a span, and \[...\] in a div.
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_page_content(content: str, **_: Any) -> str:
    return _FORMULA.sub(_mathml, content)


def _mathml(formula: re.Match[str]) -> str:
    latex = html.unescape(formula[2])
    if formula[1] == "span":
        return convert(latex)
    return f'<div style="overflow: auto hidden; padding: 0.4em 0">{convert(latex, display="block")}</div>'
