"""An Inspect evaluation with a sandbox for each sample. Usage: inspect eval inspect_eval.py --model MODEL"""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, python

QUESTION = "What is the sum of the numbers in numbers.txt?"


@task
def sums() -> Task:
    return Task(
        dataset=[
            Sample(QUESTION, target="42", files={"numbers.txt": "19\n23\n"}),
            Sample(QUESTION, target="5050", setup="#!/bin/sh\nseq 100 >numbers.txt\n"),
        ],
        solver=[use_tools(bash(timeout=30), python(timeout=30)), generate()],
        scorer=includes(),
        sandbox="sandboxd",
    )
