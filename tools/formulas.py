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
    tag, latex = formula.groups()
    mathml = convert(html.unescape(latex), display="block" if tag == "div" else "inline")
    # Browsers would set a function's name tight against its argument, and space a bar like a relation.
    mathml = re.sub(r"<mi>(log|exp|arg)</mi>", r'<mo lspace="0.17em" rspace="0.17em">\1</mo>', mathml)
    mathml = re.sub(r"<mo>(&#x0007C;|&#x02016;)", r'<mo lspace="0" rspace="0" stretchy="false">\1', mathml)
    return f'<{tag} class="formula">{mathml}</{tag}>'
