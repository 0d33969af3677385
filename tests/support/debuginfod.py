"""debuginfod itself cannot be bound to loopback, and to a client it is a tree of files."""

import contextlib
import functools
import http.server
import os
import threading


@contextlib.contextmanager
def serving(folder):
    """Gives the variables for a client. Files are at FOLDER/buildid/ID/debuginfo and the like."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield {"DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}",
                   "DEBUGINFOD_CACHE_PATH": os.path.abspath("cache")}
        finally:
            server.shutdown()
