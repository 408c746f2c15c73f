"""What several parts install from."""

import pytest

from commands import copy_working_tree, run


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository whose one commit is the working tree."""
    folder = copy_working_tree(tmp_path_factory.mktemp("repository"))
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Everything"]):
        run("git", *command, cwd=folder)
    return folder
