"""One way to walk a folder and to expand a glob, for models and for samples."""

import pytest

from onnx2tf_converter._folders import files_under
from pytest_onnx2tf import UsageError
from pytest_onnx2tf._options.paths import find_models, models_under, relative

WANTED = ["B.ONNX", "a.onnx", "build/deep/c.Onnx", "gone.onnx", "linked/d.onnx"]


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "work [old]" / "models"
    skipped = [".git/x.onnx", "._a.onnx", "env/lib/x.onnx", "env/pyvenv.cfg", "node_modules/x.onnx", "__MACOSX/x.onnx"]
    for name in [*WANTED[:3], *skipped, "notes.txt", "Thumbs.db", "../cache/d.onnx"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "gone.onnx").symlink_to("not-pulled")
    (root / "linked").symlink_to("../cache")
    (root / "build/up").symlink_to("../..")
    (root / "self").symlink_to(".")
    (root / "../cache/back").symlink_to("../models")
    return root


def names(paths, root):
    return [relative(path, root) for path in paths]


@pytest.mark.parametrize("pattern", ["models", "models/**/*.onnx", "{root}/**/*.ONNX"])
def test_a_folder_and_a_glob_find_the_same_models(root, pattern):
    assert names(find_models(pattern.format(root=root), [root.parent]), root) == WANTED


def test_with_no_suffixes_every_visible_file_is_found(root):
    assert names(files_under(root), root) == [*WANTED, "notes.txt"]


def test_a_dangling_link_that_may_have_been_a_folder_is_kept(root):
    (root / "v2").symlink_to("not-mounted")
    (root / "log.txt").symlink_to("not-written")
    assert names(models_under(root), root) == [*WANTED, "v2"]


def test_a_skipped_folder_is_searched_when_it_is_named(root):
    assert names(find_models("env", [root]), root) == ["env/lib/x.onnx"]
    assert names(find_models("*/lib/[x-z].onnx", [root]), root) == ["env/lib/x.onnx"]


def test_a_folder_that_cannot_be_read_is_an_error(root):
    with pytest.raises(UsageError, match=r"Cannot read the folder .*absent"):
        models_under(root / "absent")
