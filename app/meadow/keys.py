"""The fleet's CA, the server's certificate and the devices' keys. All are P-256, the cheapest to verify."""

import ipaddress
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from meadow.errors import InputError
from meadow.files import write_bytes

VALID_FROM = datetime(1970, 1, 1, tzinfo=UTC)  # boards without a clock battery boot in the past
CA_VALID_UNTIL = datetime(9999, 12, 31, tzinfo=UTC)
SERVER_LIFETIME = timedelta(days=5 * 365)
RENEW_WITHIN = timedelta(
    days=365
)  # deploy renews this early. The server does a month earlier, in case its clock is behind
SURELY_PAST = datetime(2026, 12, 1, tzinfo=UTC)  # a clock that reads earlier is wrong
PRIVATE = 0o600


class Certificates:
    def __init__(self, folder: Path) -> None:
        self.ca = folder / "ca.crt"
        self.ca_key = folder / "ca.key"
        self.server = folder / "server.crt"
        self.server_key = folder / "server.key"

    def issue(self, addresses: Iterable[str]) -> None:
        """Make the CA unless there is one, and a certificate for the server unless the present one is still usable."""
        if not self.ca.exists():
            self._make_ca()
        names = [_general_name(address) for address in dict.fromkeys(["127.0.0.1", *addresses])]
        if self._is_usable(names):  # writing nothing lets a server with a full disk start
            return
        ca_key = serialization.load_pem_private_key(self.ca_key.read_bytes(), None)
        assert isinstance(ca_key, ec.EllipticCurvePrivateKey)
        key = _new_key(self.server_key, PrivateFormat.PKCS8)
        certificate = (
            _builder("Meadow server", key, max(datetime.now(UTC), SURELY_PAST) + SERVER_LIFETIME)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False)
            .sign(ca_key, hashes.SHA256())
        )
        write_bytes(self.server, certificate.public_bytes(Encoding.PEM))

    def _is_usable(self, names: list[x509.GeneralName]) -> bool:
        try:
            certificate = x509.load_pem_x509_certificate(self.server.read_bytes())
            key = serialization.load_pem_private_key(self.server_key.read_bytes(), None)
            certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(self.ca.read_bytes()))
        except (FileNotFoundError, ValueError, InvalidSignature):
            return False
        return (
            certificate.public_key() == key.public_key()
            and list(certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value) == names
            and certificate.not_valid_after_utc - datetime.now(UTC) > RENEW_WITHIN + timedelta(days=30)
        )

    def _make_ca(self) -> None:
        self.ca.parent.mkdir(parents=True, exist_ok=True)
        key = _new_key(self.ca_key, PrivateFormat.PKCS8)
        signs_certificates_and_lists = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        certificate = (
            _builder("Meadow CA", key, CA_VALID_UNTIL)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs_certificates_and_lists, critical=True)
            .sign(key, hashes.SHA256())
        )
        write_bytes(self.ca, certificate.public_bytes(Encoding.PEM))


def time_left(certificate: bytes) -> timedelta:
    with suppress(ValueError):
        return x509.load_pem_x509_certificate(certificate).not_valid_after_utc - datetime.now(UTC)
    return timedelta()


def device_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """Read the device's key, or make one. The file is in OpenSSH's format, which a stock SuperNode takes too."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        return _new_key(path, PrivateFormat.OpenSSH)
    try:
        key = serialization.load_ssh_private_key(path.read_bytes(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(f"{path} is not an ECDSA key without a passphrase", "Delete it to have a new one made.")
    return key


def public_line(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n"


def _new_key(path: Path, form: PrivateFormat) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    write_bytes(path, key.private_bytes(Encoding.PEM, form, NoEncryption()), PRIVATE)
    return key


def _builder(subject: str, key: ec.EllipticCurvePrivateKey, valid_until: datetime) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Meadow CA")]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(VALID_FROM)
        .not_valid_after(valid_until)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _general_name(address: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(address))
    except ValueError:
        return x509.DNSName(address)
