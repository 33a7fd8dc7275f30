"""X.509 authorities and certificates, as PEM."""

import base64
import ipaddress
import re
import ssl
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from legation import tls

AUTHORITY_LIFETIME = timedelta(days=3650)
_SERVING_LIFETIME = timedelta(days=365)
_CLOCK_SKEW = timedelta(minutes=5)
_PEM_CERTIFICATE = re.compile(rb"-----BEGIN (?:X509 )?CERTIFICATE-----([^-]*)-----END ")


@dataclass(frozen=True)
class Pair:
    certificate: bytes
    key: bytes = field(repr=False)

    @property
    def parsed(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.certificate)

    def is_due(self, now: datetime) -> bool:
        """Whether under a fifth of its life is left."""
        start, end = self.parsed.not_valid_before_utc, self.parsed.not_valid_after_utc
        return now >= start + (end - start) * 0.8

    def is_issued_by(self, authority: "Pair") -> bool:
        try:
            self.parsed.verify_directly_issued_by(authority.parsed)
        except (ValueError, TypeError, InvalidSignature):
            return False
        return True

    def load_into(self, context: ssl.SSLContext) -> None:
        """Serve this pair on the connections that `context` accepts from now on."""
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(self.certificate + b"\n" + self.key)
            context.load_cert_chain(file.name)


def pair_in(data: Mapping[str, bytes], name: str) -> Pair | None:
    """`<name>.crt` and `<name>.key` of a Secret, unless they are missing, damaged or not each other's."""
    try:
        pair = Pair(data[f"{name}.crt"], data[f"{name}.key"])
        key = serialization.load_pem_private_key(pair.key, None)
        return pair if key.public_key() == pair.parsed.public_key() else None
    except (KeyError, ValueError, TypeError):
        return None


def serving_data(data: Mapping[str, bytes], authority: Pair, hosts: Sequence[str], now: datetime) -> dict[str, bytes]:
    """A Secret's `tls.crt` and `tls.key`: those in `data` while they are fit, and otherwise new ones."""
    pair = pair_in(data, "tls")
    if pair is None or pair.is_due(now) or not pair.is_issued_by(authority) or _hosts_of(pair.parsed) != set(hosts):
        pair = issue(authority, "legation", hosts=hosts, now=now, lifetime=_SERVING_LIFETIME)
    return {"tls.crt": pair.certificate, "tls.key": pair.key}


def certificates_in(content: bytes) -> list[x509.Certificate]:
    """The certificates in PEM text, without any key or comment beside them. None at all if one is damaged."""
    try:
        return x509.load_pem_x509_certificates(content)
    except ValueError:
        return []


def pem(certificates: Sequence[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(serialization.Encoding.PEM) for certificate in certificates)


def bundle_in(content: bytes) -> str:
    """Only the certificates of PEM text. Empty if it has none, or a damaged one.

    OpenSSL is the judge, since it is what uses them. `cryptography` objects to the serial number 0, which the CAs of
    EKS and of kubeadm's older versions have.
    """
    try:
        found = [base64.b64decode(b"".join(body.split()), validate=True) for body in _PEM_CERTIFICATE.findall(content)]
        context = tls.empty_context()
        for certificate in found:
            context.load_verify_locations(cadata=certificate)
    except (ValueError, ssl.SSLError):
        return ""
    return "".join(map(ssl.DER_cert_to_PEM_cert, found))


def fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex()[:32]


def new_key() -> bytes:
    return _encoded(ec.generate_private_key(ec.SECP256R1()))


def signing_request(uri: str) -> tuple[bytes, bytes]:
    """A new key, and a request in DER to certify it for this URI."""
    key = ec.generate_private_key(ec.SECP256R1())
    names = x509.SubjectAlternativeName([x509.UniformResourceIdentifier(uri)])
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([])).add_extension(names, critical=True)
    return _encoded(key), builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.DER)


def new_authority(name: str, *, now: datetime, lifetime: timedelta) -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = _subject(name)
    builder = _builder(subject, key, now, lifetime, authority=True).issuer_name(subject)
    return _pair(builder.sign(key, hashes.SHA256()), key)


def issue(
    authority: Pair,
    name: str,
    *,
    hosts: Sequence[str] = (),
    group: str | None = None,
    now: datetime,
    lifetime: timedelta,
) -> Pair:
    """A server certificate for `hosts`, or without them a client certificate for `name` in `group`."""
    signer = serialization.load_pem_private_key(authority.key, None)
    if not isinstance(signer, ec.EllipticCurvePrivateKey):
        raise ValueError("the authority's key is not an elliptic-curve key")
    key = ec.generate_private_key(ec.SECP256R1())
    purpose = ExtendedKeyUsageOID.SERVER_AUTH if hosts else ExtendedKeyUsageOID.CLIENT_AUTH
    builder = (
        _builder(_subject(name, group), key, now, lifetime, authority=False)
        .issuer_name(authority.parsed.subject)
        .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    if hosts:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_general_name, hosts)), critical=False)
    return _pair(builder.sign(signer, hashes.SHA256()), key)


def _hosts_of(certificate: x509.Certificate) -> set[str]:
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return {str(name.value) for name in names}


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _subject(name: str, group: str | None = None) -> x509.Name:
    organisation = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group)] if group else []
    return x509.Name([*organisation, x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, lifetime: timedelta, *, authority: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _pair(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> Pair:
    return Pair(pem([certificate]), _encoded(key))


def _encoded(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
