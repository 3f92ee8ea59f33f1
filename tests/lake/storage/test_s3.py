"""A lake behind the real S3 protocol: moto's server, on loopback."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import pytest

from replaylake.core.errors import ConfigError, ReplaylakeError
from replaylake.lake import Lake
from replaylake.lake.storage.s3 import S3Store
from tests.lake.counting import SCHEMA, add, counting, files_of, numbers_in
from tests.s3_server import s3_server


@pytest.fixture(scope="module")
def options():
    s3fs = pytest.importorskip("s3fs", reason="s3fs is not installed")
    with s3_server(as_default=False) as url:
        options = {"endpoint_url": url, "key": "k", "secret": "s"}
        options["client_kwargs"] = {"region_name": "eu-west-1"}
        s3fs.S3FileSystem(**options).mkdir("bucket")
        yield options


@pytest.fixture
def remote(options):
    return Lake(f"s3://bucket/{uuid.uuid4().hex}", options)


def test_only_the_first_conditional_write_wins(options):
    store = S3Store("s3://bucket/race", options)
    assert [store.create("entry", data) for data in (b"first", b"second")] == [True, False]
    assert store.read("entry") == b"first"


def test_a_remote_lake_holds_what_a_local_one_does(remote, lake, tmp_path):
    first = add(remote, [0, 1])
    remote.tag(first, "v1")
    head, local = add(remote, [2]), add(lake, range(3))
    assert files_of(head.snapshot(tmp_path / "a")) == files_of(local.snapshot(tmp_path / "b"))
    assert remote.compact("data").shards_after == 1
    assert len(remote.gc(grace=timedelta(0)).files) == 4
    assert numbers_in(remote.open("data@v1")) == [0, 1]
    assert remote.verify().problems == []
    assert numbers_in(lake.adopt("fetched", head)) == [0, 1, 2]


def test_racing_writers_all_land(remote):
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda number: remote.append("data", SCHEMA, [counting([number])]), range(3)))
    assert numbers_in(remote.open("data")) == [0, 1, 2]
    assert remote.names() == ["data"]


def test_a_missing_bucket_or_another_protocol_is_explained(options):
    with pytest.raises(ReplaylakeError, match="s3://absent/lake"):
        add(Lake("s3://absent/lake", options), [0])
    with pytest.raises(ConfigError, match="folder or an s3://"):
        Lake("ftp://127.0.0.1/lake")


@pytest.fixture
def flawed(options):
    """The same buckets behind a second server, whose conditional puts pass through `flawed.handle`."""
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server
    from werkzeug.wrappers import Request, Response

    backend = DomainDispatcherApplication(create_backend_app)

    @Request.application
    def application(request):
        def forward():
            return Response.from_app(backend, request.environ, buffered=True)

        def fail(status, code):
            return Response(f"<Error><Code>{code}</Code><Message>{code}</Message></Error>", status)

        is_conditional = request.method == "PUT" and "If-None-Match" in request.headers
        return lake.handle(request, forward, fail) if is_conditional else forward()

    server = make_server("127.0.0.1", 0, application, threaded=True)
    lake = Lake(
        f"s3://bucket/{uuid.uuid4().hex}", options | {"endpoint_url": f"http://127.0.0.1:{server.port}"}
    )
    with ThreadPoolExecutor(1) as thread:
        thread.submit(server.serve_forever, 0.02)
        yield lake
        server.shutdown()


@pytest.mark.parametrize("flaw", ["ignores", "refuses"])
def test_a_server_without_conditional_writes_is_refused_and_can_still_be_read(flawed, options, flaw):
    def handle(request, forward, fail):
        del request.environ["HTTP_IF_NONE_MATCH"]
        return forward() if flaw == "ignores" else fail(501, "NotImplemented")

    flawed.handle = handle
    add(Lake(flawed.location, options), [0])
    with pytest.raises(ReplaylakeError, match=f"{flawed.location}: its server {flaw} conditional writes"):
        add(flawed, [1])
    assert numbers_in(flawed.open("data")) == [0]


def test_a_commit_whose_answer_was_lost_reports_what_it_added(flawed):
    lost = []

    def handle(request, forward, fail):
        answer = forward()
        if "/log/" in request.path and not lost:
            lost.append(answer.status_code)
            return fail(500, "InternalError")  # the client tries again, and meets its own file
        return answer

    flawed.handle = handle
    appended = flawed.append("data", SCHEMA, [counting([0, 1])])
    assert (lost, appended.added, appended.duplicates, len(flawed.log("data"))) == ([200], 2, 0, 1)


@pytest.mark.parametrize("conflicts", [3, 99])
def test_attempts_at_a_contested_key_pause_for_longer_each_time(flawed, monkeypatch, conflicts):
    pauses = []
    monkeypatch.setattr("replaylake.lake.storage.s3.time", SimpleNamespace(sleep=pauses.append))
    flawed.handle = lambda request, forward, fail: (
        fail(409, "ConditionalRequestConflict")
        if "/log/" in request.path and len(pauses) < conflicts
        else forward()
    )
    if conflicts == 3:
        assert numbers_in(add(flawed, [0])) == [0]
    else:
        with pytest.raises(ReplaylakeError, match="ConditionalRequestConflict"):
            add(flawed, [0])
    assert len(pauses) == min(conflicts, 4)
    assert pauses == sorted(pauses) and pauses[0] >= 0.05
