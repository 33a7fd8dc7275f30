"""The one place that makes TLS contexts for clients. They accept the certificates that kubectl and Flux accept.

Python 3.13 turned on OpenSSL's strict mode, which refuses a CA without a key usage and a certificate without an
authority key ID, such as those of many EKS clusters. Go asks for neither. Go also ends a chain at any certificate that
it was given to trust, where OpenSSL, unless told otherwise, goes on to look for a self-signed one.
"""

import ssl


def client_context(ca: str | None = None, *, system: bool = False) -> ssl.SSLContext:
    """Trusts the PEM certificates in `ca`, and the system's authorities if there are none or `system` is set."""
    context = empty_context()
    if system or not ca:
        context.load_default_certs()
    if ca:
        context.load_verify_locations(cadata=ca)
    return context


def empty_context() -> ssl.SSLContext:
    """Trusts nothing yet, for a library that loads its own authorities."""
    return relaxed(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))


def relaxed(context: ssl.SSLContext) -> ssl.SSLContext:
    """For a context that a library has made. Signatures, names, dates and constraints are still checked."""
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
