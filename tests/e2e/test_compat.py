"""Files of earlier versions open, and interfaces only grow. The material is in tests/compat/."""
import json
import re
import shutil
import subprocess
import sys

import pytest

from harness import ROOT, htrace, sonde
from harness.analysis import query
from harness.detached import Device

COMPAT = ROOT / "tests/compat"
sys.path.append(str(COMPAT))

import interfaces  # noqa: E402

DRAWS = "SELECT count(*) FROM slices WHERE name = 'draw'"


@pytest.fixture(params=sorted((COMPAT / "kept").iterdir()), ids=lambda folder: folder.name)
def kept(request, tmp_path):
    """A copy of one version's files."""
    return shutil.copytree(request.param, tmp_path / "kept")


def test_every_promised_interface_is_there(tmp_path):
    broken = sorted(interfaces.promised() - interfaces.present(tmp_path))
    assert not broken, "other programs rely on these:\n" + "\n".join(broken)


@pytest.mark.parametrize("file, old, new, broken", [
    ("proto/schema/service.proto", r"(message StopSessionRequest \{[^}]*session_id =) 2", r"\1 77", "session_id = 2"),
    ("proto/schema/service.proto", r"(message StopSessionRequest \{[^}]*)uint32 session_id", r"\1sint32 session_id",
     "session_id = 2: uint32"),
    ("proto/schema/service.proto", r"rpc KeepSession", "rpc HoldSession", "/KeepSession"),
    ("proto/schema/service.proto", r"message StopSessionRequest \{", r"\g<0> bool added = 7777;", None),
    ("plugins/include/sonde/plugin.h", r"uint64_t interval_ns;", r"int added; \g<0>", "sonde_host member"),
    ("plugins/include/sonde/plugin.h", r"\(\*start\)\(void \*state", r"\g<0>, int more", "start: "),
    ("plugins/include/sonde/plugin.h", r"SONDE_PLUGIN_ABI 1", "SONDE_PLUGIN_ABI 2", "SONDE_PLUGIN_ABI"),
    ("plugins/include/sonde/plugin.h", r"(struct sonde_plugin \{.*?)\n\};", r"\1\nint added;\n};", None),
    ("plugins/include/sonde/trace.h", r"SONDE_TRACE_COUNTER,\n", r"SONDE_TRACE_ADDED, \g<0>", "SONDE_TRACE_COUNTER"),
    ("common/include/sonde/base.h", r"(struct sonde_bytes \{.*?)\n\};", r"\1\nint added;\n};", "sonde_bytes has 2"),
    ("common/include/sonde/base.h", r"sonde_version\(void\)", "sonde_version(int added)", "sonde_version"),
])
def test_a_planted_change_is_found_unless_it_only_adds(tmp_path, file, old, new, broken):
    is_schema = file.endswith(".proto")
    for folder in ["proto/schema"] if is_schema else interfaces.INCLUDE_FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    facts = interfaces.protocol if is_schema else lambda root: interfaces.c_interfaces(root, root)
    before = set(facts(tmp_path))
    (tmp_path / file).write_text(re.sub(old, new, (tmp_path / file).read_text(), 1, re.S))
    after = set(facts(tmp_path))
    missed = (before - after) & interfaces.promised()
    assert any(broken in fact for fact in missed) if broken else before < after


def test_the_trace_gives_the_answers_that_it_gave(kept):
    trace = kept / "trace.htrace"
    answers = sonde("sql", "--format=csv", trace, input=(COMPAT / "questions.sql").read_text()).stdout
    assert answers == (kept / "answers.csv").read_text()
    assert query(trace, "SELECT * FROM problem WHERE kind != 'note'") == []
    for kind in "summary", "cpu", "heap", "slices", "frames", "http", "watch":
        assert json.loads(sonde("report", kind, trace, "--format=json").stdout)


def test_the_run_opens(kept):
    rows = query(kept / "run", "SELECT device, repeat, count(*) FROM slices WHERE name = 'draw' GROUP BY 1, 2")
    assert rows == [[device, repeat, 10] for device in ("left", "right") for repeat in (1, 2)]
    assert sonde("info", kept / "run").stdout.count(" ok ") >= 4


def test_the_inventory_is_read_and_added_to(kept):
    options = {"env": {"SONDE_INVENTORY": kept / "inventory.json"}}
    before = json.loads((kept / "inventory.json").read_text())["devices"]
    listed = json.loads(sonde("farm", "list", "--tag=right-hand", "--format=json", **options).stdout)
    assert [(row["name"], row["address"]) for row in listed] == [("right", "127.0.0.1:50052")]
    sonde("farm", "add", "third", "unix:/run/third", **options)
    assert json.loads((kept / "inventory.json").read_text())["devices"].items() > before.items()


def test_the_state_folder_is_served(start_server, kept, tmp_path):
    (kept / "state").chmod(0o700)
    server = start_server("--state", kept / "state")
    recordings = server.connect().call("ListRecordings").recordings
    assert [(each.name, each.owner) for each in recordings] == [("night", "alice"), ("box", "alice")]
    assert [(label.key, label.value) for label in recordings[0].labels] == [("build", "kept")]
    assert any(entry.client == "alice" for entry in server.connect().call("ListHistory").entries), "it was not rebuilt"
    Device(server).run("pull", "night", "box", cwd=tmp_path)
    assert query(tmp_path / "night.htrace", DRAWS) == [[10]]
    assert query(tmp_path / "box/box.snapshot-1.htrace", DRAWS) >= [[1]]


def test_the_files_show_nothing_of_the_machine_that_made_them(kept):
    files = [path for path in kept.rglob("*") if path.is_file()]
    text = subprocess.check_output(["strings", *files], text=True)
    assert "PRIVATE KEY" not in text and "CERTIFICATE" not in text
    assert set(re.findall(r"(?<![\w/.:])/([a-z]{3,})/[a-z]", text)) <= {"bin", "lib", "mnt", "usr"}
    for trace in (path for path in files if path.suffix == ".htrace"):
        device = htrace.read(trace, for_smartperf=False).header.device
        assert (device.hostname, device.boot_id, device.cpu_model) == ("board", "", "")
    names = query(kept / "trace.htrace", "SELECT name FROM process WHERE pid > 0")
    assert {name.rpartition("/")[2] for name, in names} <= {"bash", "kept", "sonde", "sonded"}
