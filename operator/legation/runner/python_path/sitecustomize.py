"""Gives Ansible and the modules that it starts the certificate checks of `legation.tls`.

They make their TLS contexts deep inside pywinrm, urllib3 and the Kubernetes client, with no setting for Python 3.13's
strict mode. Python imports this file by itself from PYTHONPATH, perhaps in an interpreter that lacks our package.
"""

import ssl

_flags = vars(ssl.SSLContext)["verify_flags"]


def _set_flags(context: ssl.SSLContext, flags: int) -> None:
    _flags.fset(context, flags & ~ssl.VERIFY_X509_STRICT | getattr(ssl, "VERIFY_X509_PARTIAL_CHAIN", 0))


ssl.SSLContext.verify_flags = _flags.setter(_set_flags)
