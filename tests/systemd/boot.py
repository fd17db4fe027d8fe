"""Installs the proxy in a small Debian system as the manual says, boots it in QEMU, and runs guest.py there."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import yaml

HERE = Path(__file__).parent
CLONE = HERE.parents[1]
CACHE = CLONE / ".systemd-cache"
ROOT = CACHE / "root"
IMAGE = CACHE / "disk.img"
CONSOLE = CACHE / "console.log"
TIME_LIMIT = 3600
PROGRAMS = {"mmdebstrap": "mmdebstrap", "qemu-system-x86_64": "qemu-system-x86", "mke2fs": "e2fsprogs", "git": "git"}

UNIT = """\
[Unit]
After=multi-user.target
SuccessAction=poweroff-force
FailureAction=poweroff-force

[Service]
Type=exec
WorkingDirectory=/root
ExecStart=/usr/bin/python3 -u /root/guest.py
StandardOutput=tty
StandardError=tty
TTYPath=/dev/ttyS0
"""


def manual(heading, language):
    """The code blocks of one section of the manual."""
    section = (CLONE / "docs/operating.md").read_text().split(f"\n## {heading}\n")[1].partition("\n## ")[0]
    return [textwrap.dedent(block) for block in re.findall(rf"```{language}\n(.*?) *```", section, re.DOTALL)]


def run(*command, **options):
    return subprocess.run(command, check=True, **options)


def run_inside(script):
    """Runs at this machine's own speed, in the guest's files and with no network."""
    variables = ["PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels"]
    # pip reads 0 as "do not compile". The OCI SDK is huge, so compile_bytecode takes only the modules in use.
    variables += ["PIP_NO_COMPILE=0", "PIP_QUIET=1", "PIP_NO_CACHE_DIR=1"]
    run("unshare", "--net", "chroot", ROOT, "env", "-i", *variables, "sh", "-ec", script)


def copy_clone():
    target = ROOT / "root/clone"
    shutil.rmtree(target, ignore_errors=True)
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CLONE, capture_output=True)
    for name in map(os.fsdecode, listed.stdout.split(b"\0")[:-1]):
        if os.path.lexists(CLONE / name):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CLONE / name, target / name, follow_symlinks=False)


def download_wheels():
    pins, downloaded = CLONE / "requirements/run.txt", ROOT / "wheels/run.txt"
    if downloaded.exists() and downloaded.read_text() == pins.read_text():
        return
    # This machine's pip knows the index, and the guest's Python decides which pins apply.
    pip = [sys.executable, "-m", "pip", "--python", ROOT / "usr/bin/python3", "--disable-pip-version-check"]
    run(*pip, "download", "--quiet", "--require-hashes", "--requirement", pins, "--dest", ROOT / "wheels")
    shutil.copy(pins, downloaded)


def install():
    copy_clone()
    # An earlier run's install is undone, but for the libraries, which take long to unpack.
    run_inside("""
        if getent passwd oci-proxy >/dev/null; then userdel oci-proxy; fi
        rm -rf /etc/oci-proxy /var/lib/oci-proxy /opt/oci-proxy/conf /etc/systemd/system/oci-proxy.*
    """)
    run_inside("cd /root/clone\n" + manual("Install under systemd", "sh")[0])
    shutil.rmtree(ROOT / "root/clone")


def compile_bytecode():
    run_inside("""
        /opt/oci-proxy/bin/python -m compileall -q -x '/site-packages/(oci|pip|setuptools)/' /opt/oci-proxy/lib
        /opt/oci-proxy/bin/python -c 'import oci_proxy.process.worker, oci_proxy.upstream.thread_transport'
    """)


def add_checks():
    steps = {
        "config": yaml.safe_load(manual("Install under systemd", "yaml")[0]),
        "start": manual("Install under systemd", "sh")[1],
        "reload": manual("Change the settings", "sh")[0],
        "socket": manual("Restart without refusing a connection", "sh")[0],
    }
    (ROOT / "root/manual.json").write_text(json.dumps(steps))
    shutil.copy(HERE / "guest.py", ROOT / "root")
    (ROOT / "etc/systemd/system/checks.service").write_text(UNIT)
    (ROOT / "etc/hostname").write_text("localhost\n")
    (ROOT / "etc/hosts").write_text("127.0.0.1 localhost\n")


def boot():
    """Returns whether the guest said that every check passed."""
    IMAGE.unlink(missing_ok=True)
    run("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", ROOT, IMAGE, "3G")
    (kernel,) = ROOT.glob("boot/vmlinuz-*")
    arguments = "root=/dev/nvme0n1 rw console=ttyS0 quiet panic=-1"
    # These spare the emulator work. With fixed addresses, it translates a library once for all processes.
    arguments += " mitigations=off cryptomgr.notests norandmaps init_on_alloc=0"
    arguments += " systemd.wants=checks.service systemd.mask=getty.target systemd.mask=timers.target"
    command = [
        *("qemu-system-x86_64", "-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot"),
        # A busy guest's clock counts instructions, so the shipped timeouts hold however slow the emulation is.
        *("-accel", "tcg", "-icount", "shift=0", "-cpu", "Nehalem", "-smp", "1", "-m", "2G"),
        *("-kernel", kernel, "-append", arguments, "-device", "nvme,drive=disk,serial=root"),
        *("-drive", f"file={IMAGE.name},format=raw,if=none,id=disk,cache=unsafe"),
    ]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True, "errors": "replace"}
    with subprocess.Popen(command, cwd=CACHE, **pipes) as qemu, CONSOLE.open("w") as console:
        timer = threading.Timer(TIME_LIMIT, qemu.kill)
        timer.start()
        try:
            for line in qemu.stdout:
                console.write(line)
                print(line, end="", flush=True)
        finally:
            timer.cancel()
            qemu.kill()
    return "Every check passed." in CONSOLE.read_text()


def main():
    if os.geteuid() or os.uname().machine != "x86_64":
        sys.exit("This needs root on an x86-64 Debian machine, to build the guest's files.")
    if missing := [package for program, package in PROGRAMS.items() if not shutil.which(program)]:
        run("apt-get", "update", "-qq")
        run("apt-get", "install", "-y", "-qq", "--no-install-recommends", *missing)
    CACHE.mkdir(exist_ok=True)
    if not ROOT.exists():
        run(HERE / "make-base", ROOT)
    download_wheels()
    install()
    compile_bytecode()
    add_checks()
    print("Booting.", flush=True)
    if not boot():
        sys.exit(f"The guest did not pass. Its console is in {CONSOLE}.")


if __name__ == "__main__":
    main()
