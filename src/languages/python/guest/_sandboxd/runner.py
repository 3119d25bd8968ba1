"""Runs Python in a sandbox that was started ahead of it.

Descriptor 3 brings a request: a line of JSON, the code, then the params. Before it, an empty line is time to take a
step ahead, a line after `!` is imports to do ahead, and a line after `?` is imports to try. On descriptor 4 we write
a newline when ready, a byte when such imports are done, and a line of JSON for each request. Unless this is a session,
we then exit. Where an exit has nothing left to do we stop ourselves instead, which ends the run at less cost.
"""

from __future__ import annotations

import _signal
import _thread
import atexit
import builtins
import gc
import io
import json
import os
import stat
import sys
from types import FrameType, ModuleType

from . import ahead, ending, imports, notebook, script, values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO

REQUEST, REPLY = 3, 4
MAIN_FILE = "/code/main.py"
STARTER = "_sandboxd.starter"
PICTURES = "_sandboxd.pictures"
SUITS_TEMPLATE = b"T"


class Request:
    def __init__(self, pipe: BinaryIO) -> None:
        line = pipe.readline()
        if not line:
            os._exit(0)
        self.header: dict[str, Any] = json.loads(line)
        self.source = pipe.read(self.header["code_bytes"])
        self.params = pipe.read(self.header["params_bytes"])
        self.interrupted = False

    def serve(self, file: str, scope: dict[str, Any], **options: Any) -> dict[str, Any]:
        """Runs the code, or finds that it needs packages first. Returns the reply."""
        as_handler = self.header["mode"] == "handler"
        try:
            code = script.Script(self.source, file, as_handler, **options)
            if as_handler:
                notebook.prepare(self.source)
            needs = self.header["ask"] and imports.needs(self.source, code.tree, ahead.folder, self.header["have"])
            if needs:
                return {"needs": needs}
            notebook.watch_drawing(self.source)
            if "cell" in self.header:
                rich().run(code, scope, self.header["cell"]["env"])
                return {}
            if as_handler:
                return self.handle(code, scope)
            code.run(scope)
            return {}
        except SystemExit as request:
            if "cell" in self.header:
                rich().note_error(request)
            status = status_of(request)
            if status is not None:
                return {"exit": status}
            report = f"{request.code}\n"
        except BaseException as error:
            if not as_handler:
                self.interrupted = isinstance(error, KeyboardInterrupt)
                return {"exit": report_uncaught(error)}
            if "cell" in self.header:
                rich().note_error(error)
            report = script.describe(error)
        if as_handler:
            return {"exit": 1, "error": report.rstrip()}
        complain(report)
        return {"exit": 1}

    def take_params(self) -> Any:
        """JSON has no cycles, and the collector would else go over a large value again and again as it grows."""
        collects = gc.isenabled()
        gc.disable()
        try:
            return json.loads(self.params)
        finally:
            self.params = b""
            if collects:
                gc.enable()

    def handle(self, code: script.Script, scope: dict[str, Any]) -> dict[str, Any]:
        try:
            return values.reply_with(code.handle(scope, self.take_params()))
        except SystemExit as request:
            status = status_of(request)
            if status is None:
                raise
            return {"exit": status, **values.reply_with(next(iter(script.main_results), None))}
        finally:
            script.main_results.clear()


def rich() -> Any:
    """Only a notebook's cell loads it."""
    return __import__("_sandboxd.rich", fromlist=["_"])


def status_of(request: SystemExit) -> int | None:
    """None if it carries a message."""
    return (request.code or 0) & 0xFF if request.code is None or isinstance(request.code, int) else None


def report_uncaught(error: BaseException) -> int:
    """Does what the interpreter does with it. Returns the exit status."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != MAIN_FILE:
        frames = frames.tb_next
    # These keep the failed frames' objects until the exit.
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, frames
    if sys.excepthook is sys.__excepthook__:
        complain(script.describe(error))
        return 1
    try:
        sys.excepthook(type(error), error.with_traceback(frames), frames)
    except SystemExit as request:
        status = status_of(request)
        if status is not None:
            return status
        complain(f"{request.code}\n")
    except BaseException as failure:
        complain(script.describe(failure))
    return 1


def complain(report: str) -> None:
    ending.flush_streams()
    try:
        sys.stderr.write(report)
    except Exception:  # The script has closed or removed it.
        write_all(2, report.encode(errors="replace"))


def add_pictures(reply: dict[str, Any]) -> None:
    if PICTURES in sys.modules or "matplotlib.pyplot" in sys.modules:
        pictures = __import__(PICTURES, fromlist=["_"])
        try:
            reply["images"] = pictures.take()
        except Exception as error:  # A figure that cannot be drawn must not cost the result.
            print(f"a figure could not be drawn: {error}", file=sys.stderr)
        if pictures.notices:
            reply["notice"] = "\n".join(filter(None, [reply.get("notice"), *pictures.notices]))
            pictures.notices.clear()


def as_line(reply: dict[str, Any]) -> bytes:
    """The result is JSON already."""
    result = reply.pop("result", b"null")
    return b'{"result":%s%s%s\n' % (result, b"," if reply else b"", values.encode(reply)[1:])


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]


def run_once(request: Request, scope: dict[str, Any], code_file: int) -> int:
    """Returns the exit status, if the interpreter is to exit for real."""
    # Tracebacks and multiprocessing's spawn read the script from its file.
    write_all(code_file, request.source)
    os.ftruncate(code_file, len(request.source))
    os.close(code_file)
    pid = os.getpid()
    end = ending.Ending()
    reply = {"shadowed": True} if ahead.is_outdated() else request.serve(MAIN_FILE, scope)
    status: int = reply.get("exit", 0)
    # A forked child may reach the script's end too.
    if os.getpid() == pid:
        add_pictures(reply)
        if not send(as_line(reply)):
            status = 1
        elif not request.interrupted and end.finish_quickly():
            os.kill(pid, _signal.SIGSTOP)
    gc.unfreeze()
    if request.interrupted:
        # The interpreter then ends by the signal, after its exit. The traceback is out already.
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt
    return status


def send(reply: bytes) -> bool:
    """False if a result is lost."""
    try:
        write_all(REPLY, reply)
    except OSError:
        if not reply.startswith(b'{"result":null'):
            write_all(1, b"the result is lost, since the code closed descriptor 4\n")
            return False
    return True


def run_session(request: Request, scope: dict[str, Any], pipe: io.BufferedReader) -> int:
    from .session import Session

    session, pid = Session(), os.getpid()
    while True:
        os.environ.update(request.header.get("env", {}))
        file = session.begin(request.source, request.header["packages_changed"])
        try:
            stale = request.header["packages_changed"] and session.note_packages()
            reply = request.serve(file, scope, run_async=session.run_async)
            session.end()
            if stale:
                reply["notice"] = "\n".join(filter(None, [stale, reply.get("notice")]))
        except KeyboardInterrupt:  # It came just as the code finished.
            reply = {"exit": 1}
        if os.getpid() != pid:
            return int(reply.get("exit", 0))
        if "cell" in request.header:
            reply["cell"] = rich().take_report()
        add_pictures(reply)
        ending.flush_streams()
        write_all(REPLY, as_line(reply))
        session.run_tasks_until_readable(REQUEST)
        if not pipe.peek(1):
            return close_session(scope)
        request = Request(pipe)


def close_session(scope: dict[str, Any]) -> int:
    """A real exit writes out what the code's open files hold. With a thread left it would wait, or pass them over."""
    if _thread._count():
        atexit._run_exitfuncs()
        scope.clear()
        gc.collect()
        os._exit(0)
    return 0


def time_is_up(_: int, frame: FrameType | None) -> None:
    """The engine's last signal. Whole lines are out already."""
    ending.flush_streams()
    while frame and frame.f_back:
        frame = frame.f_back
    if frame and frame.f_code.co_name == "_shutdown":
        write_all(2, b"the code has finished, but a thread is still running: close or join what started it\n")
    os._exit(1)


def rehearse() -> None:
    """The first use of each path is the slow one, so it happens before the request."""
    header = b'{"mode": "handler", "ask": true, "have": [], "code_bytes": %d, "params_bytes": 8}\n'
    source = b"def handler(args):\n  return {'a': [args['n'] + 1.5]}"
    ahead.hidden_packages()
    as_line(Request(io.BytesIO(header % len(source) + source + b'{"n": 1}')).serve(MAIN_FILE, {}))
    try:
        ending.Ending().is_nothing_left()
    except OSError:  # A template has no /proc.
        ending.has_finalizers()


def prepare_template(statements: list[str]) -> None:
    # The template's own imports must not stand in for a workspace's modules of the same name.
    for name in sys.modules.keys() - STARTED_WITH:
        del sys.modules[name]
    if statements:
        ahead.run(";".join(statements))
    gc.collect()
    # Enough times for the interpreter to specialise the code, which it would else do in each child.
    for _ in range(10):
        rehearse()


def prime(statements: str, is_trial: bool) -> None:
    """Does the imports that the next script is expected to start with. They must leave no trace but the modules."""
    answer = b"\n"
    if is_trial:
        from .guard import Guard

        with Guard(ahead.folder) as guard:
            ahead.run(statements)
        answer = SUITS_TEMPLATE if guard.suits_template() else answer
    else:
        ahead.run(statements)
    # A file that they have read there may be gone by the call.
    if ahead.is_outdated():
        os._exit(1)
    ending.flush_streams()
    for stream in (1, 2):
        reader = os.open(f"/proc/self/fd/{stream}", os.O_RDONLY | os.O_NONBLOCK)
        if ahead.has_output(reader):
            os._exit(1)
        os.close(reader)
    os.write(REPLY, answer)


def main() -> int:
    for stream in (sys.stdout, sys.stderr):
        # A line is one write: whole beside other processes' lines, and out before any timeout.
        stream.reconfigure(line_buffering=True, write_through=False)  # type: ignore[union-attr]
    # An import done ahead may keep any of these. Our main module stays alive under another name.
    module = ModuleType("__main__")
    vars(module).update(__file__=MAIN_FILE, __builtins__=builtins)
    sys.modules[STARTER], sys.modules["__main__"] = sys.modules["__main__"], module
    sys.argv = [MAIN_FILE]
    ahead.hide_folder()
    ahead.restore_user_base()
    steps = [rehearse]
    if stat.S_ISSOCK(os.fstat(REQUEST).st_mode):
        from . import template

        template.serve(prepare_template)
        ahead.reseed()
        steps.append(template.copy_pages)
    os.set_inheritable(REQUEST, False)
    os.set_inheritable(REPLY, False)

    _signal.signal(_signal.SIGPWR, time_is_up)
    # Not emptied yet: a session's interpreter does not use it, and the caller may have a file there.
    code_file = os.open(MAIN_FILE, os.O_WRONLY | os.O_CREAT, 0o644)
    pipe = open(REQUEST, "rb", closefd=False)  # noqa: SIM115
    os.write(REPLY, b"\n")
    while pipe.peek(1).startswith((b"\n", b"!", b"?")):
        line = pipe.readline().decode()
        if line != "\n":
            prime(line[1:], is_trial=line.startswith("?"))
        elif steps:
            steps.pop(0)()
    ahead.show_folder()

    request = Request(pipe)
    sys.argv += request.header["args"]
    if request.header["mode"] == "handler" and "cell" not in request.header:
        os.dup2(1, 2)
    ahead.restart_clocks()
    ahead.show_packages()
    if request.header["session"]:
        os.close(code_file)
        return run_session(request, vars(module), pipe)
    return run_once(request, vars(module), code_file)


STARTED_WITH = {*sys.modules, STARTER}
