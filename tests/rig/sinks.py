"""Where notifications and audit records are sent: an HTTP server and an SMTP server, on loopback."""

import contextlib
import email
import email.policy
import http.server
import json
import socketserver
import threading


@contextlib.contextmanager
def _serving(server):
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


def web(tls=None):
    """`got` has the path, headers and JSON of each POST that it took. While `status` is not 200 it takes none."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), server.status
            (server.got if status == 200 else server.refused).append((self.path, self.headers, body))
            self.send_response(status)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"ok")

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.got, server.refused, server.status, server.address = [], [], 200, f"127.0.0.1:{server.server_port}"
    server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
    return _serving(server)


def mail():
    """`got` has each message, parsed."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                if line.upper().startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    content = b"".join(iter(self.rfile.readline, b".\r\n"))
                    server.got.append(email.message_from_bytes(content, policy=email.policy.default))
                self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    server.got, server.address = [], f"127.0.0.1:{server.server_address[1]}"
    return _serving(server)
