"""Downloads, from a server on the loopback interface."""

import hashlib
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import trustme

from replaylake.core.errors import ConfigError, DataError
from replaylake.formats import downloads

from .helpers import column, d4rl_arrays, write_hdf5

HOPPER = "/gym_mujoco_v2/hopper_medium-v2.hdf5"


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files`, and hangs up early on the next `server.drops` requests."""

    def do_GET(self):
        self.server.requests.append(self.path)
        if (content := self.server.files.get(self.path)) is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.server.drops -= 1
        self.wfile.write(content[:100] if self.server.drops >= 0 else content)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.files = {HOPPER: write_hdf5(tmp_path / "served.hdf5", d4rl_arrays()).read_bytes()}
        server.requests, server.drops, server.pauses = [], 0, []
        server.url = f"https://127.0.0.1:{server.server_port}"
        for variable in ("REPLAYLAKE_D4RL_URL", "REPLAYLAKE_MINARI_URL"):
            monkeypatch.setenv(variable, server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "authority.pem"))
        monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=server.pauses.append))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_d4rl_name_is_downloaded_once(server, load):
    first, second = load("d4rl:hopper-medium-v2"), load("d4rl:hopper-medium-v2", into="again")
    assert column(first.dataset, "episode_return") == column(second.dataset, "episode_return") == [3, 7]
    assert first.dataset.schema.references.expert == 3234.3
    assert server.requests == [HOPPER]


def test_a_dropped_download_is_tried_again_after_pauses_and_leaves_no_part(server, tmp_path):
    server.drops = 5
    with pytest.raises(DataError, match="Cannot download"):
        downloads.download("d4rl:hopper-medium-v2", tmp_path / "cache")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert (
        downloads.download("d4rl:hopper-medium-v2", tmp_path / "cache").path.read_bytes()
        == server.files[HOPPER]
    )
    assert server.pauses == [1, 2, 3, 1]


def test_a_checksum_is_checked(server, load):
    with pytest.raises(DataError, match="does not match"):
        load(f"d4rl:hopper-medium-v2#sha256={'0' * 64}")
    assert load(f"d4rl:hopper-medium-v2#sha256={hashlib.sha256(server.files[HOPPER]).hexdigest()}").steps == 4


def test_a_certificate_from_another_authority_is_refused(server, tmp_path, load):
    trustme.CA().cert_pem.write_to_path(tmp_path / "authority.pem")
    with pytest.raises(DataError, match="certificate verify failed"):
        load("d4rl:hopper-medium-v2")


def test_a_flat_mirror_is_named_with_a_template(server, monkeypatch, load):
    server.files = {"/flat/hopper_medium-v2.hdf5": server.files[HOPPER]}
    monkeypatch.setenv("REPLAYLAKE_D4RL_URL", server.url + "/flat/{file}")
    assert load("d4rl:hopper-medium-v2").steps == 4


def test_a_sign_in_page_is_not_kept_as_the_data(server, load):
    content, server.files[HOPPER] = server.files[HOPPER], b"<!DOCTYPE html><p>Sign in"
    with pytest.raises(DataError, match="a web page"):
        load("d4rl:hopper-medium-v2")
    server.files[HOPPER] = content
    assert load("d4rl:hopper-medium-v2").steps == 4


def test_a_minari_id_is_fetched_from_its_repository(server, tmp_path, load, save):
    load(tmp_path / "served.hdf5")
    for path in (save("data", "minari").path / "data").iterdir():
        server.files[f"/toys/resolve/main/line/short-v0/data/{path.name}"] = path.read_bytes()
    assert column(load("minari:toys/line/short-v0", into="fetched").dataset, "episode_return") == [3, 7]
    with pytest.raises(DataError, match="404"):
        load("minari:toys/absent-v0")


@pytest.mark.parametrize(
    ("name", "message"),
    [("d4rl:hoper-medium-v2", "Did you mean 'hopper-medium-v2'"), ("minari:../up-v0", "not a Minari id")],
)
def test_a_wrong_name_is_refused_without_a_request(name, message, server, load):
    with pytest.raises(ConfigError, match=message):
        load(name)
    assert server.requests == []
