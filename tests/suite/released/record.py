"""Usage: record.py PROGRAMS ARCHIVE

Has the programs of a release write a state folder, and packs it without its cache. `mod.rs` opens the archive.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from pathlib import Path

TOKEN = "a-token-for-this-test-alone-0123456789"
CALLS = [
    ("write_file", {"workspace": "sales", "path": "data/in.csv", "content": "a,b\n1,2\n"}),
    ("shell", {"workspace": "sales", "command": "ln -s data/in.csv link; echo 'echo ran' >run; chmod 750 run"}),
    ("install_package", {"workspace": "sales", "package_manager": "pip", "package": "alpha"}),
    ("save_skill", {"name": "greet", "description": "Greets", "language": "bash", "code": 'echo "hello $1"'}),
    ("run_python", {"code": "1 / 0"}),
]

programs, archive = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()
folder = tempfile.TemporaryDirectory()
home = Path(folder.name)
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": home}

registry = subprocess.Popen(
    [sys.executable, "-u", Path(__file__).resolve().parents[1] / "packages/registry.py"], **pipes
)
port = registry.stdout.readline().strip()
print(json.dumps(["published", "wheel('beta', '1.0'); wheel('alpha', '1.0', requires=['beta'])"]), file=registry.stdin)
registry.stdin.flush()
while registry.stdout.readline() != "published\n":
    pass

(home / "skills").mkdir()
(home / "config").mkdir()
config = home / "config/sandboxd.toml"
config.write_text(f"skill_dirs = ['{home}/skills']\npackages.pip_index = 'http://127.0.0.1:{port}/simple'")
socket = ["--socket", home / "run/mcp.sock"]
options = [*socket, "--config", config, "--state-dir", home / "state", "--http", "127.0.0.1:0"]
daemon = subprocess.Popen([programs / "sandboxd", *options], stderr=subprocess.PIPE, text=True)
while "listening on" not in daemon.stderr.readline():
    assert daemon.poll() is None

control = [programs / "sandboxctl", *socket]
subprocess.run([*control, "token", "create", "app", "--stdin"], input=TOKEN, text=True, check=True)
url = json.loads(subprocess.check_output([*control, "status", "--json"]))["http"]
for tool, arguments in CALLS:
    headers = {"Authorization": f"Bearer {TOKEN}"}
    request = urllib.request.Request(f"{url}/api/v1/tools/{tool}", json.dumps(arguments).encode(), headers)
    print(tool, json.load(urllib.request.urlopen(request))["outcome"])
subprocess.run([*control, "token", "revoke", "default"], check=True)
for process in (daemon, registry):
    process.terminate()
    process.wait()


def without_cache(member):
    member.uname = member.gname = ""
    return None if member.name == "./cache" else member


with tarfile.open(archive, "w:gz") as packed:
    packed.add(home / "state", ".", filter=without_cache)
