"""The system's Chromium, headless, driven through chromedriver's WebDriver protocol."""

import base64
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
from server_process import PATIENCE_SECONDS, wait_for

ENTER = "\ue007"
ESCAPE = "\ue00c"
TAB = "\ue004"

FLAGS = [
    "--headless",
    "--no-sandbox",  # It cannot have one as root, or in most containers.
    "--hide-scrollbars",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Browser:
    """Elements are named by CSS selectors."""

    def __init__(self, http: httpx.Client, session: str) -> None:
        self._http = http
        self._session = session

    def _call(self, path: str, **body: object) -> Any:
        reply = self._http.post(f"/session/{self._session}/{path}", json=body)
        assert reply.is_success, reply.json()["value"]["message"]
        return reply.json()["value"]

    def _element(self, selector: str) -> str:
        [identity] = self._call("element", using="css selector", value=selector).values()
        return f"element/{identity}"

    def _devtools(self, command: str, **parameters: object) -> Any:
        return self._call("goog/cdp/execute", cmd=command, params=parameters)

    def open(self, url: str, width: int = 1280, scheme: str = "light") -> None:
        self._call("url", url="about:blank")
        self.errors()
        self._devtools("Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False)
        self._devtools("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self._call("url", url=url)

    def allow_downloads(self, folder: Path) -> None:
        self._devtools("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(folder))

    def evaluate(self, expression: str, *arguments: object) -> Any:
        return self._call("execute/sync", script=f"return {expression}", args=arguments)

    def each(self, selector: str, expression: str = "e.textContent") -> list[Any]:
        """The expression's value for each element `e`."""
        return self.evaluate(f"[...document.querySelectorAll(arguments[0])].map((e) => {expression})", selector)

    def text(self, selector: str) -> str:
        """Empty unless it is shown."""
        return "".join(self.each(selector, "e.checkVisibility() ? e.textContent : ''"))

    def wait_for_text(self, selector: str, pattern: str) -> str:
        found = wait_for(lambda: re.search(pattern, self.text(selector)), f"{pattern!r} in {selector}", 60)
        return found.string

    def click(self, selector: str) -> None:
        self._call(f"{self._element(selector)}/click")

    def press(self, selector: str, keys: str) -> None:
        self._call(f"{self._element(selector)}/value", text=keys)

    def fill(self, selector: str, value: object) -> None:
        """Types in place of what was there. A file input takes a path."""
        self._call(f"{self._element(selector)}/clear")
        self.press(selector, str(value))

    def errors(self) -> list[str]:
        """The console's since the last call: exceptions, breaches of the policy, and failed requests."""
        return [entry["message"] for entry in self._call("se/log", type="browser") if entry["level"] == "SEVERE"]

    def save_screenshot(self, path: Path) -> None:
        size = self._devtools("Page.getLayoutMetrics")["cssContentSize"]
        shot = self._devtools("Page.captureScreenshot", captureBeyondViewport=True, clip=size | {"scale": 1})
        path.write_bytes(base64.b64decode(shot["data"]))


@contextmanager
def launch(folder: Path) -> Iterator[Browser]:
    """Everything that it writes goes into `folder`."""
    log = folder / "chromedriver.log"
    with log.open("w") as file:
        command = ["chromedriver", "--port=0"]
        env = os.environ | {"HOME": str(folder)}
        driver = subprocess.Popen(command, stdout=file, stderr=file, env=env, start_new_session=True)
    try:
        port = wait_for(lambda: re.search(r"successfully on port (\d+)\.", log.read_text()), "chromedriver", 60)[1]
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE_SECONDS, trust_env=False) as http:
            options = {"binary": shutil.which("chromium"), "args": [*FLAGS, f"--user-data-dir={folder / 'profile'}"]}
            wishes = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}}
            reply = http.post("/session", json={"capabilities": {"alwaysMatch": wishes}})
            assert reply.is_success, reply.text
            session = reply.json()["value"]["sessionId"]
            yield Browser(http, session)
            http.delete(f"/session/{session}")
    finally:
        os.killpg(driver.pid, signal.SIGKILL)
        driver.wait()
