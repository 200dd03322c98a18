"""An HTTP server on loopback whose delays are known."""
import http.server
import ssl
import threading
import time

HANDSHAKE_DELAY, FIRST_BYTE_DELAY, BODY_DELAY = 0.2, 0.25, 0.3


class Handler(http.server.BaseHTTPRequestHandler):
    """/slow waits twice, /stall stops in its body until `release`, /moved redirects, /missing is 404, /big is long."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        if self.server.tls:
            self.request.recv(1, 2)  # MSG_PEEK: the client's handshake has begun.
            time.sleep(HANDSHAKE_DELAY)
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        super().setup()

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        body = b"x" * 100000 if path == "/big" else b"<the reply>"
        time.sleep(FIRST_BYTE_DELAY * (path == "/slow"))
        self.send_response({"/moved": 302, "/missing": 404}.get(path, 200))
        self.send_header("Location", "/new?key=SECRET")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "HEAD":
            return
        self.wfile.write(body[:1])
        time.sleep(BODY_DELAY * (path == "/slow"))
        if path == "/stall":
            self.server.stalled.set()
            self.server.release.wait()
        self.wfile.write(body[1:])

    do_HEAD = do_POST = do_DELETE = do_GET

    def log_message(self, *arguments):
        pass


class Website(http.server.ThreadingHTTPServer):
    """With a certs folder it speaks TLS."""

    request_queue_size = 128

    def __init__(self, certs=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.stalled, self.release = threading.Event(), threading.Event()
        self.tls = certs and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if certs:
            self.tls.load_cert_chain(certs / "identity.crt", certs / "identity.key")
        self.port = self.server_address[1]
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, address):
        """Some clients hang up on purpose."""

    def __exit__(self, *exception):
        self.release.set()
        self.shutdown()
        super().__exit__(*exception)
