"""The RSA keys of the Snowflake service users, as PKCS#8 files in the pipeline's folder."""

import base64
import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import rsa

from cdcctl.errors import UsageError
from cdcctl.folder.files import write
from cdcctl.folder.home import Home
from cdcctl.settings import read_text
from cdcctl.warehouses.snowflake.account import Holder

_BITS = 2048


@dataclass(frozen=True)
class Key:
    path: Path
    encrypted: bool
    private: bytes = field(repr=False)
    public: bytes = field(repr=False)

    @property
    def public_text(self) -> str:
        return base64.b64encode(self.public).decode()

    @property
    def fingerprint(self) -> str:
        """As DESC USER shows it."""
        return "SHA256:" + base64.b64encode(hashlib.sha256(self.public).digest()).decode()


class Keys:
    def __init__(self, home: Home, passphrase: str | None) -> None:
        self.folder = home.path / "keys"
        self.passphrase = passphrase
        self._read: dict[tuple[Path, str], Key] = {}

    def path(self, holder: Holder) -> Path:
        return self.folder / f"{holder}.p8"

    def of(self, holder: Holder) -> Key:
        if not self.path(holder).exists():
            raise UsageError(f"There is no key {self.path(holder)}.", "Run `cdcctl keys gen`.")
        return self.read(self.path(holder))

    def read(self, path: Path) -> Key:
        text = read_text(path)
        if (path, text) not in self._read:  # Checking an RSA key takes tens of milliseconds.
            self._read[path, text] = self._parse(path, text)
        return self._read[path, text]

    def _parse(self, path: Path, text: str) -> Key:
        encrypted = "ENCRYPTED" in text.strip().partition("\n")[0]
        password = self.passphrase.encode() if encrypted and self.passphrase else None
        try:
            key = pem.load_pem_private_key(text.encode(), password)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            if encrypted:
                why = "the passphrase does not open it" if password else "needs its passphrase"
                raise UsageError(
                    f"{path} is encrypted, and {why}.",
                    "Give it in CDCCTL_SNOWFLAKE_KEY_PASSPHRASE.",
                ) from None
            key = None
        if not isinstance(key, rsa.RSAPrivateKey) or key.key_size < _BITS:
            raise UsageError(
                f"{path} is no RSA private key of at least {_BITS} bits in PEM.",
                "Restore it; or move it away, then run `cdcctl keys gen` and `cdcctl snowflake bootstrap`.",
            )
        return Key(
            path,
            encrypted,
            key.private_bytes(pem.Encoding.DER, pem.PrivateFormat.PKCS8, pem.NoEncryption()),
            key.public_key().public_bytes(pem.Encoding.DER, pem.PublicFormat.SubjectPublicKeyInfo),
        )

    def ensure(self, path: Path, passphrase: str | None) -> Key:
        """Makes the key unless it is there. Call it under the folder's lock."""
        if not path.exists():
            self.folder.mkdir(mode=0o700, exist_ok=True)
            lock = pem.BestAvailableEncryption(passphrase.encode()) if passphrase else pem.NoEncryption()
            key = rsa.generate_private_key(public_exponent=65537, key_size=_BITS)
            write(path, key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, lock))
        return self.read(path)
