"""ClickHouse's HTTP interface, as far as we use it, in front of the engine of chdb.

Run as a program: PORT DIRECTORY USER:PASSWORD.  Statements, settings and data go to the engine as
they came, and its results and errors go back.  The login and the status codes are imitation.
"""

import base64
import re
import socket
import sys
import tempfile
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pyarrow
from chdb.state import connect

NATIVE_DATA = b" FORMAT Native\n"
WRONG_LOGIN = "Code: 516. DB::Exception: Authentication failed. (AUTHENTICATION_FAILED)"


def run(directory: str, body: bytes, settings: dict[str, str]) -> bytes:
    output_format = settings.pop("default_format", "TabSeparated")
    settings.pop("wait_end_of_query", None)  # We always do.
    statement, separator, data = body.partition(NATIVE_DATA)
    with closing(connect(directory)) as engine:
        if settings:
            escaped = {name: re.sub(r"(['\\])", r"\\\1", each) for name, each in settings.items()}
            engine.query("SET " + ", ".join(f"{name} = '{each}'" for name, each in escaped.items()))
        if not separator:
            return bytes(engine.query(statement.decode(), output_format).bytes())
        # Inline data would end at an empty line, and send_insert hides the errors of a table.
        with tempfile.NamedTemporaryFile() as file:
            file.write(data)
            file.flush()
            engine.query(f"{statement.decode()} FROM INFILE '{file.name}' FORMAT Native")
        return b""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Front"

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:
            self.close_connection = True
        elif self.headers["Authorization"] != self.server.authorization:
            self.reply(403, WRONG_LOGIN.encode())
        else:
            if self.headers["Content-Encoding"] == "lz4":
                body = pyarrow.input_stream(pyarrow.py_buffer(body), "lz4").read()
            settings = dict(parse_qsl(urlsplit(self.path).query))
            try:
                self.reply(200, run(self.server.directory, body, settings))
            except RuntimeError as error:
                self.reply(500, str(error).encode())

    def reply(self, status: int, body: bytes) -> None:
        self.send_response_only(status)
        if status != 200 and (code := re.search(rb"Code: (\d+)", body)):
            self.send_header("X-ClickHouse-Exception-Code", code[1].decode())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()


class Front(ThreadingHTTPServer):
    request_queue_size = socket.SOMAXCONN

    def __init__(self, port: int, directory: str, login: str) -> None:
        self.directory = directory
        self.authorization = "Basic " + base64.b64encode(login.encode()).decode()
        self.keeps_engine_running = connect(directory)
        super().__init__(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    Front(int(sys.argv[1]), sys.argv[2], sys.argv[3]).serve_forever()
