"""Whom the viewer's HTTP server answers, and with what."""
import http.client
import os
import subprocess
import sys
import urllib.parse

import pytest

from harness import sonde, start_sonde, wait_until
from harness.analysis import ftrace_text
from harness.browser import viewing


@pytest.fixture
def trace(tmp_path):
    (tmp_path / "trace").write_text(ftrace_text("1000 0 ui-10 10 B|10|secret\n2000 0 ui-10 10 E"))
    return tmp_path / "trace"


@pytest.fixture
def url(trace):
    with viewing(trace) as viewer:
        yield urllib.parse.urlsplit(viewer.url)


def ask(url, path, body=None, **headers):
    """A path without a leading slash is behind the token."""
    connection = http.client.HTTPConnection(url.hostname, url.port)
    connection.request("GET" if body is None else "POST", urllib.parse.urljoin(url.path, path), body, headers)
    with connection.getresponse() as response:
        response.text = response.read().decode(errors="replace")
    connection.close()
    return response


def test_it_listens_on_loopback_only_and_wants_its_token(url):
    listening = subprocess.check_output(["ss", "-Hltn", f"sport = {url.port}"], text=True)
    assert [line.split()[3] for line in listening.splitlines()] == [f"127.0.0.1:{url.port}"]
    assert len(url.path.strip("/")) == 32 and "secret" in ask(url, "update").text
    for path in ("/", "/update", f"/{'0' * 32}/update", url.path[:-2] + "/update"):
        assert ask(url, path).status == 403
    assert [ask(url, "nothing").status, ask(url, "sql").status, ask(url, "control", "stop").status] == [404, 405, 400]


def test_the_browsers_link_works_once_and_only_for_our_user(trace, tmp_path, nobody):
    (tmp_path / "xdg-open").write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/new && mv {tmp_path}/new {tmp_path}/link')
    (tmp_path / "xdg-open").chmod(0o755)
    with start_sonde("view", trace, env={"DISPLAY": ":99", "PATH": f"{tmp_path}:{os.environ['PATH']}"}) as viewer:
        address = viewer.stdout.readline().strip()
        wait_until((tmp_path / "link").exists)
        link = urllib.parse.urlsplit((tmp_path / "link").read_text().strip())
        other = nobody.start(sys.executable, "-c", f"""if True:
            import http.client
            connection = http.client.HTTPConnection("127.0.0.1", {link.port})
            connection.request("GET", "{link.path}")
            assert connection.getresponse().status == 403""")
        assert other.wait() == 0
        assert ask(link, "").getheader("Location") == address
        assert ask(link, "").status == 403


def test_another_host_name_or_origin_is_refused(url):
    for headers in ({"Host": "example.org"}, {"Host": f"localhost.example.org:{url.port}"}, {"Origin": "null"},
                    {"Origin": "http://example.org"}, {"Origin": "http://127.0.0.1:1"}):
        assert ask(url, "sql", "SELECT 1", **headers).status == 403, headers
    assert ask(url, "sql", "SELECT 1", Host="localhost:8000", Origin="http://localhost:8000").status == 200


def test_the_page_may_run_only_its_own_script_and_load_nothing(url, trace):
    served = ask(url, "").headers["Content-Security-Policy"]
    assert "default-src 'none'" in served and "script-src 'sha256-" in served and "frame-ancestors 'none'" in served
    exported = sonde("export", trace, "--format", "html").stdout
    assert "default-src 'none'" in exported
    assert not any(word in exported for word in ("connect-src", "unsafe-", "secret"))


def test_sql_only_reads_and_opens_no_file(url, tmp_path):
    for sql in (f"ATTACH '{tmp_path}/a' AS a", f"VACUUM INTO '{tmp_path}/b'", "CREATE TABLE t (a)", "DROP VIEW slices",
                "PRAGMA writable_schema = 1", "SELECT load_extension('x')", "SELECT 1; SELECT 2"):
        assert ask(url, "sql", sql).status == 400, sql
    assert [path.name for path in tmp_path.iterdir()] == ["trace"]
    endless = ask(url, "sql", "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n")
    assert endless.text.endswith('["2000"]],"more":true}')


def test_wrong_usage_is_explained(trace, url):
    assert "name a trace" in sonde("view", status=2).stderr
    assert "either a trace" in sonde("view", trace, "--stats", status=2).stderr
    assert "choose another --port" in sonde("view", trace, "--port", url.port, status=1).stderr
    assert "No such file" in sonde("view", trace.parent / "missing", status=1).stderr
