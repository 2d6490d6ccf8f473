"""Finds the person or the machine that each file's path names."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path

from edge_ml.data.readers.naming import (
    DATE,
    FILLER,
    FIRST_NUMBER,
    NAMED_SUBJECT,
    SHORT_SUBJECT,
    SPLIT,
    below_common_folder,
    by_pattern,
    fitting,
)
from edge_ml.data.readers.paths import stem

WORD = r"(?<![^\W_])({})(?![^\W_])"
USUAL = (
    r"(?<![^\W_])([^\W_]+)_nohash",
    "(?i)" + WORD.format(NAMED_SUBJECT),
    "(?i)" + WORD.format(SHORT_SUBJECT),
    r"(?<![A-Z])([SPU]\d+)(?=[A-Z]\d|[-_ /]|$)",
)
"""These find a subject with no option, the surest first: 0a7c2a8d_nohash, user_3, id_00, and U01 in G02U01R03."""
FOLDERS = (r"([^/]+)/[^/]*$", r"([^/]+)/[^/]*/[^/]*$", r"([^/]+)/[^/]*/[^/]*/[^/]*$")
WORDS = (
    r"(?:^|/)([^/_.-]+)[^/]*$",
    r"(?:^|/)[^/_-]+[_-]([^/_.-]+)[^/]*$",
    r"(?:^|/)(?:[^/_-]+[_-]){2}([^/_.-]+)[^/]*$",
    r"[_-]([^/_.-]+)\.[^/_-]*$",
)
"""These values of --subject-pattern take one of the three folders above a file, or a word of its name."""
NO_SUBJECT = rf"({FILLER}|{SPLIT}|r|rep|run|fold|exp)[-_ ]?\d*|{DATE}.*|.*\(\d+\)"
CODE = r"[a-z]{1,3}[-_ ]?\d+"


def usual_subjects(files: list[Path], labels: list[str]) -> list[str]:
    """Finds subjects that most paths name in a usual way, and that are not the labels. Other paths get ""."""
    places = ["/".join((*parts, stem(file))) for file, parts in zip(files, below_common_folder(files), strict=True)]
    for pattern in map(re.compile, USUAL):
        subjects = [found[1] if (found := pattern.search(place)) else "" for place in places]
        named = [subject.casefold() for subject in subjects if subject]
        if 2 * len(named) > len(files) and len(set(named)) > 1 and subjects != labels:
            return subjects
    return []


def anonymous(file: Path, subject: str) -> Path:
    """Puts a usual word for a subject in place of this one's name, so that it is not taken for a label."""
    if not subject or subject.isdecimal():  # the same number may also be a class
        return file
    return Path(re.sub(WORD.format(re.escape(subject)), "subject0", file.as_posix()))


def crosses(names: list[str], labels: Sequence[Hashable]) -> bool:
    """Says whether there are several names, and most of them occur with several labels."""
    labels_of_each = Counter(name for name, _ in set(zip(names, labels, strict=True)))
    return len(labels_of_each) > 1 and 2 * sum(count > 1 for count in labels_of_each.values()) > len(labels_of_each)


def possible_subjects(files: list[Path], labels: Sequence[Hashable]) -> dict[str, list[str]]:
    """Suggests values of --subject-pattern, each with its subjects.

    A part of the paths may be a subject if it comes with several labels. If the labels are codes such as VA01, it may
    be the other way round.
    """
    parts = {pattern: by_pattern(files, pattern).labels for pattern in (*FOLDERS, *WORDS)}
    has_dates = any(re.search(DATE, file.name) for file in files)
    no_people = (parts[WORDS[-1]], by_pattern(files, FIRST_NUMBER).labels)  # takes, and classes
    for pattern, names in parts.items():
        # The number of a take comes once with each label, and that of a person again and again.
        recurs = 2 * len(set(zip(names, labels, strict=True))) <= len(names)
        may_be_number = pattern in FOLDERS or (recurs and not has_dates and names not in no_people)
        no_subject = NO_SUBJECT if may_be_number else rf"{NO_SUBJECT}|\d+|."
        if all(names) and crosses(names, labels) and not any(fitting(no_subject, name) for name in set(names)):
            are_codes = all(fitting(CODE, str(label)) for label in set(labels))
            of_labels = [other for other in FOLDERS if are_codes and parts[other] == labels]
            return {each: parts[each] for each in (*of_labels[:1], pattern)}
    return {}
