"""A client of the web server, as a script would be."""

import collections
import http.client
import json
import pathlib
import re
import urllib.parse

from .programs import PATIENCE


class Answer(collections.namedtuple("Answer", "status headers body")):
    def json(self, status=200):
        assert self.status == status, self.body
        return json.loads(self.body)


class Web:
    """The server in a `serve` or `collect --web` that is running, found from what it prints."""

    def __init__(self, background):
        background.wait_to_say("the token for scripts is")
        self.background = background
        self.url = re.search(r"open (?:this link.*: )?(https?://[^/]+)", background.stderr)[1]
        self.address = urllib.parse.urlsplit(self.url)
        is_file, token = re.search(r"token for scripts is (in )?(\S+)", background.stderr).groups()
        self.token = pathlib.Path(token).read_text().strip() if is_file else token

    @property
    def link(self):
        """The newest one. A collector prints none, except to a terminal."""
        return re.findall(r"http\S+/login\?code=\w+", self.background.stderr)[-1]

    def connect(self):
        return http.client.HTTPConnection(self.address.hostname, self.address.port, PATIENCE)

    def send(self, target, method="GET", headers=None, connection=None):
        """Sends no header but those given, and Host."""
        connection = connection or self.connect()
        connection.request(method, target.removeprefix(self.url), headers=headers or {})
        response = connection.getresponse()
        answer = Answer(response.status, response.headers, response.read())
        connection.close()
        return answer

    def ask(self, path, method="GET", headers=None, connection=None, **parameters):
        query = urllib.parse.urlencode(parameters, doseq=True)
        return self.send(f"{path}?{query}" if query else path, method,
                         {"Authorization": f"Bearer {self.token}", **(headers or {})}, connection)
