"""Furnishes new network and mount namespaces, and serves in them. Each event is a line of the file `events`."""

import base64
import contextlib
import ctypes
import gzip
import os
import runpy
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

# The namespace has only loopback, so these addresses are reached nowhere but here.
LINKS = """
link set lo up
route add local 11.0.0.0/24 dev lo
route add local 192.0.2.0/24 dev lo
route add local 2001:db8::/64 dev lo
address add 11.0.1.1/32 dev lo
"""
NAMES = {"public.test": "11.0.0.1", "inner.test": "192.0.2.1", "own.test": "11.0.1.1"}
MS_BIND = 4096


def furnish():
    assert not subprocess.check_output(["ip", "-brief", "address", "show", "up"]), "not a new namespace"
    subprocess.run(["ip", "-batch", "-"], input=LINKS, text=True, check=True)
    Path("/proc/sys/net/ipv6/ip_nonlocal_bind").write_text("1")
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
    files = {
        "resolv.conf": "nameserver 127.0.0.1\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: dns\n",
        # PostgreSQL wants its user to have a name.
        "passwd": f"root:x:0:0::/:/bin/sh\ntester:x:{sys.argv[1]}:{sys.argv[1]}::/:/bin/sh\n",
    }
    for name, text in files.items():
        Path(name).write_text(text)
        cover(f"/etc/{name}", name)
    # It would look names up for us from outside the namespace.
    if os.path.isdir("/var/run/nscd"):
        os.mkdir("empty")
        cover("/var/run/nscd", "empty")


def cover(target, source):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(source.encode(), target.encode(), None, ctypes.c_ulong(MS_BIND), None):
        raise OSError(ctypes.get_errno(), f"cannot cover {target}")


def note(*words):
    with open("events", "a") as events:
        events.write(" ".join(map(str, words)) + "\n")


class Web(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        host, key = self.headers["Host"], self.headers.get("Authorization", "-")
        if key.startswith("Basic "):
            key = base64.b64decode(key[6:]).decode()
        note("request", host, self.path, key)
        if os.path.exists("api.py"):
            note("key", key, self.headers.get("X-Api-Key"), self.headers.get("X-Goog-Api-Key"))
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.reply(*runpy.run_path("api.py")["answer"](self.path, body))
        elif self.path.startswith("/private/") and key == "-":
            self.reply(401, b"", {"WWW-Authenticate": "Basic"})
        elif ".git/" in self.path:
            self.git()
        elif self.path == "/echo":
            self.reply(200, f"{key}\n".encode(), {"X-Echo": key})
        elif self.path == "/gzip":
            self.reply(200, gzip.compress(key.encode()), {"Content-Encoding": "gzip"})
        elif self.path == "/redirect":
            self.reply(302, b"", {"Location": f"https://b.test/landed?{key.split()[-1]}"})
        else:
            self.reply(200, f"hello {host}\n".encode(), {})

    do_POST = do_GET

    def git(self):
        path, _, query = self.path.removeprefix("/private").partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        output = subprocess.check_output(["git", "http-backend"], input=sent, env=variables)
        head, _, body = output.partition(b"\r\n\r\n")
        self.reply(200, body, dict(line.split(": ", 1) for line in head.decode().splitlines()))

    def reply(self, status, body, headers):
        self.send_response_only(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def secure(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    context.sni_callback = lambda _socket, name, _context: note("hello", name)

    def handle(client, peer, server):
        with contextlib.suppress(OSError), context.wrap_socket(client, server_side=True) as wrapped:
            Web(wrapped, peer, server)

    return handle


def pump(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def echo(client, _peer, _server):
    note("open", client.getsockname()[0].removeprefix("::ffff:"))
    pump(client, client)
    note("closed")


def sink(client, _peer, _server):
    """Counts what it gets, and never hangs up."""
    note("sunk", sum(map(len, iter(lambda: client.recv(65536), b""))))
    threading.Event().wait()


def proxy(client, _peer, _server):
    """Knows where every name is, as a proxy does for a host with no resolver."""
    with client.makefile() as stream:
        lines = list(iter(lambda: stream.readline().strip(), ""))
    target = lines[0].split()[1]
    users = [base64.b64decode(line.split()[-1]).decode() for line in lines if "Authorization" in line]
    note("proxy", target, *users)
    with socket.create_connection(("127.0.0.1", int(target.rpartition(":")[2]))) as server:
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        threading.Thread(target=pump, args=(client, server)).start()
        pump(server, client)


def resolve(datagram, peer, _server):
    query, server = datagram
    labels, end = [], 12
    while length := query[end]:
        labels.append(query[end + 1 : end + 1 + length].decode())
        end += 1 + length
    name, question = ".".join(labels), query[12 : end + 5]
    note("lookup", name)
    record = b""
    if name in NAMES and question.endswith(b"\0\1\0\1"):
        record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(NAMES[name])
    header = bytes([0x85, 0x80 if name in NAMES else 0x83, 0, 1, 0, bool(record), 0, 0, 0, 0])
    server.sendto(query[:2] + header + question + record, peer)


class Server(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6
    request_queue_size = 512


furnish()
Path("events").touch()
handlers = {7: echo, 9: sink, 80: Web, 443: secure("trusted.pem"), 3128: proxy, 8443: secure("untrusted.pem")}
servers = [Server(("::", port), handler) for port, handler in handlers.items()]
for each in [*servers, socketserver.UDPServer(("127.0.0.1", 53), resolve)]:
    threading.Thread(target=each.serve_forever).start()
print("ready", flush=True)
threading.Event().wait()
