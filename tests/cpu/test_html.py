"""`kernscope html`, in a real Chromium."""

import shutil
import sys
import textwrap

import pytest
from harness import BUNDLE, KERNSCOPE, Run, execute
from playwright.sync_api import expect, sync_playwright
from test_hotspots import CAUSES, TOOLS, compile_cubin, line_of, offsets
from test_suite import AWKWARD, SUITE
from test_tree import LAYERS, PRELUDE
from test_windows import ENV, START

# The width of the lanes' titles, the middle of the first lane, and a lane's height.
GUTTER, FIRST_LANE, LANE = 168, 35, 22
THREE_KERNELS = """
gpu.kernel("long", 0, 400 * US, blocks=7)
for at in range(4):
    gpu.kernel("short", (600 + 50 * at) * US, (610 + 50 * at + 10 * (at == 3)) * US)
gpu.kernel("beside", 100 * US, 200 * US, stream=9)
gpu.copy(gpu.HOST_TO_DEVICE, 3 << 20, 900 * US, 1000 * US)
"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "chromium is not on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def view(browser, tmp_path):
    """Writes a page and opens it. It must raise no error, and ask for nothing else."""
    context, troubles = browser.new_context(viewport={"width": 1400, "height": 1000}), []

    def open_page(*arguments):
        path = tmp_path / f"page{len(context.pages)}.html"
        done = execute(KERNSCOPE, "html", *arguments, "-o", path, env=TOOLS)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
        page = context.new_page()
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.on("console", lambda it: it.type == "warning" or troubles.append(it.text))
        page.on("request", lambda it: it.url == path.as_uri() or troubles.append(it.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[aria-busy=false]")
        return page

    yield open_page
    context.close()
    assert troubles == []


def rows(page, title, *columns):
    table = page.locator(f"table[aria-label='{title}']")
    places = [table.locator("th").all_text_contents().index(column) for column in columns]
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return [[row[at] for at in places] for row in table.locator("tbody tr").evaluate_all(cells)]


def facts(place):
    pairs = "all => all.map(it => [it.textContent, it.nextSibling.textContent])"
    return dict(place.locator("dt").evaluate_all(pairs))


def on_lanes(page, share, lane=0):
    """The point that far across the view."""
    page.locator(".lanes").scroll_into_view_if_needed()
    box = page.locator(".lanes").bounding_box()
    return box["x"] + GUTTER + share * (box["width"] - GUTTER), box["y"] + FIRST_LANE + LANE * lane


def made_up(tmp_path, example, *arguments):
    done = execute(BUNDLE / "examples" / example, tmp_path / example, *arguments)
    assert done.returncode == 0, done.stderr
    return tmp_path / example


def test_kernels_are_sorted_searched_and_opened_from_the_keyboard(cuda, view):
    run = cuda(THREE_KERNELS + "sys.exit(3)", status=3)
    page = view(run.directory)
    expect(page.locator("section").first).to_contain_text("The program exited with status 3.")
    assert facts(page.locator(".tiles"))["Busy"] == "55.0%"
    assert rows(page, "Kernels", "Kernel", "Calls", "Total", "Median", "Max") == [
        ["long", "1", "400 µs", "400 µs", "400 µs"],
        ["beside", "1", "100 µs", "100 µs", "100 µs"],
        ["short", "4", "50.0 µs", "10.0 µs", "20.0 µs"],
    ]
    assert rows(page, "Transfers", "Kind", "Size") == [["host to device", "3.00 MiB"]]
    for first in ["short", "long"]:
        page.locator("#kernels").get_by_role("button", name="Calls").press("Enter")
        assert rows(page, "Kernels", "Kernel")[0] == [first]

    page.keyboard.type("/RT sho")
    assert rows(page, "Kernels", "Kernel") == [["short"]]
    link = page.locator("#kernels td button")
    link.press("Enter")
    assert facts(page.locator("aside"))["Calls"] == "4"
    histogram = page.locator("aside .histogram")
    for x, calls in [
        (2, "3 calls from 10.0 µs"),
        (histogram.bounding_box()["width"] - 2, "1 call"),
    ]:
        histogram.hover(position={"x": x, "y": 30})
        expect(page.locator(".tip")).to_contain_text(calls)
    page.get_by_text("Find a long call").press("Enter")
    assert facts(page.locator(".selection"))["Duration"] == "20.0 µs"
    page.keyboard.press("Escape")
    expect(page.locator("aside")).to_be_hidden()
    expect(link).to_be_focused()


def test_the_timeline_draws_each_event_at_its_time(cuda, view):
    run = cuda(THREE_KERNELS)
    page = view(run.directory)
    expect(page.locator(".status")).to_have_text("Full detail. 7 events in view.")
    pixel = f"""(canvas, [share, y]) => [...canvas.getContext('2d')
        .getImageData({GUTTER} + share * (canvas.width - {GUTTER}), y, 1, 1).data]"""

    def colour(lane, share):
        return page.locator(".lanes").evaluate(pixel, [share, FIRST_LANE + LANE * lane - 7])[:3]

    shares = [0.09, 0.11, 0.21, 0.39, 0.41, 0.605, 0.62, 0.89, 0.91]
    drawn = [[share for share in shares if min(colour(lane, share)) < 200] for lane in range(3)]
    assert drawn == [[0.91], [0.09, 0.11, 0.21, 0.39, 0.605], [0.11]]
    page.mouse.move(*on_lanes(page, 0.95))
    assert facts(page.locator(".tip"))["Size"] == "3.00 MiB"

    page.mouse.click(*on_lanes(page, 0.95))
    page.keyboard.press("ArrowDown")
    for row in [row for row in reversed(run.trace()) if row["stream"] == 7]:
        expect(page.locator(".selection b")).to_have_text(row["name"])
        assert facts(page.locator(".selection"))["Start"] == f"{row['start_ns'] / 1e9:.9f} s"
        page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("f")
    expect(page.locator(".status")).to_contain_text("2 events")
    page.keyboard.press("0")

    def drag(start, end):
        page.mouse.move(*on_lanes(page, start))
        page.mouse.down()
        page.mouse.move(*on_lanes(page, end))
        page.mouse.up()

    page.keyboard.down("Shift")
    drag(0.58, 0.78)
    page.keyboard.up("Shift")
    expect(page.locator(".status")).to_contain_text("4 events")
    drag(0.9, 0.1)
    expect(page.locator(".status")).to_contain_text("2 events")
    page.keyboard.down("Control")
    for _ in range(5):
        page.mouse.wheel(0, 100)
    page.keyboard.up("Control")
    expect(page.locator(".status")).to_contain_text("7 events")
    page.mouse.click(*on_lanes(page, 0.2, lane=1))
    assert facts(page.locator("aside"))["Grid"].startswith("7 ")

    in_light = colour(0, 0.55)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    assert max(colour(0, 0.55)) < 64 < min(in_light)


def test_a_long_run_says_where_it_is_merged_and_how_to_see_more(tmp_path, view):
    directory = made_up(tmp_path, "long_run", 60_000, 100, 1)
    page = view(directory, "--detail", 4000)
    assert (tmp_path / "page0.html").stat().st_size < 250_000
    status = page.locator(".status")
    expect(status).to_contain_text("Aggregated. 120,600 events")
    for _ in range(2):
        page.get_by_text("Next excerpt").click()
    page.get_by_label("Zoom in").click()
    expect(status).to_contain_text("Full detail.")

    page.locator(".scroller").press("0")
    page.keyboard.type("w" * 9 + "d" * 16)
    page.mouse.move(*on_lanes(page, 0.5))
    expect(page.locator(".tip")).to_contain_text("events, merged")
    flags = status.locator("code").text_content().split()
    part = view(directory, "--detail", 4000, *flags)
    expect(part.locator(".status")).to_contain_text("Full detail.")
    timed = Run(directory).report(*flags)["completeness"]["timed"]
    assert facts(part.locator(".tiles"))["Kernels"] == f"{timed:,}"


def test_many_names_and_streams_can_all_be_reached(tmp_path, view):
    page = view(made_up(tmp_path, "long_run", 6000, 6000, 300))
    expect(page.locator("#kernels .pager")).to_contain_text("1 to 15 of 6,000")
    page.keyboard.type("/functor_5999_")
    assert len(rows(page, "Kernels", "Kernel")) == 1
    page.locator(".scroller").press("ArrowRight")
    page.get_by_label("Highlight by name").fill("functor_5999_")
    page.keyboard.press("Enter")
    expect(page.locator(".selection b")).to_contain_text("functor_5999_")
    last = Run(tmp_path / "long_run").trace()[-1]
    expect(page.locator(".selection > span")).to_have_text(f"Stream {last['stream']}")


def test_a_kernel_leads_to_its_counters_and_its_source(hopper, tmp_path, view):
    cubin = compile_cubin(tmp_path / "c.cubin", CAUSES, "-arch=sm_90", "-lineinfo")
    script = f"""
    code = load({str(cubin)!r})
    work("latency", 10, COMPUTING)
    hit(code, "latency", {offsets(cubin, "latency", "LDG")[0]}, "long_scoreboard", 900)
    """
    where = shutil.move(hopper.run(script, "--hotspots").directory, tmp_path / "where")
    script = """
    for _ in range(150):
        work("latency", 700, STREAMING)
        work("compute", 330, COMPUTING)
        wait()
    """
    page = view(where, hopper.run(script, "--counters").directory)
    assert sorted(rows(page, "Verdicts", "Kernel", "Verdict")) == [
        ["compute", "compute-bound"],
        ["latency", "memory-bound"],
    ]
    streaming, computing = (it.bounding_box() for it in page.locator(".point circle").all())
    assert streaming["x"] > computing["x"] + 200 and streaming["y"] > computing["y"] + 200
    page.mouse.move(*on_lanes(page, 0.5))
    assert set(facts(page.locator(".tip"))) == {"Read", "Written", "From"}

    page.locator(".point circle").first.click()
    assert facts(page.locator("aside"))["Memory bandwidth"].startswith("80%")
    hot = page.locator("aside summary")
    assert hot.locator(".share, .place").all_text_contents() == ["100.0%", str(line_of("hot: lat"))]
    expect(hot).to_contain_text("return links[at];")
    hot.press("Enter")
    expect(page.locator("aside details > .line")).to_contain_text("LDG", use_inner_text=True)


def test_launches_measured_alone_have_figures_and_no_times(hopper, view):
    script = 'work("stream", 700, STREAMING)\nwait()'
    page = view(hopper.run(script, "--counters=exact").directory)
    assert rows(page, "Kernels", "Calls", "Replayed", "Verdict") == [["0", "1", "memory-bound"]]
    page.locator("#peaks td button").click()
    shown = facts(page.locator("aside"))
    assert shown["Memory bandwidth"] == "80%" and "Total" not in shown


def test_the_flame_view_has_each_range_by_its_time(cuda, view):
    deep = """
    def nest(depth):
        with Range(f"level {depth}"):
            nest(depth + 1) if depth < 80 else launch("deep", 3390)
    nest(1)
    """
    page = view(cuda(PRELUDE + LAYERS + textwrap.dedent(deep)).directory)
    expect(page.locator(".findings")).to_contain_text("Ranges more than 60 deep")

    def share(name):
        box = page.locator(".flame button", has_text=name).bounding_box()
        return box["width"] / page.locator(".flame").bounding_box()["width"]

    assert [share("backward"), share("level 60")] == pytest.approx([3060 / 6781, 0.5], abs=0.002)
    page.locator(".flame button", has_text="step").focus()
    for key in ["ArrowDown", "ArrowRight", "Enter"]:
        page.keyboard.press(key)
    assert [share("forward"), share("norm")] == pytest.approx([1, 30 / 330], abs=0.002)
    page.get_by_label("Search ranges").fill("backward norm")
    assert rows(page, "Ranges", "Calls", "Kernels") == [["3", "60.0 µs"]]


def test_only_the_longest_of_very_many_ranges_are_listed(cuda, view):
    script = """
    for index in range(21_000):
        with Range(f"step {index}"):
            time.sleep(0.1) if index == 20_500 else None
    """
    page = view(cuda(PRELUDE + textwrap.dedent(script)).directory)
    page.get_by_label("Search ranges").fill("step 20500")
    assert rows(page, "Ranges", "Range") == [["step 20500"]]
    page.get_by_label("Search ranges").clear()
    listed = page.locator("#ranges .pager span").text_content().split()[-1]
    left_out = page.locator("#ranges .note").text_content().split()[0]
    listed, left_out = (int(it.replace(",", "")) for it in (listed, left_out))
    assert listed <= 20_000 and listed + left_out == 21_000
    expect(page.locator(".status")).to_contain_text("Full detail. 21,000 events")


def test_the_slow_rank_is_named(scripted, profile, view):
    script = "rank = int(os.environ['RANK'])\nwith Range('solve'): "
    script += "launch('k', 900_000 if rank == 1 else 300_000, device=rank % 2)"
    command, environment = scripted(PRELUDE + script)
    job = 'for rank in 0 1 2; do RANK=$rank WORLD_SIZE=3 "$@"; done'
    run = profile("sh", "-c", job, "sh", *command, env=environment)
    page = view(run.directory)
    assert rows(page, "Ranks", "Rank", "Summed", "From the mean")[:2] == [
        ["rank 1", "900 ms", "+80.0%"],
        ["rank 0", "300 ms", "−40.0%"],  # noqa: RUF001
    ]
    assert rows(page, "Imbalance", "Range", "Behind", "Slowest") == [["solve", "400 ms", "rank 1"]]
    expect(page.locator(".activity")).to_have_attribute("height", "2")

    page = view(run.directory, "--device", 1)
    assert rows(page, "Kernels", "Calls", "Total") == [["1", "900 ms"]]
    expect(page.locator("#findings")).to_contain_text("only the work on device 1.")
    expect(page.locator(".status")).to_contain_text("3 events")


def test_a_sampled_run_shows_its_margins_and_its_pauses(profile_with, view):
    script = START + "end = time.monotonic() + 1\nwhile time.monotonic() < end: launch('a', 3)"
    run = profile_with(
        ["--sample=10%", "--sample-window=5ms"], sys.executable, "-c", script, env=ENV
    )
    page = view(run.directory)
    expect(page.locator(".status")).to_contain_text("outside the recorded windows")
    assert rows(page, "Kernels", "Calls")[0][0].startswith(f"{run.calls['a']:,} ±")
    page.locator("#kernels td button").click()
    assert facts(page.locator("aside"))["Seen"] == f"{run.kernels['a']['sampled']['seen_calls']:,}"


def test_names_stay_text(cuda, view):
    names = ["</script><script>console.log(1)</script>", '"><img src=x>', "<!--", "__proto__"]
    script = f"""
    for name in {names}:
        with Range(name):
            launch(name, 100)
    launch(b"bad\\xff\\x1b\\xe2\\x80\\xae", 90)
    launch("x" * 200_000, 80)
    """
    page = view(cuda(PRELUDE + textwrap.dedent(script)).directory)
    shown = [name for (name,) in rows(page, "Kernels", "Kernel")]
    assert sorted(shown[:5]) == sorted([*names, r"bad\xff\u{1b}\u{202e}"]) and len(shown[5]) < 70
    assert set(names) < {name for (name,) in rows(page, "Ranges", "Range")}
    for link, name in zip(page.locator("#kernels td button").all(), shown, strict=True):
        link.click()
        expect(page.locator("aside h2")).to_have_text(name)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 1400


def test_an_empty_or_damaged_run_says_so(profile, cuda, view):
    run = profile("true")
    page = view(run.directory)
    assert page.locator("section h2").all_text_contents() == ["Findings"]
    expect(page.locator(".findings")).to_contain_text(run.json["notices"][0]["message"])

    run = cuda(THREE_KERNELS)
    largest = max(run.directory.glob("*.kseg"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-60])
    expect(view(run.directory).locator(".finding").first).to_contain_text("Incomplete")


def test_results_are_plotted_over_their_axes(scripted, tmp_path, view):
    command, environment = scripted(SUITE, start=False)
    environment["PYTHONPATH"] += f":{BUNDLE}"
    files = [tmp_path / "before.json", tmp_path / "after.json"]
    for scale, path in enumerate(files, 1):
        done = execute(*command, "-d0", "--json", path, env={**environment, "SCALE": scale})
        assert done.returncode == 0, done.stderr
    page = view(files[0])
    assert rows(page, "copy", "kind", "N", "Median time", "Remark")[2::2] == [
        ["int", "2^5", "32.00 µs", ""],
        ["float", "2^4", "16.00 µs", ""],
        ["float", "2^5", "–", "Skipped: too large"],  # noqa: RUF001
    ]
    card = page.locator("#benchmarks .card").first
    assert [card.locator(it).count() for it in (".series", ".point", ".interval")] == [4, 6, 6]
    card.get_by_label("kind").last.select_option("int")
    card.get_by_label("cache").last.select_option("cold")
    small, large = (it.bounding_box() for it in card.locator("circle").all())
    assert small["x"] < large["x"] and small["y"] > large["y"]
    card.get_by_label("Plot").select_option("Bandwidth")
    card.locator("circle").first.hover()
    assert facts(page.locator(".tip"))["95% interval"] == "100 GB/s to 100 GB/s"
    page.locator("#benchmarks .card").nth(1).locator("circle").first.hover()
    expect(page.locator(".tip")).to_contain_text(AWKWARD.replace("\x1b", r"\u{1b}"))

    medians = rows(view(*files), "copy", "file", "N", "Median time")
    assert [str(files[1]), "2^4", "32.00 µs"] in medians


def test_bad_input_is_named_and_nothing_is_lost(cuda, tmp_path):
    run, page, wrong = cuda(THREE_KERNELS).directory, tmp_path / "page.html", tmp_path / "a.json"
    page.write_text("mine")
    wrong.write_bytes(b"\xff{")
    for arguments, cause in [
        ([run], "exists; pass --overwrite"),
        ([tmp_path / "absent", "--overwrite"], "No such file"),
        ([tmp_path, "--overwrite"], "holds no run"),
        ([wrong, "--overwrite"], "not a file of kernscope's benchmark results"),
        ([wrong, "--pid=1", "--overwrite"], "choose part of a run"),
        ([run, run, "--overwrite"], "one must be of --hotspots"),
        ([run, "--device=5", "--overwrite"], "no device 5"),
    ]:
        done = execute(KERNSCOPE, "html", *arguments, "-o", page)
        assert done.returncode == 1 and cause in done.stderr, done.stderr
        assert page.read_text() == "mine"
    assert execute(KERNSCOPE, "html", run, "-o", page, "--overwrite").returncode == 0
    assert page.read_text().startswith("<!doctype") and not list(tmp_path.glob(".kernscope*"))
