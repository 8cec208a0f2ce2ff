"""TLS, for the clients that are written in Python."""

import ssl
import tempfile

from cdcctl.folder.logins import Login


def tls_context(login: Login) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=login.authorities)
    if login.certificate:
        with tempfile.NamedTemporaryFile("w") as pair:  # Python loads a key from nothing but a file.
            pair.write(f"{login.key}{login.certificate}")
            pair.flush()
            context.load_cert_chain(pair.name)
    return context
