"""Our signatures against OpenSSH's own ssh-keygen and ssh-agent, with a HOME, keys and an agent of the test's own."""

import base64
import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.hashes import SHA1

from fleet.ssh.prompts import Prompts
from fleet.ssh.signer import find_signer
from meadow.errors import InputError
from meadow.signing import sshsig
from meadow.signing.sshsig import Signer, _split, _strings
from tests.support import wait_for

pytestmark = pytest.mark.skipif(not shutil.which("ssh-agent"), reason="needs OpenSSH")
KINDS = ["ed25519", "ecdsa -b 256", "ecdsa -b 384", "ecdsa -b 521", "rsa -b 2048", "ecdsa -m PEM"]
MESSAGE = b'{"run": "one"}'


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)


@pytest.fixture
def agent(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        place = Path(folder, "agent")
        with subprocess.Popen(["ssh-agent", "-D", "-a", place], stdout=subprocess.DEVNULL) as process:
            try:
                wait_for(place.exists, 30)
                monkeypatch.setenv("SSH_AUTH_SOCK", str(place))
                yield
            finally:
                process.kill()


def keygen(*arguments):
    return subprocess.run(["ssh-keygen", *arguments], input=MESSAGE, capture_output=True, check=True).stdout.decode()


def new_key(kind="ed25519", passphrase="", file="key"):
    keygen("-q", "-t", *kind.split(), "-N", passphrase, "-a", "1", "-f", file)
    return sshsig.without_comment(Path(f"{file}.pub").read_text())


def assert_openssh_accepts(signer):
    Path("signature").write_text(signature := sshsig.sign(MESSAGE, signer))
    Path("allowed").write_text(f"operator {signer.public}\n")
    said = keygen("-Y", "verify", "-f", "allowed", "-I", "operator", "-n", "meadow-job", "-s", "signature")
    assert sshsig.fingerprint(signer.public) in said
    assert sshsig.verify(MESSAGE, signature) == signer.public


@pytest.mark.parametrize("kind", KINDS)
def test_openssh_and_meadow_accept_each_others_signatures(kind, agent):
    public = new_key(kind)
    assert_openssh_accepts(find_signer([public], [Path("key")], [], Prompts()))
    for digest in ("sha256", "sha512"):
        theirs = keygen("-Y", "sign", "-f", "key", "-n", "meadow-job", "-O", f"hashalg={digest}")
        assert sshsig.verify(MESSAGE, theirs) == public
    with pytest.raises(ValueError, match="does not match"):
        sshsig.verify(MESSAGE + b" ", theirs)
    subprocess.run(["ssh-add", "-q", "key"], check=True)
    assert_openssh_accepts(find_signer([public], [], [], Prompts()))


@pytest.mark.parametrize("kind", sshsig.HARDWARE)
def test_a_hardware_keys_signature_is_checked_as_openssh_checks_it(kind):
    is_ed25519 = "ed25519" in kind
    token = Signer.of(ed25519.Ed25519PrivateKey.generate() if is_ed25519 else ec.generate_private_key(ec.SECP256R1()))
    numbers = _split(base64.b64decode(token.public.split()[1]), 1)[1]
    blob, flags_and_counter = _strings(kind.encode()) + numbers + _strings(b"ssh:"), b"\1\0\0\0\7"

    def sign(data):
        signed = token.sign(hashlib.sha256(b"ssh:").digest() + flags_and_counter + hashlib.sha256(data).digest())
        return _strings(kind.encode(), _split(signed, 2)[1]) + flags_and_counter

    assert_openssh_accepts(Signer(f"{kind} {base64.b64encode(blob).decode()}", sign))


def test_a_signature_for_git_or_with_sha_1_or_a_short_key_is_refused():
    new_key()
    with pytest.raises(ValueError, match="not made for a job"):
        sshsig.verify(MESSAGE, keygen("-Y", "sign", "-f", "key", "-n", "git"))
    key = rsa.generate_private_key(65537, 2048)
    old = Signer.of(key)._replace(sign=lambda data: _strings(b"ssh-rsa", key.sign(data, padding.PKCS1v15(), SHA1())))
    with pytest.raises(ValueError, match="does not match"):
        sshsig.verify(MESSAGE, sshsig.sign(MESSAGE, old))
    with pytest.raises(ValueError, match="2048 bits"):
        sshsig.verify(MESSAGE, sshsig.sign(MESSAGE, Signer.of(rsa.generate_private_key(65537, 1024))))


def test_no_damaged_signature_passes():
    signer = Signer.of(ed25519.Ed25519PrivateKey.generate())
    blob = base64.b64decode("".join(sshsig.sign(MESSAGE, signer).splitlines()[1:-1]))
    for at in range(len(blob)):
        for damaged in (blob[:at], blob[:at] + bytes([blob[at] ^ 1]) + blob[at + 1 :]):
            with pytest.raises(ValueError, match=r"^it "):
                sshsig.verify(MESSAGE, f"{sshsig.BEGIN}\n{base64.b64encode(damaged).decode()}\n{sshsig.END}")


def test_a_key_with_a_passphrase_is_opened_or_named():
    Path(".ssh").mkdir()
    public, prompts = new_key(passphrase="open sesame", file=".ssh/id_ed25519"), Prompts()
    with pytest.raises(InputError) as raised:
        find_signer([public], [], [], prompts)
    assert "id_ed25519 needs its passphrase" in raised.value.hint
    prompts.offer("passphrase", "open sesame")  # as after a login with that key
    assert_openssh_accepts(find_signer([public], [], [], prompts))


def test_another_key_does_not_sign(agent):
    listed, _ = new_key(file="listed"), new_key()
    subprocess.run(["ssh-add", "-q", "key"], check=True)
    with pytest.raises(InputError, match="no operator's key is at hand") as raised:
        find_signer([listed], [Path("key")], [], Prompts())
    assert keygen("-l", "-f", "listed.pub").split()[1] in raised.value.message
