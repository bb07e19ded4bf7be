"""Ignore files. What git leaves out is right, and every client must leave out the same."""

import os
import random

FILES = [
    *("a.log", "b.txt", "B.TXT", "#x", "!x", "a b", "end ", "]", "[a]", "-", "a*", "é", "7", "x\\"),
    *("a/a.log", "a/b/c", "a/b/a/b.txt", "a/ab", "b/a", "b/c/a/c", "ab/c", "c", "à", "\udce9"),
    *("tab\t", "Icon\r", "c\n", "new\nline/c", "\v"),
]
RULES = [
    *("*.log", "/*.log", "a", "a/", "/a", "a/b", "a/*", "a/**", "**/a", "**/a/", "a/**/c", "**"),
    *("*", "*/", "/*", "*/*", "**/b/**", "**/a/**/c", "***/c", "a**", "?", "??", "a?b", "a/?"),
    *("#x", r"\#x", r"\!x", "a b", "end ", r"end\ ", "c   ", r"a\*", "x\\", "x\\\\", r"a\/b", "/"),
    *("[ab]", "[!ab]", "[^a-c]", "[]]", "[!]]", r"\[a]", "[a", "[a-]", "[c-a]", "a[/]b", "[--9]"),
    *("[[:digit:]]", "[[:upper:]].*", "[[:bad:]]", "[[:alpha:]-]", "[[:a]", r"[\]]", "é", "a//b"),
    *("*.*", "*a*b*", "*.t*t", "b.txt/", "", "!", "a/**/", "**/", "b/**/c/**/c", "a[!x]b", "à"),
    *("tab\t", "Icon\r\r", "c", "[[:space:]]", "[[:punct:]]", "\udce9", "a/b/**/**"),
    # A `!` line brings back a folder but not all in it, and nothing under an ignored folder.
    *("*.log\n!a", "*.log\n!a/", "a\n!a/ab", "a/*\n!a/ab", "*\n!*/\n!c", "a/**\n!a/b/c"),
]
# Git reads none of these as its author meant, so each leaves out just "first" and "lást".
SAVED = [
    f"first{line_end}lást".encode(encoding)
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32")
    for line_end in (" \r\n", "\r")
]
# These match nothing in DEEP_FILE, which a matcher that backtracks takes hours to find out.
MANY_WILDCARDS = "*a" * 30 + "*b\n" + "**/a/" * 20 + "b\n" + "**/*a*a*/" * 20 + "b\n"
DEEP_FILE = "a/" * 40 + "a" * 200

NAMES = ["a", "b", "ab", "a.c", "B", "1", "a b", "a ", "#a", "!a", "*", "[a]", "-", "é", "a\\"]
PIECES = [*"aab*?", "ab", ".c", "[ab]", "[!a]", "[^b]", "[a-c]", "[]-]", "[[:upper:]1]", "[a", "é"]
PIECES += ["\\*", "\\ ", "\\#", "\\!", "\\[a]", "\\\\", "#", " ", "[z-a]", "[[:no:]]", "[a/]"]


def random_rule(rng):
    def component():
        if rng.random() < 0.25:
            return rng.choice(["**", "*"])
        # Versions of git differ about a `**` that is part of a name.
        return "".join(rng.choices(PIECES, k=rng.choice([1, 1, 1, 2, 3]))).replace("**", "*?")

    body = "/".join(component() for _ in range(rng.choice([1, 1, 2, 3])))
    return rng.choice(["", "", "!", "/", "!/"]) + body + rng.choice(["", "", "", "/", "  ", "\r"])


def random_files(rng, depth=0):
    files = {}
    if depth == 0 or rng.random() < 0.3:
        files[".gitignore"] = "".join(f"{random_rule(rng)}\n" for _ in range(6))
    for name in sorted({*rng.sample(NAMES[:3], 2), *rng.sample(NAMES, 3)}):
        if depth < 2 and rng.random() < 0.4:
            files |= {f"{name}/{path}": text for path, text in random_files(rng, depth + 1).items()}
        else:
            files[name] = ""
    return files


def lay_out(top, random_cases):
    """Gives a folder to each rule alone, to rules in random company, and to random trees."""
    rng = random.Random(1)

    def some_rules():
        return "".join(rng.choice(["", "!"]) + f"{rule}\n" for rule in rng.sample(RULES, 5))

    rules = [{".gitignore": f"{rule}\n"} for rule in RULES]
    rules += [
        {".gitignore": some_rules(), "a/.gitignore": some_rules()} for _ in range(random_cases)
    ]
    cases = [dict.fromkeys(FILES, "") | files for files in rules]
    cases += [random_files(rng) for _ in range(random_cases)]
    for number, files in enumerate(cases):
        for path, text in files.items():
            (top / str(number) / path).parent.mkdir(parents=True, exist_ok=True)
            (top / str(number) / path).write_bytes(os.fsencode(text))
