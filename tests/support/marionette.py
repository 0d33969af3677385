"""Headless Firefox for Selenium, through its own Marionette port: Debian has no geckodriver."""

import json
import os
import pathlib
import shutil
import socket
import tempfile

from selenium.webdriver.remote.command import Command

from .programs import PATIENCE, Background, wait_until

# Marionette turns off updates and telemetry itself. With no DNS, the rest reaches nobody either.
PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "browser.newtabpage.enabled": False,
    "browser.startup.page": 0,
    "dom.ipc.processPrelaunch.enabled": False,
    "devtools.console.stdout.content": True,
}
COMMANDS = {
    Command.NEW_SESSION: "NewSession",
    Command.GET: "Navigate",
    Command.GET_CURRENT_URL: "GetCurrentURL",
    Command.GO_BACK: "Back",
    Command.W3C_EXECUTE_SCRIPT: "ExecuteScript",
    Command.W3C_EXECUTE_SCRIPT_ASYNC: "ExecuteAsyncScript",
    Command.W3C_ACTIONS: "PerformActions",
    Command.FIND_ELEMENT: "FindElement",
    Command.CLICK_ELEMENT: "ElementClick",
    Command.CLEAR_ELEMENT: "ElementClear",
    Command.SEND_KEYS_TO_ELEMENT: "ElementSendKeys",
    Command.GET_ELEMENT_PROPERTY: "GetElementProperty",
    Command.GET_ELEMENT_RECT: "GetElementRect",
    Command.SET_WINDOW_RECT: "SetWindowRect",
    Command.SCREENSHOT: "TakeScreenshot",
}


class Marionette:
    """Takes the place of Selenium's connection to a driver. The port is on loopback."""

    def __init__(self, environment):
        self.folder = pathlib.Path(tempfile.mkdtemp(prefix="firefox-"))
        (self.folder / "user.js").write_text("".join(
            f"user_pref({json.dumps(name)}, {json.dumps(value)});\n"
            for name, value in PREFERENCES.items()))
        self.firefox = Background(
            ["firefox-esr", "--headless", "--marionette", "--no-remote", "--profile", self.folder],
            self.folder / "log", env={
                "PATH": os.environ["PATH"], "HOME": str(self.folder),
                "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1", "MOZ_CRASHREPORTER_DISABLE": "1",
                **environment})
        try:
            port = wait_until(self.port, "Firefox listens")
            self.stream = socket.create_connection(("127.0.0.1", port), PATIENCE).makefile("rwb")
            self.receive()
        except BaseException:
            self.close()
            raise

    def port(self):
        announced = self.folder / "MarionetteActivePort"
        assert self.firefox.process.poll() is None, self.firefox.stderr
        return announced.exists() and int(announced.read_text() or 0)

    def receive(self):
        """A message is its length, a colon, and JSON."""
        length = b""
        while (digit := self.stream.read(1)).isdigit():
            length += digit
        assert length, f"Firefox has gone:\n{self.firefox.stderr}"
        return json.loads(self.stream.read(int(length)))

    def execute(self, command, parameters):
        if command == Command.QUIT:
            return None
        request = json.dumps([0, 0, f"WebDriver:{COMMANDS[command]}",
                              {} if command == Command.NEW_SESSION else parameters]).encode()
        self.stream.write(b"%d:%s" % (len(request), request))
        self.stream.flush()
        _, _, failure, result = self.receive()
        if failure:
            return {"status": 500, "value": json.dumps({"value": failure})}
        return result if result and "value" in result else {"value": result}

    def close(self):
        self.firefox.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
