"""How long the page of a large run takes to write, to open and to pan."""

import os
import shutil
import statistics
import time
from pathlib import Path

from bench import Bench, Tool

# Presses a key for each frame, as one who holds it down does. Gives the ms that each frame took.
PAN = """async (zooms) => {
  const press = (key) =>
    document.querySelector('.scroller').dispatchEvent(new KeyboardEvent('keydown', { key }));
  const frame = () => new Promise((done) => requestAnimationFrame(() => done(performance.now())));
  [...'0' + 'w'.repeat(zooms)].forEach(press);
  const times = [await frame()];
  for (const key of 'aaaddd'.repeat(20)) {
    press(key);
    times.push(await frame());
  }
  return times.slice(1).map((time, at) => time - times[at]);
}"""


def in_browser(path: Path) -> str:
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        return "not opened: it needs `pip install playwright`"
    if not (chromium := shutil.which("chromium")):
        return "not opened: chromium is not on the PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        tab = browser.new_page(viewport={"width": 1920, "height": 1080})
        start = time.perf_counter()
        tab.goto(path.as_uri())
        tab.wait_for_selector("body[aria-busy=false] .status b")
        opened = time.perf_counter() - start
        tab.locator(".scroller").scroll_into_view_if_needed()
        frames = [it for zooms in (2, 12, 24) for it in tab.evaluate(PAN, zooms)]
    median, slow = statistics.median(frames), statistics.quantiles(frames, n=20)[-1]
    return f"opens in {opened:.2f} s; a frame of a pan takes {median:.1f} ms, p95 {slow:.1f}"


def page(bench: Bench) -> None:
    """The page of made-up runs of 10 million kernels."""
    print("\nThe page of 10 million kernels, each with its launch")
    for index, (title, example, arguments) in enumerate(
        [
            ("300 names, 1 stream", "long_run", "10000000 300 1"),
            ("100,000 names, 300 streams", "long_run", "10000000 100000 300"),
            ("8 ranks, a range for each kernel", "ranked_run", "8 3750000"),
        ]
    ):
        directory, path = bench.scratch / f"page-{index}", bench.scratch / f"page-{index}.html"
        Tool().run([bench.bundle / "examples" / example, directory, *arguments.split()])
        start = time.perf_counter()
        process = Tool().start([bench.binary, "html", directory, "-o", path])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"{process.args!r} ended with {status}")
        wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        cost = f"{wall:.2f} s ({cpu:.2f} s of CPU, {usage.ru_maxrss / 1e3:.0f} MB)"
        print(f"  {title}\n    {path.stat().st_size / 1e6:.1f} MB, written in {cost}")
        print(f"    {in_browser(path)}")
