"""Sliders, answers that unfold, and the introduction, in a browser."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from pytest import approx
from scipy import integrate, optimize, stats

import answerkey as ak
from answerkey.course import COURSE, Inputs, script_of
from answerkey.inference.teach import demonstrations
from answerkey.lessons import Batch
from answerkey.models import Slider
from answerkey.reports import sliders
from helpers import lesson_of, write_table

# Where the black curve is highest, as a share of its width.
PEAK = """figure => {
    const [curve, ...others] = [...figure.querySelectorAll('[data-frames] path')]
        .filter(x => x.style.stroke == 'rgb(0, 0, 0)' && x.getBoundingClientRect().width);
    const points = Array.from({length: 1001}, (_, i) => curve.getPointAtLength(curve.getTotalLength() * i / 1000));
    const top = points.reduce((a, b) => a.y < b.y ? a : b);
    return others.length ? null : (top.x - points[0].x) / (points[1000].x - points[0].x);
}"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("out")
    Batch(Inputs(), ["laplace"], 1, folder).run([script_of("coin-toss")], lambda step: None)
    return folder


def numbers(figure):
    return [float(text.replace("−", "-").replace(",", "")) for text in figure.locator(".numbers dd").all_inner_texts()]


@pytest.mark.slow
def test_the_pages_in_a_browser(out, visit, browser, subtests):
    """One test, so that the pages are made once however the tests are shared out."""
    for check in (the_keyboard_moves_a_picture_and_opens_an_answer, the_introduction_plays_and_is_true):
        with subtests.test(check.__name__):
            check(out, visit)
    with subtests.test("in print"):
        page = visit(out / "coin-toss/report.html")
        assert not page.locator(".still").is_visible()
        page.emulate_media(media="print")
        reads_whole(page)
        assert not page.locator(".exercises strong:visible").count()
        assert page.locator(".solutions strong:visible").first.inner_text() == "4/5"
    with subtests.test("without script"), browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto((out / "coin-toss/report.html").as_uri())
        reads_whole(page)


def the_keyboard_moves_a_picture_and_opens_an_answer(out, visit):
    page = visit(out / "coin-toss/report.html", 360)
    figure = page.locator(".movable")
    assert numbers(figure) == approx([5 / 7, 1, 57 / 64], abs=5e-4) and figure.evaluate(PEAK) == approx(0.8, abs=0.02)
    page.get_by_role("slider", name="Heads seen").focus()
    for key in ("Tab", "ArrowRight", "ArrowRight", "ArrowRight", "Tab", "End", "ArrowLeft"):
        page.keyboard.press(key)
    assert figure.locator(".value").all_inner_texts() == ["3", "5", "10"]
    assert page.get_by_role("slider", name="Tails seen").get_attribute("aria-valuetext") == "5"
    assert numbers(figure) == approx([8 / 18, 3 / 8, stats.beta(8, 10).sf(0.5)], abs=5e-4)
    assert figure.evaluate(PEAK) == approx(7 / 16, abs=0.02)

    answer = page.locator(".exercises strong").first
    assert not answer.is_visible()
    page.locator(".exercises summary").first.focus()
    page.keyboard.press("Enter")
    assert answer.is_visible() and answer.inner_text() == "4/5"
    assert "answerkey lectures coin-toss --set a=1 --set b=1" in page.inner_text(".exercises details")
    assert not page.locator(".solutions").is_visible()
    with page.expect_download() as download:
        page.click("#notebook")
    assert download.value.suggested_filename == "coin-toss.ipynb"
    assert download.value.path().read_bytes() == (out / "coin-toss/notebook.ipynb").read_bytes()


def reads_whole(page):
    figure = page.locator(".movable")
    assert figure.locator("svg").is_visible() and not figure.locator("input:visible, button:visible").count()
    assert figure.locator(".value").all_inner_texts() == ["3", "0", "4"] and numbers(figure)[0] == 0.714
    assert figure.locator("[data-frames]:visible").count() == 3 + 4  # the three curves, and the scale's labels
    last = figure.locator(".still table:visible").first.locator("tr").last
    assert last.locator("td").all_inner_texts()[:2] == ["20", f"{22 / 24:.3g}"]


def the_introduction_plays_and_is_true(out, visit):
    page = visit(out / "coin-toss/report.html")
    page.click(".verdicts a")
    page.locator(".movable.live").nth(4).wait_for()
    assert page.inner_text("h1") == "How the fits work"
    walk, modes, funnel, climb, narrow = page.locator(".movable").all()
    assert numbers(walk)[:2] == approx([5 / 7, 5 / 7], abs=0.02)
    walk.get_by_role("button").press("Enter")
    walk.locator(".value", has_text=re.compile(r"^([2-9]|\d\d)$")).wait_for()
    walk.get_by_role("button", name="Pause").press("Enter")
    assert numbers(walk)[0] < 0.7  # it began at 0.15, and has not yet forgotten

    def side(low, high):
        return integrate.quad(lambda x: stats.norm.pdf(x, 1, 2) * stats.norm.pdf(4, x**2, 0.8), low, high)[0]

    assert numbers(modes) == approx([0, side(0, 5) / side(-5, 5), 1], abs=0.01)
    modes.get_by_role("slider").fill("2")
    assert numbers(modes)[0] == 0.5 and numbers(modes)[2] > 1.5
    for place in range(6):  # no size of step gets the neck right
        funnel.get_by_role("slider").fill(str(place))
        found, true, _ = numbers(funnel)
        assert true == approx(stats.norm.cdf(-1), abs=5e-4) and abs(found - true) > 0.05
    assert numbers(climb)[1] == approx(np.log(1 / 5), abs=0.005)
    assert numbers(narrow)[1] == approx(np.sqrt(1 - 0.9**2), abs=5e-4)
    page.click("[rel=next]")
    page.wait_for_url("**/coin-toss/report.html")


def test_the_introductions_elbo_rises_to_the_best_that_a_gaussian_can_reach():
    def elbo(mean, sd):
        joint = stats.norm(mean, sd).expect(lambda u: np.log(6) - 5 * np.logaddexp(0, -u) - 2 * np.logaddexp(0, u))
        return joint + stats.norm(mean, sd).entropy()

    run = demonstrations.coin_ascent(30)
    best = -optimize.minimize(lambda x: -elbo(*x), [1.1, 0.9], tol=1e-3).fun
    assert run.elbos[7] == approx(elbo(run.means[7], run.sds[7]), abs=1e-7) and (np.diff(run.elbos) > 0).all()
    assert best - 0.002 < run.elbos[-1] < best < np.log(1 / 5)


def every_frame(name):
    """Each picture that has sliders, with all its frames on one pair of axes, as its page has them."""
    lesson = lesson_of(name)
    result = ak.check(lesson.model, methods=())
    for picture in (x for x in lesson.pictures if x.sliders):
        ax = Figure().add_subplot()
        for values in itertools.product(*(x.values for x in picture.sliders)):
            picture.draw(ax, result, **{x.name: value for x, value in zip(picture.sliders, values)})
        yield picture, ax


@pytest.mark.parametrize("name", COURSE)
def test_no_slider_pushes_a_curve_off_the_axes(name):
    for picture, ax in every_frame(name):
        view = ax.viewLim.padded(1e-9)
        for curve in (x for x in ax.lines if x.get_transform() is ax.transData):
            points = curve.get_xydata()[np.isfinite(curve.get_xydata()).all(axis=1)]
            assert view.count_contains(points) == len(points), picture.title
        if "out of the picture" not in picture.reading:  # its shading and bars too
            assert view.count_contains(ax.dataLim.get_points()) == 2, picture.title


def test_each_frame_of_the_gaussian_holds_its_whole_density():
    ((_, ax),) = every_frame("gaussian-parameters")
    areas = [np.trapezoid(*x.get_xydata().T[::-1]) for x in ax.lines if x.get_label() == "Bayesian"]
    assert len(areas) == 30 and min(areas) > 0.949


def test_with_almost_no_prior_the_polynomial_passes_through_every_point():
    lesson = lesson_of("polynomial-regression", "alpha=1e-16", "new_x=" + ",".join(map(str, np.linspace(0, 1, 10))))
    assert lesson.tables[1].rows["mean"].to_numpy() == approx(lesson.model["t"].tag.observations.data, abs=0.005)


def line(ax, slope=1):
    ax.plot([0, 1], [0, 0], color="red")
    ax.plot([0, 1], [0, slope], color="blue")
    ax.set_xlabel("<script>")
    return {"<b>": slope}


def test_frames_share_what_does_not_move_and_text_stays_text():
    figure = sliders.movable('"><i>', "", line, [Slider("slope", "The slope", [3, 2])])
    assert re.findall(r'data-frames="([^"]*)"', figure.svg) == ["0 1 2", "0", "1", "2"]
    assert figure.answers == [{"<b>": "1"}, {"<b>": "2"}, {"<b>": "3"}] and not re.search("<script|<i>", figure.svg)


@pytest.mark.parametrize(
    ("slider", "message"),
    [(Slider("tilt", "Tilt", [1]), "needs an argument tilt"), (Slider("slope", "Slope", range(501)), "501 frames")],
)
def test_a_slider_that_cannot_be_drawn_says_why(slider, message):
    with pytest.raises(ak.BadInput, match=message):
        sliders.movable("A line", "", line, [slider])


def test_on_many_rows_the_picture_stands_still(cli):
    data = write_table("d.csv", toss=np.arange(301) % 2)
    assert cli("lectures", "coin-toss", "--data", data, "--method", "laplace").status == 0
    page = Path("out/coin-toss/report.html").read_text(encoding="utf-8")
    assert "Prior, likelihood and posterior" in page and "<script" not in page and "lecture's own data" in page
