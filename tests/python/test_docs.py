"""Runs the Python of the README and the manual, and compares what it prints with what they show."""

import contextlib
import doctest
import io
import re
import unittest
from pathlib import Path

SOURCE = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (SOURCE / page).read_text(), re.MULTILINE | re.DOTALL)


class Docs(unittest.TestCase):
    def test_the_readme(self):
        [lines] = blocks("README.md", "python")
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(lines, {})
        self.assertEqual(printed.getvalue(), "42\n")

    def test_the_manual(self):
        session = doctest.DocTestParser().get_doctest(
            "\n".join(blocks("docs/guides/python.md", "pycon")), {}, "", None, 0
        )
        failed, tried = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(session)
        self.assertEqual((failed, tried >= 10), (0, True))


if __name__ == "__main__":
    unittest.main()
