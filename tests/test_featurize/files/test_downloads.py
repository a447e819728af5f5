"""Downloads from a server on loopback, which fails in the ways that real ones do."""

import errno
import hashlib
import os
import random
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Security

from featurize.files import downloads
from featurize.files.downloads import WeightsUnavailable, from_file
from test_featurize.files.fixtures import flip_bit
from test_featurize.files.serving import serving

CONTENT = random.Random(0).randbytes(1 << 17)
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def url(server):
    server.files["w.pth"] = CONTENT
    return f"{server.url}/w.pth"


def test_a_file_is_downloaded_once_however_many_ask(server, url):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(from_file, [url] * 4))
    assert {weights.digest for weights in found} == {SHA256}
    assert from_file(url, SHA256[:8]).path.read_bytes() == CONTENT
    assert len(server.requests) == 1


def test_a_download_that_breaks_off_is_tried_again(server, url, monkeypatch):
    monkeypatch.setattr(downloads, "RETRIES", 1)
    server.faults = ["cut"]
    assert from_file(url, SHA256).path.read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(404, "HTTP status 404"), ("page", "web page"), ("cut", "Incomplete"), ("silent", "does not answer")],
)
def test_a_source_that_fails_leaves_no_file_and_no_secret(server, url, own_cache, impatient, capfd, fault, cause):
    server.lasting_fault = fault
    server.files["w.pth?token=MADEUP"] = CONTENT
    with pytest.raises(WeightsUnavailable, match=cause) as raised:
        from_file(f"{url}?token=MADEUP")
    assert url in str(raised.value)
    assert str(downloads.place_in_cache(f"{url}?token=MADEUP")) in str(raised.value)
    assert "MADEUP" not in str(raised.value.args) + str(capfd.readouterr())
    assert {path.suffix for path in own_cache.glob("weights/*/*")} <= {".lock"}


def test_another_file_than_the_published_one_is_refused(url):
    with pytest.raises(WeightsUnavailable, match="SHA-256 differs"):
        from_file(url, "0123")
    assert not downloads.place_in_cache(url).exists()


@pytest.mark.parametrize("published", [SHA256, None])
def test_a_damaged_file_is_downloaded_again_or_refused(server, url, published):
    path = from_file(url, published).path
    flip_bit(path)
    assert from_file(url, published).path.read_bytes() == CONTENT
    flip_bit(path)
    server.lasting_fault = 503
    with pytest.raises(WeightsUnavailable, match="damaged"):
        from_file(url, published)


def test_a_file_saved_by_hand_is_used_without_a_request(server, url):
    path = downloads.place_in_cache(url)
    path.parent.mkdir(parents=True)
    path.write_bytes(CONTENT)
    path.chmod(0o600)
    assert from_file(url, SHA256).path == path
    assert server.requests == []
    assert path.stat().st_mode == path.with_name(".w.pth.sha256").stat().st_mode


@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077])
def test_the_umask_decides_who_can_read_the_cache(url, own_cache, umask):
    before = os.umask(umask)
    try:
        from_file(url)
    finally:
        os.umask(before)
    for path in own_cache.rglob("*"):
        allowed = 0o777 if path.is_dir() else 0o666
        assert path.stat().st_mode & 0o777 == allowed & ~umask, path


def test_a_url_that_is_not_http(own_cache, tmp_path):
    (tmp_path / "w.pth").write_bytes(CONTENT)
    assert from_file((tmp_path / "w.pth").as_uri()).digest == SHA256


def test_a_cache_that_cannot_be_written_is_named(url, own_cache):
    own_cache.write_text("a file where the folder should be")
    with pytest.raises(WeightsUnavailable, match="Not a directory"):
        from_file(url)


def test_another_users_private_file_is_named(url, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied")

    from_file(url)
    monkeypatch.setattr(downloads, "file_digest", refuse)  # a file's mode does not stop root
    with pytest.raises(WeightsUnavailable, match=r"w\.pth \(Permission denied\).*FEATURIZE_CACHE"):
        from_file(url)


def test_a_wrong_file_saved_by_hand_can_be_replaced(server, url):
    server.lasting_fault = 404
    path = downloads.place_in_cache(url)
    path.parent.mkdir(parents=True)
    path.write_bytes(b"half")
    from_file(url)
    path.write_bytes(CONTENT)
    record = path.with_name(".w.pth.sha256")
    with pytest.raises(WeightsUnavailable) as raised:
        from_file(url)
    assert f"delete {record}" in str(raised.value)
    record.unlink()
    assert from_file(url).digest == SHA256


def test_a_server_with_an_unknown_certificate_is_refused(own_cache, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "RETRIES", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    self_signed = Security.temporary()
    (tmp_path / "server.pem").write_text(self_signed.tls_worker_key + self_signed.tls_worker_cert)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    with serving(context) as server:
        server.files["w.pth"] = CONTENT
        with pytest.raises(WeightsUnavailable, match="certificate verify failed"):
            from_file(f"{server.url}/w.pth")
    assert server.requests == []
