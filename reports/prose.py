"""A lecture's text as HTML: Markdown, mathematics and code, with each term explained where it first appears."""

import math
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
from latex2mathml.converter import convert
from markdown_it import MarkdownIt
from markupsafe import Markup
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from answerkey.inference.errors import BadInput, listing
from answerkey.inference.query.answer import as_fraction
from answerkey.reports.words import number

_LARGEST_DENOMINATOR, _MOST_LISTED = 100, 14
GLOSSARY = {
    "prior": "What is believed about the unknowns before the data are seen, as a probability distribution.",
    "likelihood": "The probability of the data that were seen, as a function of the unknowns.",
    "posterior": "What is believed about the unknowns after the data: prior times likelihood, scaled to a total of 1.",
    "evidence": "The probability of the data under the whole model, averaged over the prior.",
    "maximum likelihood": "The single value of the unknowns that makes the data most probable.",
    "marginal": "The distribution of one variable, with the others summed or integrated out.",
    "conjugate": "A prior is conjugate if the posterior stays in its family, so that only its numbers change.",
    "Gaussian": "The bell curve, or normal distribution. 𝒩(m, v) has mean m and variance v.",
    "correlation": "How closely two variables follow a straight line together: from −1, through 0, to 1.",
    "precision": "One over the variance: the higher, the narrower.",
    "covariance": "How far two variables move together. A covariance matrix holds it for every pair.",
    "sd": "Standard deviation: the typical distance from the mean.",
    "mode": "A peak of a distribution.",
    "closed form": "A formula, with no integral left to do.",
    "quadrature": "Integration by adding up a density over a fine grid of points.",
    "importance sampling": "Integration by random points, each weighted by how likely the model makes it.",
    "Monte Carlo error": "The chance difference between a finite sample and the distribution that it came from.",
    "NUTS": "The No-U-Turn Sampler: the kind of MCMC that PyMC uses for continuous unknowns.",
    "R-hat": "A measure of whether the chains agree with each other. It should be below 1.01.",
    "ESS": "Effective sample size: how many independent draws the chains are worth.",
    "optimiser": "The search that moves a variational fit, step by step, towards the best of its shape.",
    "mean-field": "A variational fit in which every unknown is independent of the others.",
    "ADVI": "Automatic differentiation variational inference: a mean-field fit, found by noisy gradient steps.",
    "nat": "The unit of KL and of any other natural logarithm of a probability. One nat is a factor of 2.718.",
    "KL": "Kullback–Leibler divergence: how far one distribution is from another, and 0 if they are the same.",
}


def _mathml(latex: str, display: str = "inline") -> str:
    """latex2mathml takes ∼ and ln for letters, and so sets no space around them."""
    found = convert(latex, display=display).replace("<mi>&#x0007E;</mi>", "<mo>∼</mo>")
    found = found.replace("<mo>&#x0002C;</mo>", '<mo rspace="0.3em">,</mo>')  # or a comma is lost among decimals
    return found.replace("<mi>ln</mi>", '<mo lspace="0" rspace="0.17em">ln</mo>')


def _displayed(latex: str) -> str:
    r"""On a narrow screen the line may break at each \qquad and \allowbreak."""
    formulas = (
        "".join(_mathml(piece, "block") for piece in formula.split(r"\allowbreak"))
        for formula in latex.split(r"\qquad")
    )
    return f'<div class="maths">{"".join(f"<div>{formula}</div>" for formula in formulas)}</div>'


def maths(latex: str) -> Markup:
    return Markup(_displayed(latex))


def code(python: str) -> Markup:
    """Each line is an element, so that one that wraps can be indented."""
    lines = highlight(python, PythonLexer(), HtmlFormatter(nowrap=True)).rstrip().split("\n")
    return Markup("".join(f'<span class="line">{line or " "}</span>' for line in lines))


def typed(text: str) -> Markup:
    """Code that breaks between its words, and never at a hyphen."""
    words = " ".join(f'<span class="word">{Markup.escape(word)}</span>' for word in text.split(" "))
    return Markup(f"<code>{words}</code>")


def with_code(text: str) -> Markup:
    """Plain text, with its `names` as code."""
    return Markup("").join(typed(x) if i % 2 else x for i, x in enumerate(re.split(r"`([^`]+)`", text)))


def ratio(value: float, digits: int = 4) -> str:
    """As a simple fraction, if it is one."""
    fraction = as_fraction(float(value))
    return (
        str(fraction)
        if fraction is not None and fraction.denominator <= _LARGEST_DENOMINATOR
        else number(value, digits)
    )


def _listed(values: Sequence[Any]) -> str:
    if len(values) <= _MOST_LISTED:
        return listing(map(number, values), _MOST_LISTED)
    return f"{', '.join(map(number, values[:4]))} and {len(values) - 4:,} more"


def _fact(value: Any) -> str:
    """A number to four digits. Any other text stays text, whatever marks it holds."""
    if isinstance(value, numbers.Real):
        return number(value)
    return value if isinstance(value, Markup) else re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", str(value))


# A browser would break the line between a formula or a word of code and the mark that follows it.
_PUNCTUATED = re.compile(r'(<math [^>]*"inline">(?:(?!</math>).)*</math>|<code><span[^<]*</span></code>)[.,:;?)]+')
_markdown = MarkdownIt("commonmark", {"html": False}).enable("table").use(dollarmath_plugin)
_markdown.add_render_rule("math_inline", lambda self, tokens, i, *_: _mathml(tokens[i].content))
_markdown.add_render_rule("math_block", lambda self, tokens, i, *_: _displayed(tokens[i].content))
_markdown.add_render_rule("code_inline", lambda self, tokens, i, *_: str(typed(tokens[i].content)))
_stories = jinja2.Environment(undefined=jinja2.StrictUndefined, finalize=_fact, comment_start_string="<!--")
_stories.filters |= {
    "ratio": lambda value: Markup(ratio(value)),
    "percent": lambda value: Markup(f"{number(100 * value, 2 if value < 0.995 else 3)}%"),
    "listed": _listed,
    "exp": math.exp,
    "digits": lambda value, digits: Markup(number(value, digits)),
}


def fill(text: str, facts: Mapping[str, Any]) -> str:
    """One part of a Story, as Markdown."""
    try:
        return _stories.from_string(text).render(facts)
    except (jinja2.TemplateError, SyntaxError) as error:
        raise BadInput(f"The lesson's story cannot be filled in: {error}.") from error


def render(markdown: str) -> Markup:
    return Markup(_PUNCTUATED.sub(r'<span class="whole">\g<0></span>', _markdown.render(markdown)))


def working(markdown: str) -> Markup:
    """A derivation. On a narrow screen, a displayed formula may break at each of its newlines."""
    text = re.sub(r"(?m)^\$\$[^$]*\$\$$", lambda formula: formula[0].replace("\n", r"\allowbreak {}"), markdown)
    return Markup(f'<div class="working">{render(text)}</div>')


def tell(text: str, facts: Mapping[str, Any]) -> Markup:
    """One part of a Story, as HTML."""
    return render(fill(text, facts))


class Glossary:
    """Hands out each term once, in the order of reading. One that the text sets in bold is explained there."""

    def __init__(self) -> None:
        self.left = dict(GLOSSARY)

    def new_in(self, html: str) -> list[tuple[str, str]]:
        text = re.sub(r"<(math|code|pre|nav)\b.*?</\1>|<(?!strong)[^>]*>", " ", str(html), flags=re.S)
        found = []
        for term in list(self.left):
            pattern = re.sub("[ -]", r"[\\s-]", term)
            if met := re.search(rf"(?<!maximum[\s-])\b{pattern}s?\b", text, 0 if term.isupper() else re.I):
                meaning = self.left.pop(term)
                if not re.search(rf"<strong>(log )?{pattern}", text, re.I):
                    found.append((met.start(), term, meaning))
        return [(term, meaning) for _, term, meaning in sorted(found)]
