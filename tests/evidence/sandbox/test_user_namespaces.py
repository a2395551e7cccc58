import pytest

from refuto.evidence.sandbox.user_namespaces import describe_namespace_remedy
from tests.support.file_trees import write_tree

APPARMOR_SYSCTL = "proc/sys/kernel/apparmor_restrict_unprivileged_userns"


@pytest.mark.parametrize(
    ("files", "expected", "unexpected"),
    [
        ({APPARMOR_SYSCTL: "1\n"}, ["sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`, and"], "container"),
        (
            {APPARMOR_SYSCTL: "1\n", ".dockerenv": ""},
            ["=0` on the container's host", "seccomp=unconfined"],
            "no sysctl",
        ),
        ({APPARMOR_SYSCTL: "0\n", "run/.containerenv": ""}, ["systempaths=unconfined"], "sysctl"),
        ({"proc/sys/kernel/unprivileged_userns_clone": "0\n"}, ["unprivileged_userns_clone=1"], "apparmor"),
        ({"proc/sys/user/max_user_namespaces": "0\n"}, ["max_user_namespaces=15000"], "apparmor"),
        ({"proc/sys/user/max_user_namespaces": "63000\n"}, ["no sysctl blocks"], "sysctl -w"),
    ],
)
def test_remedy_names_only_detected_restrictions(tmp_path, files, expected, unexpected):
    write_tree(tmp_path, files)
    remedy = describe_namespace_remedy(tmp_path)
    assert all(text in remedy for text in expected) and unexpected not in remedy
