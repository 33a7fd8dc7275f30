"""Certificates that Go accepts and Python's defaults do not, and a server that presents them."""

import contextlib
import ipaddress
import ssl
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from legation import pki
from tests.rig.registries import serving


def _bare(name, issuer=None, *, ca, host="127.0.0.1", days=1):
    """With no key usage and no key identifiers."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    signer = serialization.load_pem_private_key(issuer.key, None) if issuer else key
    builder = x509.CertificateBuilder(
        issuer.parsed.subject if issuer else subject,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(days=2),
        now + timedelta(days=days),
    ).add_extension(x509.BasicConstraints(ca=ca, path_length=None), critical=True)
    if not ca:
        names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(host))])
        builder = builder.add_extension(names, critical=False)
    encoding = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return pki.Pair(pki.pem([builder.sign(signer, hashes.SHA256())]), key.private_bytes(*encoding))


def chain(kind):
    """The PEM text that a client is given to trust, and what the server presents."""
    root = _bare("kubernetes", ca=True)
    middle = _bare("intermediate", root, ca=True)
    leaf = _bare("kube-apiserver", root, ca=False)
    trusted, served = {
        "as on EKS": (root, leaf),
        "an intermediate": (middle, _bare("kube-apiserver", middle, ca=False)),
        "the server's own": (leaf, leaf),
        "another CA": (_bare("kubernetes", ca=True), leaf),
        "another host": (root, _bare("kube-apiserver", root, ca=False, host="127.0.0.2")),
        "expired": (root, _bare("kube-apiserver", root, ca=False, days=-1)),
        "signed by no CA": (root, _with(_bare("kube-apiserver", leaf, ca=False), leaf)),
    }[kind]
    return trusted.certificate.decode(), served


def _with(pair, issuer):
    return pki.Pair(pair.certificate + issuer.certificate, pair.key)


@contextlib.contextmanager
def answering(pair):
    """Yields the host and port of an HTTPS server that answers `{}` to everything."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"{}")

        def log_message(self, *_):
            pass

    server, context = ThreadingHTTPServer(("127.0.0.1", 0), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    pair.load_into(context)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with serving(server) as port:
        yield f"127.0.0.1:{port}"
