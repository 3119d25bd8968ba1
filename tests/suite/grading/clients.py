"""Calls /run_code through the real clients. The arguments are the part to run, the server's URL, and a time."""

import importlib.util
import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PART, URL, SECONDS = sys.argv[1:]
CLIENTS = 64
CPP = '#include <cstdio>\nint main() { long n; scanf("%ld", &n); printf("%ld\\n", n * 2); }'


def load_verl():
    """Only the module that calls the server, since the package itself imports torch."""
    file = Path(importlib.util.find_spec("verl").origin).with_name("utils") / "reward_score/sandbox_fusion/utils.py"
    spec = importlib.util.spec_from_file_location("verl_client", file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def human_eval():
    from human_eval.data import read_problems
    from sandbox_fusion import RunCodeRequest, RunStatus, run_code

    def passes(problem, body):
        code = f"{problem['prompt']}{body}\n{problem['test']}\ncheck({problem['entry_point']})\n"
        reply = run_code(RunCodeRequest(code=code, language="python"), endpoint=URL, max_attempts=1)
        assert reply.run_result.status == "Finished", reply
        assert "SyntaxError" not in reply.run_result.stderr, reply
        return reply.status == RunStatus.Success

    def broken(problem):
        """It does the work, and then returns something else."""
        name = problem["entry_point"]
        spoil = f"right = {name}\ndef {name}(*args):\n    return [right(*args)]"
        return f"{problem['canonical_solution']}\n{spoil}"

    problems = list(read_problems().values())
    with ThreadPoolExecutor(8) as threads:
        good = list(threads.map(lambda problem: passes(problem, problem["canonical_solution"]), problems))
        bad = list(threads.map(lambda problem: passes(problem, broken(problem)), problems))
    print(f"{sum(good)} of {len(good)} passed, and {sum(bad)} of {len(bad)} broken ones")


def verl():
    check = load_verl().check_correctness
    url = f"{URL}/run_code"
    code = "import time\nn = int(input())\ntime.sleep(n)\nprint(n)"
    print(check(url, {"inputs": ["0", "0", "x", "100"], "outputs": ["0", "1", "", ""]}, code, timeout=2)[0])
    code = "class Solution:\n    def add(self, a, b):\n        return a + b"
    print(check(url, {"inputs": ["1\n2", "1\n2"], "outputs": ["3", "4"], "fn_name": "add"}, code)[0])
    cases = {"inputs": ["2", "2"], "outputs": ["4", "5"]}
    print(check(url, cases, CPP, language="cpp")[0])
    print(check(url, cases, "int main() { x }", language="cpp")[0])


def crowd():
    """Each answer depends on a number that no other request has."""
    call = load_verl().call_sandbox_api
    numbers = itertools.count()
    end = time.monotonic() + float(SECONDS)
    kinds = [
        ("python", "print(int(input()) * 2)", "Success"),
        ("python", "import sys\nprint(int(input()) * 2)\nsys.exit(1)", "Failed"),
        ("cpp", CPP, "Success"),
        ("bash", "read -r n; echo $((n * 2))", "Success"),
    ]

    def is_right():
        number = next(numbers)
        language, code, status = kinds[number % len(kinds)]
        reply, error = call(f"{URL}/run_code", code, str(number), 60, 2, 1024, language)
        if error or (reply["status"], (reply["run_result"] or {}).get("stdout")) != (status, f"{number * 2}\n"):
            print(error or reply, file=sys.stderr)
            return False
        return True

    def client(_):
        answers = [is_right()]
        while time.monotonic() < end:
            answers.append(is_right())
        return answers

    with ThreadPoolExecutor(CLIENTS) as threads:
        each = list(threads.map(client, range(CLIENTS)))
    answers = [answer for answers in each for answer in answers]
    print(f"{len(each)} clients got {answers.count(False)} wrong of {len(answers)} answers")


globals()[PART]()
