"""A ClickHouse server of the test's own, and a gate in front of it."""
import http.server
import json
import os
import socket
import ssl
import subprocess
import threading
import urllib.error
import urllib.request

from .programs import ROOT, Process, wait_until

PROGRAM = os.environ.get("SONDE_CLICKHOUSE", ROOT / ".deps/clickhouse-server/usr/sbin/clickhouse-server")
USER, PASSWORD = "lab", "p@ss: w0rd"
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))

_CONFIG = """<yandex>
  <listen_host>127.0.0.1</listen_host> <http_port>{port}</http_port>
  <path>{folder}/data/</path> <tmp_path>{folder}/tmp/</tmp_path> <mark_cache_size>100000000</mark_cache_size>
  <logger><level>warning</level><console>1</console></logger> <timezone>UTC</timezone>
  <users_config>{folder}/config.xml</users_config>
  <profiles><default/></profiles> <quotas><default/></quotas>
  <users>{users}</users>
</yandex>"""
_USER = """<{name}><password>{password}</password><networks><ip>127.0.0.1</ip></networks>
  <profile>default</profile><quota>default</quota></{name}>"""


def _post(url, body, headers=None):
    try:
        with _OPENER.open(urllib.request.Request(url, body, headers or {})) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


class ClickHouse:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        users = _USER.format(name="default", password="") + _USER.format(name=USER, password=PASSWORD)
        (folder / "config.xml").write_text(_CONFIG.format(port=self.port, folder=folder, users=users))
        with open(folder / "log", "w") as log:
            self._process = Process([PROGRAM, f"--config-file={folder}/config.xml"], cwd=folder, stdout=log,
                                    stderr=subprocess.STDOUT, env={**os.environ, "CLICKHOUSE_WATCHDOG_ENABLE": "0"})
        self._log = folder / "log"

    def _answers(self):
        assert self._process.poll() is None, self._log.read_text()
        try:
            return self.query("SELECT 1") == [[1]]
        except OSError:
            return False

    def __enter__(self):
        try:
            wait_until(self._answers, "ClickHouse")
        except BaseException:
            self.__exit__(None, None, None)
            raise
        return self

    def __exit__(self, *exception):
        self._process.__exit__(*exception)

    def query(self, sql):
        status, body = _post(f"{self.url}/?output_format_json_quote_64bit_integers=0",
                             f"{sql} FORMAT JSONCompact".encode())
        assert status == 200, body
        return json.loads(body)["data"]


class Gate(http.server.ThreadingHTTPServer):
    """Passes requests on to `server`, and keeps them in `bodies`. `tls` is a certificate and its key.

    `meddle(body)` may give a size: the server then gets only that much of the body, and the client no answer.
    """

    def __init__(self, server, tls=None, meddle=lambda body: None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.behind, self.meddle, self.bodies = server, meddle, []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.bodies.append(body)
        size = self.server.meddle(body)
        if size is not None:
            with socket.create_connection(("127.0.0.1", self.server.behind.port)) as link:
                link.sendall(f"POST / HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body[:size])
                link.shutdown(socket.SHUT_WR)
                link.recv(1)
            return
        login = {name: value for name, value in self.headers.items() if name == "Authorization"}
        status, answer = _post(self.server.behind.url + self.path, body, login)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *args):
        pass
