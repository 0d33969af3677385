"""A command in a real terminal: a tmux server of the test's own."""

import os
import shlex
import signal
import time

from .programs import run, wait_until


class Terminal:
    """After the command, the screen says "status N". The end of a `with` closes it."""

    def __init__(self, folder, *command, width=100, height=24):
        self.socket = folder / "tmux"
        script = f'trap : INT; {shlex.join(map(str, command))}; echo "status $?"; sleep 600'
        self.tmux("new-session", "-d", "-x", width, "-y", height, "sh", "-c", script)

    def tmux(self, *arguments, status=0):
        return run("env", "LC_ALL=C.UTF-8", "tmux", "-f", "/dev/null", "-S", self.socket,
                   *arguments, status=status).stdout

    @property
    def screen(self):
        return self.tmux("capture-pane", "-p")

    def press(self, *keys):
        self.tmux("send-keys", *keys)
        return self

    def resize(self, width, height):
        self.tmux("resize-window", "-x", width, "-y", height)
        return self

    def wait_until(self, condition, what):
        """Returns the first screen of which `condition` holds, and that is not half drawn."""
        def settled():
            screen = self.screen
            if not condition(screen):
                return None
            time.sleep(0.05)
            return self.screen == screen and screen

        try:
            return wait_until(settled, what)
        except AssertionError as failure:
            raise AssertionError(f"{failure}\n--- screen ---\n{self.screen}") from None

    def wait_to_show(self, *texts):
        return self.wait_until(lambda screen: all(text in screen for text in texts),
                               f"the screen shows {texts}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """After a mere hang-up it would go on writing in a folder that is being removed."""
        os.killpg(int(self.tmux("display-message", "-p", "#{pane_pid}")), signal.SIGKILL)
        self.tmux("kill-server", status=None)  # it may have ended with its last pane
