"""Runs inside the guest as root, with only the standard library. Each check builds on those before it."""

import json
import os
import shutil
import signal
import subprocess
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

MANUAL = json.loads(Path("/root/manual.json").read_text())
CONFIG = Path("/etc/oci-proxy/config.yaml")
EMULATOR = Path("/root/emulator")
CHAT = {"model": "meta.llama-3.3-70b-instruct", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 3}


def sh(script):
    result = subprocess.run(["sh", "-ec", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, f"{script}\n{result.stdout}"
    return result.stdout.strip()


def show(name):
    return sh(f"systemctl show --value --property {name} oci-proxy.service")


def journal():
    return sh("journalctl --sync; journalctl --unit oci-proxy.service --output cat")


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "The wait ran out."
        time.sleep(2)
    return result


def send(path, body=None, key="sk-first", content_type="application/json"):
    connection = HTTPConnection("127.0.0.1", 8080, timeout=200)
    data = json.dumps(body) if isinstance(body, dict) else body
    headers = {"Authorization": f"Bearer {key}", "Content-Type": content_type}
    connection.request("POST" if body else "GET", path, data, headers)
    return connection.getresponse()


def call(*arguments, **options):
    reply = send(*arguments, **options)
    text = reply.read().decode()
    assert reply.status == 200, (reply.status, text)
    return text


def configure(**changes):
    CONFIG.write_text(json.dumps(json.loads(CONFIG.read_text()) | changes))


def start_batch(lines, **fields):
    line = {"method": "POST", "url": "/v1/chat/completions", "body": CHAT | fields}
    content = "".join(json.dumps(line | {"custom_id": str(at)}) + "\n" for at in range(lines))
    form = (
        '--cut\r\nContent-Disposition: form-data; name="purpose"\r\n\r\nbatch\r\n'
        f'--cut\r\nContent-Disposition: form-data; name="file"; filename="in.jsonl"\r\n\r\n{content}\r\n--cut--\r\n'
    )
    file = json.loads(call("/v1/files", form, content_type="multipart/form-data; boundary=cut"))["id"]
    assert call(f"/v1/files/{file}/content") == content
    order = {"input_file_id": file, "endpoint": line["url"], "completion_window": "24h"}
    return "/v1/batches/" + json.loads(call("/v1/batches", order))["id"]


def assert_completes(batch, lines):
    until(lambda: json.loads(call(batch))["status"] not in ("validating", "in_progress", "finalizing"))
    ended = json.loads(call(batch))
    assert ended["status"] == "completed", ended
    results = [json.loads(line) for line in call(f"/v1/files/{ended['output_file_id']}/content").splitlines()]
    statuses = sorted((int(result["custom_id"]), result["response"]["status_code"]) for result in results)
    assert statuses == [(at, 200) for at in range(lines)], results


def the_emulator_stands_in_for_oci():
    assert os.listdir("/sys/class/net") == ["lo"]
    sh(f"systemd-run oci-proxy emulate --write-config {EMULATOR} --answer-tokens 200 --token-interval 0.1")
    until((EMULATOR / "emulator-proxy.yaml").exists)
    shutil.copy(EMULATOR / "emulator-key.pem", CONFIG.parent)
    profile = (EMULATOR / "emulator-oci-config").read_text().replace(str(EMULATOR), str(CONFIG.parent))
    (upstream,) = MANUAL["config"]["upstreams"]
    Path(upstream["config_file"]).write_text(profile)
    written = dict(line[2:].split(": ", 1) for line in (EMULATOR / "emulator-proxy.yaml").read_text().splitlines()[1:])
    upstream |= {name: written[name] for name in ("endpoint", "control_endpoint", "compartment_id")}
    CONFIG.write_text(json.dumps(MANUAL["config"] | {"api_keys": ["sk-first"]}))


def it_is_ready_when_systemctl_returns():
    sh(MANUAL["start"])
    call("/ready")
    assert show("StatusText") == "Serving on http://127.0.0.1:8080"
    assert json.loads(call("/v1/chat/completions", CHAT))["choices"][0]["message"]["content"]


def the_hardening_is_in_force():
    process = Path("/proc", show("MainPID"))
    status = dict(line.split(":\t") for line in (process / "status").read_text().splitlines())
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapBnd"], 16)) == ("2", "1", 0), status
    assert status["Uid"].split()[0] == sh("id -u oci-proxy")
    assert not os.listdir(process / "root/root")
    assert os.statvfs(process / "root/opt").f_flag & os.ST_RDONLY


def a_reload_applies_good_settings_and_refuses_bad_ones():
    pid, good = show("MainPID"), CONFIG.read_text()
    assert send("/v1/models", key="sk-second").status == 401
    configure(prot=1)
    sh("systemctl reload oci-proxy")
    until(lambda: "old settings" in show("StatusText"))
    call("/v1/chat/completions", CHAT)

    CONFIG.write_text(good)
    configure(api_keys=["sk-first", "sk-second"])
    sh(MANUAL["reload"])
    until(lambda: "old settings" not in show("StatusText"))
    call("/v1/chat/completions", CHAT, key="sk-second")
    assert (show("MainPID"), show("SubState")) == (pid, "running")


def a_file_and_a_batch_are_served():
    assert_completes(start_batch(3), 3)


def the_watchdog_spares_a_live_process_and_replaces_a_stuck_one():
    pid = show("MainPID")
    until(lambda: time.monotonic() > int(show("ExecMainStartTimestampMonotonic")) / 1e6 + 70)
    assert (show("MainPID"), show("NRestarts")) == (pid, "0")
    os.kill(int(pid), signal.SIGSTOP)
    until(lambda: show("NRestarts") == "1" and show("SubState") == "running")
    assert "Watchdog timeout" in journal() and "most recent call first" in journal()
    call("/v1/chat/completions", CHAT)


def a_connection_to_the_socket_starts_it():
    sh(MANUAL["socket"])
    call("/v1/chat/completions", CHAT)
    assert (show("ActiveState"), show("TriggeredBy")) == ("active", "oci-proxy.socket")
    assert b"LISTEN_FDS=1" in Path("/proc", show("MainPID"), "environ").read_bytes()


def open_stream():
    stream = send("/v1/chat/completions", CHAT | {"stream": True, "max_tokens": 150})
    assert stream.readline()
    return stream


def assert_ends_whole(stream):
    rest = stream.read().decode()
    assert rest.endswith("data: [DONE]\n\n") and '"error"' not in rest, rest[-500:]


def a_restart_finishes_a_stream_and_a_batch_and_refuses_nobody():
    configure(workers=2)
    pid, batch, stream = show("MainPID"), start_batch(4, max_tokens=200), open_stream()
    assert json.loads(call(batch))["status"] != "completed"
    with ThreadPoolExecutor() as threads:
        restart = threads.submit(sh, "systemctl restart oci-proxy")
        until(lambda: show("StatusText") == "Draining")
        waiting = threads.submit(call, "/v1/chat/completions", CHAT)
        assert_ends_whole(stream)
        restart.result()
        waiting.result()
    assert show("MainPID") != pid
    assert_completes(batch, 4)


def two_workers_drain_and_stop_cleanly_and_their_usage_can_be_read():
    assert len(sh("cat /sys/fs/cgroup/system.slice/oci-proxy.service/cgroup.procs").split()) == 3
    stream = open_stream()
    sh("systemctl stop 'oci-proxy.*'")
    assert_ends_whole(stream)
    assert (show("ActiveState"), show("Result"), show("ExecMainStatus")) == ("inactive", "success", "0")
    assert journal().count("Failed with result") == 1  # That one is the watchdog's.
    assert not [words for words in ("Traceback", "not permitted", "Read-only", "SIGKILL") if words in journal()]
    assert CHAT["model"] in sh("sudo -u oci-proxy oci-proxy usage --format csv")


CHECKS = (
    the_emulator_stands_in_for_oci,
    it_is_ready_when_systemctl_returns,
    the_hardening_is_in_force,
    a_reload_applies_good_settings_and_refuses_bad_ones,
    a_file_and_a_batch_are_served,
    the_watchdog_spares_a_live_process_and_replaces_a_stuck_one,
    a_connection_to_the_socket_starts_it,
    a_restart_finishes_a_stream_and_a_batch_and_refuses_nobody,
    two_workers_drain_and_stop_cleanly_and_their_usage_can_be_read,
)


def main():
    """A boot is slow, so a failure does not stop the checks after it."""
    failures = 0
    for check in CHECKS:
        try:
            check()
        except Exception:
            failures += 1
            print(f"FAILED {check.__name__}\n{traceback.format_exc()}")
        else:
            print(f"passed {check.__name__}")
    print(f"{journal()}\n{failures} failed." if failures else "Every check passed.")


if __name__ == "__main__":
    main()
