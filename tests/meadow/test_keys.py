from cryptography import x509

from meadow import keys
from meadow.keys import Certificates, device_key, public_line


def test_certificates_are_valid_from_1970_and_a_new_one_keeps_the_ca(tmp_path):
    (tls := Certificates(tmp_path)).issue(["old.local"])
    first_ca = tls.ca.read_bytes()
    tls.issue(["box.local", "192.0.2.1"])
    ca, server = (x509.load_pem_x509_certificate(pem) for pem in (first_ca, tls.server.read_bytes()))
    server.verify_directly_issued_by(ca)
    assert ca.not_valid_before_utc.year == server.not_valid_before_utc.year == 1970
    names = server.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert [str(name.value) for name in names] == ["127.0.0.1", "box.local", "192.0.2.1"]


def test_private_keys_are_made_once_and_for_their_owner_alone(tmp_path):
    (tls := Certificates(tmp_path)).issue([])
    assert public_line(device_key(tmp_path / "key")) == public_line(device_key(tmp_path / "key"))
    assert {path.stat().st_mode & 0o777 for path in (tls.ca_key, tls.server_key, tmp_path / "key")} == {0o600}


def test_a_certificate_is_kept_until_it_nears_its_end_or_loses_its_key(tmp_path, monkeypatch):
    def reissued():
        before = tls.server.read_bytes()
        tls.issue(["box.local"])
        return tls.server.read_bytes() != before

    with monkeypatch.context() as patch:
        patch.setattr(keys, "SERVER_LIFETIME", keys.RENEW_WITHIN)
        (tls := Certificates(tmp_path)).issue(["box.local"])
    assert [reissued(), reissued()] == [True, False]
    assert keys.time_left(tls.server.read_bytes()).days > 4 * 365
    tls.server_key.write_bytes(tls.ca_key.read_bytes())
    assert reissued()
    tls.server.write_bytes(b"")
    assert reissued()
