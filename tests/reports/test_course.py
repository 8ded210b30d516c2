"""The whole course, as a student's browser shows it."""

import re
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pymc as pm
import pytest

from answerkey.course import COURSE, Inputs, script_of, title_of
from answerkey.lessons import Batch

OPEN_ALL = "document.querySelectorAll('details').forEach(x => x.open = true)"
OUT_OF_SIGHT = """[document.documentElement, ...document.querySelectorAll('.scroll, .maths, pre')]
    .filter(x => x.scrollWidth > x.clientWidth + 1).map(x => x.innerText.slice(0, 60))"""
# The least WCAG contrast between any text and the nearest background behind it.
LEAST_CONTRAST = """() => {
    const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(x => x / 255)
        .map(x => x <= 0.04045 ? x / 12.92 : ((x + 0.055) / 1.055) ** 2.4)
        .reduce((sum, x, i) => sum + x * [0.2126, 0.7152, 0.0722][i], 0.05);
    const behind = x => (colour => colour == 'rgba(0, 0, 0, 0)' ? behind(x.parentElement) : colour)
        (getComputedStyle(x).backgroundColor);
    return Math.min(...[...document.querySelectorAll('body *:not(svg *)')].map(x => {
        const ratio = light(getComputedStyle(x).color) / light(behind(x));
        return Math.max(ratio, 1 / ratio);
    }));
}"""


@pytest.fixture(scope="module")
def course(browser, tmp_path_factory):
    out = tmp_path_factory.mktemp("course")
    for name in reversed(COURSE):  # so that each page is written before the one that it must link back to
        methods = {"polynomial-regression": (), "fruit-box": ["mcmc"]}.get(name, ["fullrank"])
        Batch(Inputs(), methods, 1, out).run([script_of(name)], lambda step: None)
    return out


@pytest.mark.slow
def test_the_course(course, visit, subtests):
    """One test, so that the course is made once however the tests are shared out."""
    for name in ("index.html", "how-the-fits-work.html", *COURSE):
        path = course / name / "report.html" if name in COURSE else course / name
        with subtests.test(name):
            assert path.stat().st_size < 2e6
            suits_any_screen(visit, path)
            links_lead_somewhere(visit(path))
            if name in COURSE:
                tells_its_story(visit(path), name)
    for check in (the_index_and_the_neighbours_keep_the_order, the_polynomial, the_fruit_box):
        with subtests.test(check.__name__):
            check(course, visit)


def suits_any_screen(visit, path):
    page = visit(path)
    page.evaluate(OPEN_ALL)
    for media, scheme, width in (("screen", "light", 1100), ("screen", "dark", 360), ("print", "dark", 720)):
        page.emulate_media(media=media, color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(OUT_OF_SIGHT) == [] and page.evaluate(LEAST_CONTRAST) >= 4.5
        white = page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
        assert white == (media == "print" or scheme == "light")
    page.emulate_media(media="screen", color_scheme="light")


def links_lead_somewhere(page):
    for link in map(urlsplit, page.evaluate("[...document.links].filter(x => !x.download).map(x => x.href)")):
        path = Path(url2pathname(link.path))
        assert link.scheme == "file" and path.is_file()
        assert not link.fragment or path.read_text(encoding="utf-8").count(f' id="{link.fragment}"') == 1


def tells_its_story(page, name):
    assert page.locator("main h2").all_inner_texts()[:4] == [
        "The question",
        "The model",
        "The answer by hand",
        "How MCMC and VI did",
    ]
    assert "with pm.Model(" in page.inner_text("pre") and page.locator(".maths math").count() >= 2
    assert not re.search(r"[\\$]|\{\{|\*\*", " ".join(page.locator(".passage").all_text_contents()))
    assert page.evaluate("[...document.images].every(x => x.naturalWidth > 100 && x.alt.length > 40)")
    assert page.locator("figcaption:visible").count()
    # Only three observed variables get a predictive check, and one lecture has five.
    unchecked = ["Not drawn. There is no check here of exponential and gaussian."] * (name == "distributions")
    assert page.locator(".undrawn").all_text_contents() == unchecked
    terms = page.locator(".terms dt").all_inner_texts()
    assert "posterior" in terms and len(terms) == len(set(terms))
    assert page.inner_text(".command").startswith(f"answerkey lectures {name} ")
    assert f"pymc {pm.__version__}" in page.inner_text("footer") and page.locator("footer a[href$='.nc']").count()
    assert page.locator(".movable.live").count() and page.locator(".exercises details").count() >= 2
    assert page.locator("#notebook").get_attribute("download") == f"{name}.ipynb"
    graded = page.locator(".verdicts :is(.agrees, .differs, .inconclusive)").count()
    assert page.locator(".verdicts a[href*='how-the-fits-work']").count() == graded > 0


def the_index_and_the_neighbours_keep_the_order(course, visit):
    page, titles = visit(course / "index.html"), [title_of(script_of(name)) for name in COURSE]
    assert page.locator(".course b").all_inner_texts() == titles
    assert page.locator("a").first.get_attribute("href") == "how-the-fits-work.html"
    assert page.locator(".course li").nth(3).locator(".badge").all_inner_texts()[:2] == ["mcmc: Yes", "advi: No"]
    page.click(".course a")
    for i, title in enumerate(titles):
        page.wait_for_url(f"**/{COURSE[i]}/report.html")
        assert page.inner_text("h1") == title
        assert page.locator("[rel=prev]").all_inner_texts() == [f"← {titles[i - 1]}"] * 2 * (i > 0)
        if title != titles[-1]:
            page.click("[rel=next]")
    assert not page.locator("[rel=next]").count()


def the_polynomial(course, visit):
    page = visit(course / "polynomial-regression/report.html", 360)
    assert page.locator(".verdicts .badge").all_inner_texts() == ["Yes", "No", "No", "Yes"]
    trusted = page.locator("details", has_text="depends on what for").locator("tr", has_text="meanfield")
    assert trusted.locator("td").all_inner_texts() == ["meanfield", "No", "No", "Yes", "No"]
    assert page.locator("td[data-name=fullrank]:visible").first.evaluate("x => x.getBoundingClientRect().right") <= 360
    titles = " ".join(page.locator("figcaption b").all_text_contents())
    assert all(word in titles for word in ("correlated", "Trace", "Ranks", "Pairs", "Energy", "Predictive", "ELBO"))
    assert "ELBO of fullrank" not in titles  # it begins at its best, so there is nothing to draw
    assert not page.locator("#grades table").is_visible()
    page.focus("#grades summary")
    page.keyboard.press("Enter")
    assert page.locator("#grades table").is_visible()


def the_fruit_box(course, visit):
    page = visit(course / "fruit-box/report.html")
    captions = " ".join(page.locator("figcaption").all_text_contents())
    assert "that have box = red" in captions and "Ranks" not in captions and "Trace" not in captions
    assert page.locator("img[alt*='That of red is: prior 0.40; exact 0.67']").count() == 1
