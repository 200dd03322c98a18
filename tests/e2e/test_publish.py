"""sonde farm publish, against a real ClickHouse. SONDE_CLICKHOUSE names another server program than Debian's."""
import contextlib
import itertools
import json
import os
import socket
import threading
from urllib.parse import quote

import pytest

from harness import BUILD, sonde, start_sonde
from harness.analysis import query
from harness.clickhouse import PASSWORD, USER, ClickHouse, Gate
from harness.deploy import is_heavy, run as execute
from harness.runs import HOST, MS, clock, entry, frames, write_run

TABLES = ("slices", "stacks", "counters", "traces")
numbers = itertools.count()


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    with ClickHouse(tmp_path_factory.mktemp("clickhouse")) as server:
        yield server


@pytest.fixture
def db():
    return f"test_{next(numbers)}"


@pytest.fixture
def run(tmp_path):
    return write_run(tmp_path / "run", [entry("a", frames([10] * 50), tags=["pi", "rack1"]), entry("dead"),
                                        entry("b", frames([20] * 70))], labels={"build": "7"}, command=["x", "-y"])


def publish(run, server, db, *flags, **options):
    return sonde("farm", "publish", run, "--clickhouse", server.url, "--database", db, *flags, **options)


def contents(house, db):
    return [house.query(f"SELECT * FROM {db}.{table} ORDER BY run, device, repeat, seq") for table in TABLES]


@is_heavy
def test_a_run_is_loaded_once(house, db, run):
    assert "added 120 slices, 0 stacks, 120 counters, 3 traces" in publish(run, house, db).stderr
    assert house.query(f"SELECT device, name, count(), min(ts), max(dur) FROM {db}.slices GROUP BY device, name"
                       " ORDER BY device") == [["a", "draw", 50, HOST + 100 * MS, 10 * MS],
                                               ["b", "draw", 70, HOST + 100 * MS, 20 * MS]]
    assert house.query(f"SELECT max(value), any(process) FROM {db}.counters WHERE name = 'queue'") == [[69, "app"]]
    assert house.query(f"SELECT device, outcome, error, tags, label_values[indexOf(label_names, 'build')], command, day"
                       f" FROM {db}.traces WHERE device != 'b' ORDER BY device") == [
        ["a", "ok", "", ["pi", "rack1"], "7", ["x", "-y"], "2027-01-15"],
        ["dead", "unreachable", "no route", [], "7", ["x", "-y"], "2027-01-15"]]
    first = contents(house, db)
    with Gate(house) as gate:
        publish(run, gate, db)
    assert all(body.startswith(b"SELECT") for body in gate.bodies) and contents(house, db) == first
    publish(write_run(run.parent / "next", [entry("a", frames([10]))]), house, db)
    assert house.query(f"SELECT uniqExact(run), count() FROM {db}.slices") == [[2, 121]]


@is_heavy
def test_stacks_and_counters_of_a_real_recording(house, db, tmp_path):
    trace = tmp_path / "demo.htrace"
    sonde("record", "-o", trace, "--heap", "--stats", *["--cpu"] * (os.geteuid() == 0), "--",
          BUILD / "deploy/demo/sonde-demo", 1)
    publish(write_run(tmp_path / "run", [entry(name, trace.read_bytes(), clock=clock(0)) for name in "ab"]), house, db)
    for metric, column, where in [("allocated", "value", "metric = 'malloc.allocated'"),
                                  ("samples", "events", "metric NOT LIKE 'm%.%'")][:1 + (os.geteuid() == 0)]:
        lines = sonde("export", trace, "--format", "folded", "--metric", metric).stdout.splitlines()
        folded = {stack: int(value) for stack, _, value in (line.rpartition(" ") for line in lines)}
        assert folded and folded == dict(house.query(f"SELECT arrayStringConcat(stack, ';') AS s, sum({column})"
                                                     f" FROM {db}.stacks WHERE device = 'b' AND {where} GROUP BY s"))
    assert house.query(f"SELECT count() FROM {db}.counters WHERE device = 'a' AND name = 'sys.cpu.load'") == query(
        trace, "SELECT count(*) FROM cpu_usage")


@is_heavy
@pytest.mark.parametrize("share", [0, 0.5, "a row", 1])
def test_a_cut_publish_is_completed(house, db, run, share):
    """Each attempt gets one insert through, and has the next cut: unheard, midway, or with only its answer lost."""
    publish(run, house, f"{db}_whole")
    run_id = json.loads((run / "manifest.json").read_text())["id"].encode()
    for attempt in range(100):
        inserts = itertools.count()

        def meddle(body):
            if body.startswith(b"INSERT") and next(inserts) == 1:
                return body.rindex(run_id) - 1 if share == "a row" else int(len(body) * share)

        with Gate(house, meddle=meddle) as gate:
            result = publish(run, gate, db, "--batch", "2K", status=None)
        if not result.returncode:
            break
        assert "publishing again goes on from here" in result.stderr
        assert not any(body.startswith(b"OPTIMIZE") for body in gate.bodies)
    assert attempt > 3 and contents(house, db) == contents(house, f"{db}_whole")
    assert not any(body.startswith(b"OPTIMIZE") for body in gate.bodies)


@is_heavy
def test_two_publishers_at_once_leave_each_row_once(house, db, run):
    both, waited = threading.Barrier(2), itertools.count()

    def meddle(body):
        if body.startswith(b"INSERT") and next(waited) < 2:
            both.wait()

    publish(write_run(run.parent / "first", [entry("x")]), house, db)
    with Gate(house, meddle=meddle) as gate, contextlib.ExitStack() as stack:
        args = "farm", "publish", run, "--clickhouse", gate.url, "--database", db
        processes = [stack.enter_context(start_sonde(*args)) for _ in range(2)]
        assert [process.wait() for process in processes] == [0, 0]
    assert [len(rows) for rows in contents(house, db)] == [120, 0, 120, 4]


@is_heavy
def test_a_run_that_goes_on_is_caught_up_with(house, db, tmp_path):
    def stage(*entries):
        return write_run(tmp_path / "run", entries, id="1f")

    a = entry("a", frames([1]))
    result = publish(stage(a, entry("b"), entry("c", frames([1]), outcome="recording")), house, db, status=1)
    assert "c is left out: it has not ended" in result.stderr
    b, c = entry("b", frames([1] * 2)), entry("c", frames([1] * 3))
    publish(stage(a, b, c), house, db)
    assert house.query(f"SELECT device, outcome FROM {db}.traces ORDER BY device") == [[name, "ok"] for name in "abc"]
    assert "has changed" in publish(stage(entry("a", frames([1] * 9)), b, c), house, db, status=1).stderr
    assert house.query(f"SELECT count() FROM {db}.slices") == [[6]]


@is_heavy
def test_a_repeat_that_never_began_is_replaced_by_what_became_of_it(house, db, tmp_path):
    def stage(*entries):
        run = write_run(tmp_path / "run", entries, id="1f", repeats=2, devices=["a", "b", "c"])
        said = publish(run, house, db).stderr
        return said, house.query(f"SELECT device, repeat, outcome FROM {db}.traces ORDER BY device, repeat")

    first = [entry("a", frames([1])), entry("b", frames([1]))]
    said, rows = stage(*first)
    assert rows == [["a", 1, "ok"], ["a", 2, "missing"], ["b", 1, "ok"], ["b", 2, "missing"], ["c", 1, "missing"]]
    assert "c#1" in said and "0 counters, 0 traces" in stage(*first)[0]
    rest = [entry("a", frames([1] * 2), repeat=2), entry("b", repeat=2), entry("c", b"no trace")]
    assert stage(*first, *rest)[1] == [["a", 1, "ok"], ["a", 2, "ok"], ["b", 1, "ok"], ["b", 2, "unreachable"],
                                       ["c", 1, "unreadable"], ["c", 2, "missing"]]
    assert "0 counters, 0 traces" in stage(*first, *rest)[0]
    assert house.query(f"SELECT count() FROM {db}.slices") == [[4]]


@is_heavy
def test_text_stays_text(house, db, tmp_path):
    text = "'); DROP TABLE x; --\\N\t`é\\"
    run = write_run(tmp_path / "run", [entry(f"{text}\n", frames([1], name=text), tags=[text])], id=text,
                    labels={text: text})
    publish(run, house, db)
    assert "added 0 slices" in publish(run, house, db).stderr
    assert house.query(f"SELECT run, device, name FROM {db}.slices") == [[text, f"{text}\n", text]]
    assert house.query(f"SELECT tags, label_names, label_values FROM {db}.traces") == [[[text]] * 3]


@is_heavy
def test_https_and_passwords(house, db, run, tmp_path):
    tls = tmp_path / "crt", tmp_path / "key"
    execute("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
            "-subj", "/CN=x", "-addext", "subjectAltName=IP:127.0.0.1", "-out", tls[0], "-keyout", tls[1])
    login = {"CLICKHOUSE_USER": USER, "CLICKHOUSE_PASSWORD": PASSWORD}
    with Gate(house, tls) as gate:
        assert "--cacert" in publish(run, gate, db, env=login, status=1).stderr and not gate.bodies
        refusal = publish(run, gate, db, "--cacert", tls[0], env={**login, "CLICKHOUSE_PASSWORD": "guess"}, status=1)
        assert "assword" in refusal.stderr and "guess" not in refusal.stderr
        publish(run, gate, db, "--cacert", tls[0], env=login)
        gate.url = gate.url.replace("://", f"://{USER}:{quote(PASSWORD)}@")
        publish(run, gate, db, "--cacert", tls[0], env={"CLICKHOUSE_PASSWORD": "guess"})


def test_mistakes_are_told_without_the_password(run):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        local = f"http://me:secret@127.0.0.1:{port}"
        # The same socket, by a name that is not known for loopback.
        remote = f"http://me:secret@[::ffff:127.0.0.1]:{port}"
        for args, status, complaint in [
            ([run, "--clickhouse", local], 1, "127.0.0.1: "),
            ([run, "--clickhouse", remote], 2, "unencrypted"),
            ([run, "--clickhouse", remote, "--allow-plain-password"], 1, "connect"),
            ([run, "--clickhouse", local.replace("http", "ftp")], 2, "takes a URL"),
            ([run, "--clickhouse", f"{local}/?password=secret"], 2, "takes no '?'"),
            ([run, "--clickhouse", local, "--database", "a`b"], 2, "--database takes"),
            ([run / "0.htrace", "--clickhouse", local], 2, "is not a run"),
            ([run], 2, "--clickhouse"),
        ]:
            told = sonde("farm", "publish", *args, status=status, env={"no_proxy": "*"}).stderr
            assert complaint in told and "secret" not in told
