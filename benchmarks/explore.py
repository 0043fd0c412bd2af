"""`python -m benchmarks.explore` times `climsignal explore` in Chromium, from a control to the painted view.

"First" is the first view, which may be of the first members. "All" is that of all 50. The browser is already
running when the command starts. Each change follows a complete view, and asks for one not drawn before.
"""

import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
from playwright.sync_api import Browser, Page, sync_playwright

# Each is a control's selector and its new value, or None to click it.
CHANGES = {
    "target": ("#target", "1.8"),
    "start": ("#start", "2030"),
    "latitudes": ("[name=latitudes][value='45N']", None),
    "stop": ("[name=end][value=stop]", None),
    "phase-out": ("#phase_out", "15"),
    "scenario": ("[name=scenario]", "ssp126"),
    "country": ("#place", "India"),
    "period": ("#period", "2050"),
    "season": ("[name=season]", "JJA"),
    "variable": ("[name=variable]", "pr"),
    "pin": ("#pin", None),
    "target, showing rain": ("#target", "1.2"),
    "by rate, showing rain": ("[name=injection][value=rate]", None),
    "rate, showing rain": ("#rate", "15"),
    "scenario, showing rain": ("[name=scenario]", "ssp370"),
}
POLAR_CHANGES = {
    "injection season": ("[name=injection_season]", "MAM"),
    "altitude": ("[name=altitude]", "17"),
}
_PAINTED = """async (states) => {
  const frame = () => new Promise(requestAnimationFrame), status = document.getElementById("status")
  const change = () => new Promise((done) => new MutationObserver(done).observe(status, {attributes: true}))
  while (!states.includes(status.dataset.state)) await change()
  await frame(); await frame()  // Bokeh paints in the first.
  return [status.dataset.state, (performance.now() - window.changed) / 1000]
}"""
_CHANGE = """([selector, value]) => {
  const control = document.querySelector(selector)
  window.changed = performance.now()
  if (value === null) return control.click()
  control.value = value
  control.dispatchEvent(new Event("change", {bubbles: true}))
}"""


def chromium_path() -> str | None:
    return shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path())


def painted(page: Page, *states: str) -> float:
    """Seconds since the last change."""
    state, seconds = page.evaluate(_PAINTED, [*states, "refused"])
    if state == "refused":
        raise RuntimeError(page.inner_text("#message"))
    return seconds


def time_changes(page: Page, server: psutil.Process, changes: dict) -> None:
    for name, change in changes.items():
        time.sleep(1)  # The reader's glance.
        before = sum(server.cpu_times()[:2])
        page.evaluate(_CHANGE, change)
        first, cpu = painted(page, "partial", "complete"), sum(server.cpu_times()[:2]) - before
        print(f"| {name} | {first:.2f} | {cpu:.2f} | {painted(page, 'complete'):.1f} |", flush=True)


def main() -> None:
    command = [sys.executable, "-m", "climsignal", "explore", "--port", "0", "--no-browser"]
    with chromium() as browser:
        page, began = browser.new_page(viewport={"width": 1400, "height": 900}), time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                process = psutil.Process(server.pid)
                page.goto(url := re.findall(r"http\S+", server.stdout.readline())[0])
                print("| Step | First, s | Server's CPU for it, s | All, s |\n|---|---|---|---|")
                painted(page, "partial", "complete")
                first, cpu = time.perf_counter() - began, sum(process.cpu_times()[:2])
                painted(page, "complete")
                print(
                    f"| The command | {first:.2f} | {cpu:.2f} | {time.perf_counter() - began:.1f} |",
                    flush=True,
                )
                time_changes(page, process, CHANGES)
                page.goto(f"{url}?latitudes=60S,60N&target=2")
                painted(page, "complete")
                time_changes(page, process, POLAR_CHANGES)
                print(f"\nThe server holds {process.memory_info().rss / 2**30:.1f} GiB.")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
