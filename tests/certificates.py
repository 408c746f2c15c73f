"""Keys and certificates for tests, made by the openssl command."""

import dataclasses
import subprocess
import tempfile
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Identity:
    """The paths of a certificate and its key, both in PEM."""

    cert: Path
    key: Path


class Authority:
    """A certificate authority of its own, whose certificate is at `cert`."""

    def __init__(self, folder, name="Test authority"):
        self._folder = folder
        self._own = self._make(f"/CN={name}", ["basicConstraints=critical,CA:TRUE"])
        self.cert = self._own.cert

    def server(self, names="DNS:localhost,IP:127.0.0.1"):
        return self._issue("/CN=server", "extendedKeyUsage=serverAuth", f"subjectAltName={names}")

    def client(self, subject="/CN=alice"):
        return self._issue(subject, "extendedKeyUsage=clientAuth")

    def _issue(self, subject, *extensions):
        signer = ["-CA", self._own.cert, "-CAkey", self._own.key]
        return self._make(subject, ["basicConstraints=CA:FALSE", *extensions], signer)

    def _make(self, subject, extensions, signer=()):
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        made = Identity(folder / "cert.pem", folder / "key.pem")
        command = ["openssl", "req", "-x509", "-config", "/dev/null", "-days", "2", "-nodes"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", subject]
        command += ["-out", made.cert, "-keyout", made.key, *signer]
        for extension in extensions:
            command += ["-addext", extension]
        subprocess.run(command, check=True, capture_output=True)
        return made


class Certificates:
    """An authority with a server and a client, and a `stranger` that nobody trusts.

    The flags put a server on a loopback port, where its certificate is good.
    """

    def __init__(self, folder):
        self.authority = Authority(folder)
        self.stranger = Authority(folder, "Another authority")
        self.server = self.authority.server()
        self.client = self.authority.client()
        self.tls_flags = [
            "--listen=127.0.0.1:0",
            f"--tls_cert={self.server.cert}",
            f"--tls_key={self.server.key}",
        ]
        self.mutual_tls_flags = [*self.tls_flags, f"--tls_client_ca={self.authority.cert}"]
