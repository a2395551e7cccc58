import random
from contextlib import suppress

import pytest

from refuto.evidence.apps.launch_plan import LaunchPlan
from refuto.evidence.apps.planning.plan_derivation import derive_plan
from refuto.evidence.apps.planning.project_files import ProjectFiles
from refuto.evidence.apps.preparation_error import AppPreparationError, summarize_log
from refuto.evidence.file_tree import list_files
from tests.support.file_trees import write_tree

EXPRESS_API = "const app = require('express')(); app.listen(process.env.PORT || 4000)"
EXPRESS_SITE = f"{EXPRESS_API}; app.use(express.static('public'))"
EXPRESS_BUILD_SERVER = f"{EXPRESS_API}; app.use(express.static('../client/dist'))"
FLASK_API = "from flask import Flask\napp = Flask(__name__)\n"
FASTAPI_APP = "from fastapi import FastAPI\napp = FastAPI()\n"
VITE_BUILD = "npm run build -- --sourcemap hidden"


def make_manifest(*dependencies, **scripts):
    return {"scripts": scripts, "dependencies": dict.fromkeys(dependencies, "1")}


def nest_files(directory, files):
    return {f"{directory}/{name}": content for name, content in files.items()}


VITE_PROJECT = {"package.json": make_manifest("vite", dev="vite", build="vite build"), "index.html": ""}
API_PROJECT = {"package.json": make_manifest("express", start="node server.js"), "server.js": EXPRESS_API}

# case id: (files, the `run`, `start` and `serve` lines of the plan)
CASES = {
    "static page": (
        {"index.html": "", "package.json": make_manifest(start="npx serve .")},
        ["serve the resulting pages"],
    ),
    "browser script that listens": (
        {"index.html": "<script src=app.js></script>", "app.js": "import x from './x.js'; x().listen(1)"},
        ["serve the resulting pages"],
    ),
    "vite": (VITE_PROJECT, [f"run {VITE_BUILD}", "serve the resulting pages"]),
    "create react app": (
        {"package.json": make_manifest(start="react-scripts start", build="react-scripts build")},
        ["run npm run build", "serve the resulting pages"],
    ),
    "server beside a root page": (
        {**API_PROJECT, "server.js": EXPRESS_SITE, "index.html": ""},
        ["start npm run start"],
    ),
    "api beside a root page": ({**API_PROJECT, "index.html": ""}, ["start npm run start", "serve index.html"]),
    "only dev": ({"package.json": make_manifest(dev="tsx watch a.ts"), "a.ts": EXPRESS_SITE}, ["start npm run dev"]),
    "compiled server": (
        {"package.json": make_manifest(start="node dist/a.js", build="tsc"), "src/a.ts": EXPRESS_SITE},
        ["run npm run build", "start npm run start"],
    ),
    "no manifest": ({"server.js": EXPRESS_SITE, "public/index.html": ""}, ["start node server.js"]),
    "bun without a manifest": ({"index.ts": "Bun.serve({})"}, ["start bun index.ts"]),
    "next": (
        {"package.json": make_manifest("next", build="next build", start="next start"), "yarn.lock": ""},
        ["run yarn run build", "start yarn run start"],
    ),
    "next export": (
        {
            "package.json": make_manifest("next", build="next build", start="next start"),
            "next.config.js": "module.exports = {output: 'export'}",
        },
        ["run npm run build", "serve the resulting pages"],
    ),
    "sveltekit": (
        {"package.json": make_manifest("@sveltejs/kit", "vite", build="vite build", dev="vite dev")},
        ["run npm run build", "start vite preview"],
    ),
    "nuxt with only dev": ({"package.json": make_manifest("nuxt", dev="nuxt dev")}, ["start npm run dev"]),
    "vite with an api plugin": ({**VITE_PROJECT, "vite.config.js": "{configureServer() {}}"}, ["start npm run dev"]),
    "vite and a server in one package": (
        {
            **VITE_PROJECT,
            "package.json": make_manifest("vite", dev="vite", server="node api.js"),
            "api.js": EXPRESS_API,
        },
        ["start npm run server", "start npm run dev"],
    ),
    "front end and back end": (
        nest_files("client", VITE_PROJECT) | nest_files("server", API_PROJECT),
        ["start cd server && npm run start", "start cd client && npm run dev"],
    ),
    "back end that serves the build": (
        nest_files("client", VITE_PROJECT) | nest_files("server", {**API_PROJECT, "server.js": EXPRESS_BUILD_SERVER}),
        [f"run cd client && {VITE_BUILD}", "start cd server && npm run start"],
    ),
    "root script that starts both": (
        {"package.json": make_manifest(dev='concurrently "npm --prefix server start" "npm --prefix client run dev"')}
        | nest_files("client", VITE_PROJECT)
        | nest_files("server", API_PROJECT),
        ["start npm run dev"],
    ),
    "root script that starts only the back end": (
        {"package.json": make_manifest(start="node server/server.js")}
        | nest_files("client", VITE_PROJECT)
        | nest_files("server", API_PROJECT),
        ["start npm run start", "start cd client && npm run dev"],
    ),
    "static front end and flask": (
        {"frontend/index.html": "", "backend/app.py": FLASK_API, "backend/requirements.txt": "flask"},
        ["start cd backend && flask --app app:app run", "serve frontend/index.html"],
    ),
    "flask script": ({"app.py": f"{FLASK_API}app.run()", "templates/index.html": ""}, ["start python app.py"]),
    "flask factory": (
        {
            "shop/__init__.py": "def create_app():\n    return Flask(__name__)",
            "README.md": "`flask --app shop init-db`",
        },
        ["run flask --app shop init-db", "start flask --app shop run"],
    ),
    "fastapi package": (
        {"src/shop/main.py": f"from shop import db\n{FASTAPI_APP}", "src/shop/db.py": "", "requirements.txt": ""},
        ["start cd src && uvicorn shop.main:app"],
    ),
    "documented port": (
        {
            "api/main.py": FASTAPI_APP,
            "README.md": "```sh\r\ncd api\r\nuv run uvicorn main:app --reload --port 9000\r\n```",
        },
        ["start cd api && uvicorn main:app --port 9000"],
    ),
    "django": (
        {"site/manage.py": "import django", "requirements.txt": "django"},
        [
            "run cd site && python manage.py makemigrations --noinput",
            "run cd site && python manage.py migrate --noinput --run-syncdb",
            "start cd site && python manage.py runserver --noreload 8000",
        ],
    ),
    "streamlit": ({"Home.py": "import streamlit", "pages/a.py": "import streamlit"}, ["start streamlit run Home.py"]),
    "gradio": ({"demo.py": "import gradio\ndemo.launch()"}, ["start python demo.py"]),
    "procfile": (
        {"Procfile": "release: python seed.py\r\nweb: gunicorn app:app\r\n", "app.py": FLASK_API},
        ["run python seed.py", "start gunicorn app:app"],
    ),
    "procfile with a worker": (
        {"Procfile": "worker: python jobs.py\nweb: gunicorn app:app", "app.py": FLASK_API},
        ["start gunicorn app:app", "start export PORT=3100; (python jobs.py) || true"],
    ),
    "documented flask port": (
        {"app.py": FLASK_API, "README.md": "Run `flask run --port 5001`."},
        ["start flask run --port 5001"],
    ),
    "rust": (
        {"Cargo.toml": "", "src/main.rs": "use std::net::TcpListener;"},
        ["run cargo build --offline", "start cargo run --offline"],
    ),
    "java in com.example": (
        {"src/com/example/Main.java": "package com.example; HttpServer.create()"},
        [
            "run javac -d /workspace/classes $(find . -name '*.java')",
            "start java -cp /workspace/classes com.example.Main",
        ],
    ),
    "c with a makefile": ({"Makefile": "serve: app\n\t./app", "a.c": "listen(s, 1)"}, ["run make", "start make serve"]),
    "documented c program": (
        {"Makefile": "app: a.c", "a.c": "listen(s, 1)", "README": "`./test.sh`, `make && ./app 80 [DIRECTORY]`"},
        ["run make", "start ./app 80"],
    ),
    "documented perl script": (
        {"bin/a.pl": "use IO::Socket;", "README": "Usage:\n\n    perl bin/a.pl [--port PORT]"},
        ["start perl bin/a.pl"],
    ),
    "python console script": (
        {
            "pyproject.toml": "[project.scripts]\nshop = 'shop.cli:main'\n[build-system]\nrequires = []",
            "src/shop/cli.py": "def main():\n    web.run_app(app)",
            "README.md": "`uv run shop --port 9000`",
        },
        ["start shop --port 9000"],
    ),
    "php": ({"public/index.php": ""}, ["start php -S 127.0.0.1:8000 -t public"]),
}


def derive_plan_for(directory, files, start_command=None):
    return derive_plan(ProjectFiles(list_files(write_tree(directory, files))), start_command)


@pytest.mark.parametrize("case_id", CASES)
def test_plan_has_expected_commands(tmp_path, case_id):
    files, expected_lines = CASES[case_id]
    plan = derive_plan_for(tmp_path, files)
    lines = [" ".join(line.split()) for line in plan.format_text().splitlines()]
    assert [line for line in lines if line.startswith(("run", "start", "serve"))] == expected_lines
    assert LaunchPlan.model_validate_json(plan.model_dump_json()) == plan


@pytest.mark.parametrize(
    ("files", "expected_programs"),
    [
        ({"package.json": {**API_PROJECT["package.json"], "packageManager": "pnpm@9.1.0+sha1.0"}}, {"pnpm": "9.1.0"}),
        ({"package.json": {**API_PROJECT["package.json"], "packageManager": "pnpm@https://a.test"}}, {"pnpm": "10"}),
        ({"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, {"pnpm": "8"}),
        ({"yarn.lock": "# yarn lockfile v1"}, {"yarn": "1"}),
        ({"yarn.lock": "#\n__metadata:"}, {"yarn": "4"}),
        ({"bun.lock": ""}, {"bun": "latest"}),
    ],
)
def test_manager_and_version_come_from_manifest_or_lock_file(tmp_path, files, expected_programs):
    assert derive_plan_for(tmp_path, API_PROJECT | files).programs == {"node": "", **expected_programs}


@pytest.mark.parametrize("pages", [{"index.html": ""}, nest_files("client", VITE_PROJECT)])
@pytest.mark.parametrize(
    "server", [{"api/Program.cs": "WebApplication.Create()"}, {"main.c": "listen(s, 1)"}, {"api.py": "import falcon"}]
)
def test_pages_beside_server_without_known_command_have_no_plan(tmp_path, pages, server):
    assert derive_plan_for(tmp_path, pages | server) is None


def test_imports_are_installed_only_without_manifest(tmp_path):
    files = {"app.py": f"import os, json\nimport yaml\nimport store\n{FLASK_API}app.run()", "store.py": ""}
    assert derive_plan_for(tmp_path / "a", files).python_installs[0].extra_packages == ("flask", "pyyaml")
    assert (
        derive_plan_for(tmp_path / "b", {**files, "requirements.txt": "flask"}).python_installs[0].extra_packages == ()
    )


@pytest.mark.parametrize(("port", "is_set"), [("process.env.PORT", True), ("process.env.PORT || 4000", False)])
def test_port_variable_is_set_only_for_server_without_default(tmp_path, port, is_set):
    plan = derive_plan_for(tmp_path, {"server.js": f"require('http').createServer().listen({port})"})
    assert ("PORT" in plan.environment) == is_set


def test_task_start_overrides_rules_and_drops_install_steps(tmp_path):
    plan = derive_plan_for(tmp_path, VITE_PROJECT, "npm ci && npm run build && npx vite preview --port $PORT")
    assert (plan.source, plan.servers[0].command) == ("task", "npx vite preview --port $PORT")
    assert [command.command for command in plan.setup_commands] == [VITE_BUILD]


@pytest.mark.parametrize("seed", range(20))
def test_random_mixture_of_projects_yields_plan_inside_submission(tmp_path, seed):
    generator, files = random.Random(seed), {}
    for case_files, _ in generator.sample(list(CASES.values()), 3):
        files |= nest_files(generator.choice([".", "web", "apps/a b"]), case_files)
    files[generator.choice(list(files))] = generator.choice(["", "[]", "\ufeff{}", b"\xff\xfe\0", '{"workspaces": {}}'])
    with suppress(AppPreparationError):
        plan = derive_plan_for(tmp_path, files) or LaunchPlan()
        steps = (*plan.node_installs, *plan.python_installs, *plan.setup_commands, *plan.servers)
        assert all((tmp_path / step.directory).is_dir() and ".." not in step.directory for step in steps)


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("$ build\nerror in a\n$ start\n> node a\nReferenceError: x\n    at a.js:1\n", "ReferenceError: x"),
        ('$ a\nTraceback (most recent call last):\n  File "a.py"\n    x\nNameError: x\n', "NameError: x"),
        ("$ a\nready\nThe server did not listen on any port.\n", "ready\nThe server did not listen on any port."),
    ],
)
def test_summary_names_cause_in_last_command(log, expected):
    assert summarize_log(log) == expected
