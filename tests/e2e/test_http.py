"""--http and report http, with the real curl and libcurl against a server on loopback."""
import json
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

from harness import BUILD, htrace, pb, sonde, start_sonde, wait_until
from harness.analysis import BOOT, query, record, report, section, warnings
from harness.browser import Browser
from harness.programs import PATIENCE, Process, spawn_options
from harness.timing import TRACE_FLAGS, build
from harness.website import BODY_DELAY, FIRST_BYTE_DELAY, HANDSHAKE_DELAY, Website

CURL = ["curl", "-q", "--silent"]
REPLY = "<the reply>"
MS = 10**6


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def site():
    with Website() as website:
        yield website


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build(tmp_path_factory.mktemp("http") / "http", "tests/workloads/http.c", *TRACE_FLAGS, "-lcurl")


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "t.htrace"


@pytest.fixture
def run(trace):
    return lambda *command, flags=(), status=0: sonde("record", "--http", *flags, "-o", trace, "--", *command,
                                                      status=status)


def events(path):
    results = htrace.read_unfinished(path).messages("network-profiler", pb.NetworkProfilerResult)
    return [event for result in results for event in result.network_event]


def test_each_step_of_a_tls_request_has_its_delay_and_curls_own_time(run, trace, pki, tmp_path):
    shim = build(tmp_path / "slow.so", "tests/workloads/slow_network.c", "-shared", "-fPIC")
    with Website(pki.device) as site:
        url = f"https://{pki.DEVICE_NAME}:{site.port}/slow"
        told = json.loads(run(*CURL, "--cacert", pki.device / "ca.crt", "-o", tmp_path / "body", "-w", "%{json}", url,
                              flags=["--env", f"LD_PRELOAD={shim}"]).stdout)
    found, = report("http", trace)["requests"]
    assert [found[key] for key in ("method", "url", "status", "received_bytes", "error")] == [
        "GET", url, 200, len(REPLY), None]
    dns, connect, tls, first_byte, total = (found[f"{step}_ns"] / 1e9
                                            for step in ("dns", "connect", "tls", "first_byte", "total"))
    assert dns >= 0.1 and connect >= 0.15 and tls + connect >= HANDSHAKE_DELAY + 0.15
    assert first_byte >= 0.25 + HANDSHAKE_DELAY + FIRST_BYTE_DELAY
    assert total >= 0.25 + HANDSHAKE_DELAY + FIRST_BYTE_DELAY + BODY_DELAY
    assert [dns, dns + connect, dns + connect + tls, first_byte, total] == pytest.approx(
        [told[f"time_{step}"] for step in ("namelookup", "connect", "appconnect", "starttransfer", "total")], abs=1e-6)
    assert query(trace, "SELECT dur >= 0.99 * total_ns, protocol, address, reused, process FROM http") == [
        [1, "HTTP/1.1", "127.0.0.1", 0, "curl"]]
    assert warnings(trace) == ""


def test_methods_statuses_bytes_and_a_reused_connection(run, trace, site):
    run(*CURL, "-d", "12345", f"{site.url}/a", "--next", "-I", f"{site.url}/b", "--next", "-X", "DELETE",
        f"{site.url}/missing", "--next", f"file://{__file__}")
    assert query(trace, "SELECT method, status, sent_bytes, received_bytes, reused, connect_ns IS NULL, tls_ns"
                        " FROM http ORDER BY ts") == [
        ["POST", 200, 5, 11, 0, 0, None], ["HEAD", 200, 0, 0, 1, 1, None], ["DELETE", 404, 0, 11, 1, 1, None]]
    host, = report("http", trace)["hosts"]
    assert [host[key] for key in ("host", "requests", "failed", "reused", "received_bytes")] == [site.host, 3, 1, 2, 22]


def test_a_refused_connection_has_an_error_and_no_invented_values(run, trace):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        run(*CURL, f"http://127.0.0.1:{unused.getsockname()[1]}/", status=5)
    (error, *rest), = query(trace, "SELECT error, status, connect_ns, first_byte_ns, reused FROM http")
    assert "connect" in error and rest == [None, None, None, 0]


def test_parallel_requests_overlap(run, trace, site):
    run(*CURL, "--parallel", "--parallel-immediate", f"{site.url}/slow?n=[1-8]")
    assert query(trace, "SELECT count(*), min(status), max(ts) < min(ts + dur) FROM http") == [[8, 200, 1]]
    assert [row["path"] for row in report("http", trace)["paths"]] == [f"{site.url}/slow"]


@pytest.mark.parametrize("mode, path, expected", [
    ("multi", "a", [200, None]), ("unread", "a", [200, None]), ("cancel", "stall", [200, "Removed before it finished"]),
    ("exit", "stall", [None, "Unfinished"])])
def test_every_way_to_leave_the_multi_interface(run, trace, site, program, mode, path, expected):
    run(program, mode, f"{site.url}/{path}")
    assert [[row["url"], row["status"], row["error"]] for row in report("http", trace)["requests"]] == [
        [f"{site.url}/{path}", *expected]]


def test_no_secret_reaches_the_trace(run, trace, site):
    run(*CURL, "-L", "-H", "Cookie: SECRET", "-d", "SECRET", f"http://me:SECRET@{site.host}/moved?q=SECRET#SECRET")
    assert query(trace, "SELECT first_url, url, redirects, response_body FROM http") == [
        [f"{site.url}/moved?q=*", f"{site.url}/new?key=*", 1, None]]
    assert b"SECRET" not in trace.read_bytes() and b"reply" not in trace.read_bytes()


def test_nor_through_a_command_that_the_device_launches(root, start_server, run, trace, site):
    run(*CURL, "-u", "me:SECRET", site.url, flags=start_server("--allow-launch", "root").device_flags())
    assert query(trace, "SELECT status FROM http") == [[200]] and b"SECRET" not in trace.read_bytes()


@pytest.mark.parametrize("flag, expected", [
    ("--http-query", ["http://{}/a?q=1", None, None]), ("--http-credentials", ["http://me:pw@{}/a?q=*", None, None]),
    ("--http-bodies", ["http://{}/a?q=*", "sent", REPLY])])
def test_each_kind_of_secret_is_asked_for_by_itself(run, trace, site, flag, expected):
    result = run(*CURL, "-d", "sent", f"http://me:pw@{site.host}/a?q=1", flags=[flag])
    assert query(trace, "SELECT url, request_body, response_body, host FROM http") == [
        [expected[0].format(site.host), *expected[1:], site.host]]
    assert result.stdout == REPLY and "HTTP/1.1" not in result.stderr


def test_bodies_are_cut_and_give_way_to_the_programs_own_debugging(run, trace, site):
    run(*CURL, f"{site.url}/big", flags=["--http-bodies"])
    assert query(trace, "SELECT length(response_body), received_bytes FROM http") == [[4096, 100000]]
    assert "< HTTP/1.1 200" in run(*CURL, "-v", site.url, flags=["--http-bodies"]).stderr
    assert query(trace, "SELECT status, response_body FROM http") == [[200, None]]


def test_the_sdk_and_urls_of_every_shape(run, trace, program):
    urls = {
        "https://a:SECRET@h:8/p@q?x=SECRET&y=SECRET;z=SECRET#SECRET": "https://h:8/p@q?x=*&y=*",
        "a:SECRET@h/p?SECRET&&SECRET==&k=": "h/p?*&&*&*",
        "http:/a:SECRET@h": "http:/h",
        "http://a:SE/CR?ET#@h/": "http://h/",
        "http://a@b:SECRET@[::1]:80/p@q": "http://[::1]:80/p@q",
        "http://h/a;id=SECRET/b?next=http://a:SECRET@i/?": "http://h/a;id=*/b?next=*",
        "http://h/\x1b\udcff'<": "http://h/\x1b?'<",
        "http://a:" + "SECRET" * 500 + "@h/" + "p" * 3000: "http://h/" + "p" * 2039,
        "": None,
    }
    run(program, "sdk", *urls)
    assert [url for url, in query(trace, "SELECT url FROM http ORDER BY id")] == list(urls.values())
    assert query(trace, "SELECT DISTINCT method, status, sent_bytes, dns_ns, tls_ns, first_byte_ns, total_ns, dur,"
                        " reused FROM http") == [["PUT", 201, 6, 1000, None, 4000, 5000, 5000, None]]
    assert b"SECRET" not in trace.read_bytes() and "\x1b" not in sonde("report", "http", trace).stdout
    run(program, "sdk", "h", flags=["--http-bodies"])
    assert query(trace, "SELECT request_body FROM http") == [["SECRET"]]


def test_two_builds_of_libcurl_that_are_loaded_late(run, trace, site):
    run(sys.executable, "-c", f"""if True:
        import ctypes
        for name in ("libcurl.so.4", "libcurl-gnutls.so.4"):
            curl = ctypes.CDLL(name)
            curl.curl_easy_init.restype = ctypes.c_void_p
            easy = ctypes.c_void_p(curl.curl_easy_init())
            curl.curl_easy_setopt(easy, 10002, f"{site.url}/{{name}}".encode())
            assert curl.curl_easy_perform(easy) == 0""")
    assert query(trace, "SELECT url, status FROM http") == [
        [f"{site.url}/libcurl.so.4", 200], [f"{site.url}/libcurl-gnutls.so.4", 200]]


def test_git_whose_child_makes_the_requests(run, trace, site):
    run("env", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1", "git", "ls-remote", site.url, status=None)
    assert query(trace, "SELECT process, url, status FROM http LIMIT 1") == [
        ["git-remote-http", f"{site.url}/info/refs?service=*", 200]]


def test_requests_share_a_session_with_every_other_source_in_the_program(root, run, trace, site, program):
    run(program, "threads", *(f"{site.url}/{i}" for i in range(3)), flags=["--heap", "--sections", "--cpu", "--fps"])
    assert query(trace, "SELECT count(*), count(DISTINCT h.tid), sum(status = 200) FROM http h JOIN slices s"
                        " ON s.name = 'fetch' AND s.itid = h.itid AND h.ts + h.dur / 2 BETWEEN s.ts AND s.ts + s.dur"
                 ) == [[150, 3, 150]]
    assert query(trace, "SELECT count(dur), (SELECT count(*) > 0 FROM samples) FROM frames") == [[147, 1]]
    stacks = sonde("export", trace, "--format=folded", "--metric=allocations").stdout.splitlines()
    assert any("repeat;" in stack and ";curl_multi_perform;" in stack for stack in stacks)


def test_hiprofilers_config_joins_a_request_that_is_under_way(trace, site):
    environment = spawn_options({"LD_PRELOAD": BUILD / "plugins/libsonde-http.so"})
    with Process([*CURL, "--parallel", "--parallel-immediate", "--parallel-max", "2", f"{site.url}/stall",
                  f"{site.url}/slow?n=[1-1000]"], stdout=subprocess.DEVNULL, **environment) as curl:
        assert site.stalled.wait(PATIENCE)
        stalled = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        config = trace.with_name("config")
        config.write_text('plugin_configs { plugin_name: "network-profiler" config_data {'
                          f' pid: {curl.pid} clock_id: BOOTTIME smb_pages: 16 flush_interval: 5 block: true }} }}')
        with start_sonde("record", "-c", config, "-o", trace) as recording:
            wait_until(lambda: events(trace), "the session to join")
            site.release.set()
            wait_until(lambda: any(event.request.url.endswith("/stall") for event in events(trace)), "its end")
            recording.terminate()
            assert recording.wait(PATIENCE) == 0 and "flush_interval" in recording.stderr.read()
    assert query(trace, f"SELECT status, ts < {stalled} + 1000000 FROM http WHERE url LIKE '%/stall'") == [[200, 1]]
    event = events(trace)[0]
    assert (event.pid, event.uid, event.process_name) == (curl.pid, os.getuid(), b"curl")
    assert event.tv_sec * 10**9 + event.tv_nsec == event.request.time


def test_what_cannot_be_recorded_is_explained(run, trace):
    assert "needs --pid" in sonde("record", "--http", "-o", trace, status=2).stderr
    assert "the shared libcurl" in run("true").stderr
    assert "--http" in sonde("report", "http", trace, status=1).stderr
    found = json.loads(sonde("doctor", "--format=json").stdout)
    assert [row["result"] for row in found if row["check"] == "network-profiler"] == ["ok"]


@pytest.fixture
def known(trace):
    result = {"elapsed_ns": 80 * MS, "method": "GET", "status": 503, "tls_ns": 25 * MS}
    trace.write_bytes(section(record("network-profiler", pb.NetworkProfilerResult(network_event=[
        {"pid": 7, "tid": 7, "request": {"time": BOOT, "id": 1, "url": "http://h/<b>"}},
        {"pid": 7, "tid": 7, "type": 3, "payload": b"private"},
        {"pid": 7, "tid": 8, "request": {"time": BOOT + 80 * MS, "id": 1, "url": "http://h/<b>", "result": result}}]))))
    return trace


def test_another_thread_may_end_a_request_and_foreign_events_are_counted(known):
    assert query(known, "SELECT tid, dur, status FROM http") == [[7, 80 * MS, 503]]
    assert query(known, "SELECT name, category, dur FROM slices") == [["GET http://h/<b>", "http", 80 * MS]]
    assert query(known, "SELECT count FROM stat WHERE stat_type = 'not_supported'") == [[1]]


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver")
def test_the_viewer_shows_a_request(known, tmp_path):
    sonde("export", known, "--format=html", "-o", tmp_path / "page.html")
    with Browser() as page:
        page.open((tmp_path / "page.html").as_uri())
        page.mouse(".timeline canvas", page.point("Http1", 0, 40 * MS))
        for text in ("GET http://h/<b>", "503", "tls"):
            page.wait_for_text("body", text)
        assert page.errors() == []
