import pytest

from refuto.evidence.apps.launch_plan import LaunchPlan, PlanCommand
from refuto.evidence.apps.planning.project_files import ProjectFiles
from refuto.evidence.apps.planning.required_variables import find_unset_variable
from refuto.evidence.file_tree import list_files
from tests.support.file_trees import write_tree

CONNECT_FILES = {"db.ts": "connect(`${process.env.DATABASE_URL!}?ssl`)"}


@pytest.mark.parametrize(
    ("files", "command", "expected_name"),
    [
        (CONNECT_FILES, "true", "DATABASE_URL"),
        ({**CONNECT_FILES, ".env": "DATABASE_URL=\n", ".env.example": "DATABASE_URL=a"}, "true", "DATABASE_URL"),
        ({**CONNECT_FILES, ".env.example": "DATABASE_URL=file:app.db"}, "cp .env.example .env", None),
        ({**CONNECT_FILES, ".env": b"\xef\xbb\xbfDATABASE_URL = file:app.db\r\n"}, "true", None),
        (CONNECT_FILES, "DATABASE_URL=file:app.db node db.js", None),
        ({"app.js": "process.env.JWT_SECRET\n  || 'dev'; process.env.API_URL ?? '/'; process.env.PORT"}, "true", None),
        ({"app.js": "if (process.env.MAPS_KEY) use(process.env.MAPS_KEY)"}, "true", None),
        ({"app.py": "os.getenv('SECRET_KEY', 'dev'); os.environ.get('DB_URL') or 'sqlite://'"}, "true", None),
        ({"app.py": "Client(os.getenv('MAPS_KEY'), timeout)"}, "true", "MAPS_KEY"),
    ],
)
def test_variable_is_unset_only_without_default_check_or_definition(tmp_path, files, command, expected_name):
    plan = LaunchPlan(setup_commands=(PlanCommand(directory=".", command=command),))
    assert find_unset_variable(ProjectFiles(list_files(write_tree(tmp_path, files))), plan) == expected_name
