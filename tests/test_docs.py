"""Runs the commands and Python code of the current docs and of 0.1's, with long jobs shortened.

Code that several pages have in common runs only for the first of them, and the current docs come
first. So a page of tests/fixtures/v1_docs has a test only for what the current docs no longer show.
"""

import ast
import json
import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest
from PIL import Image
from samples import ASTRONAUT, CASES, load_face_crop

import rayshift
from rayshift.api import train

ROOT = Path(__file__).parents[1]
CURRENT_PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CURRENT_NOTEBOOKS = sorted((ROOT / "docs").rglob("*.ipynb"))
V1_PAGES = sorted((ROOT / "tests/fixtures/v1_docs").glob("*.md"))
# Appended to each command. The last value of a repeated option applies.
SHORTENING_OPTIONS = {
    "prepare": "--count 16",
    "train": "--kimg 0.001 --set diagnostic_samples=8",
    "generate": "--frames 2",
    "export": "--resolution 24",
    "evaluate": "--samples 8 --metrics pose",
}
# If Python code contains the key, it must write the file.
EXPECTED_FILE_BY_CODE = {'"turned.png"': "turned.png", 'demo("demo")': "demo/orbit.mp4"}


def format_page_id(page):
    return page.relative_to(ROOT).as_posix()


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def read_commands(page):
    """Return each command of the `sh` blocks as a tuple of arguments."""
    lines = "".join(read_code_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    commands = (tuple(shlex.split(line, comments=True)) for line in lines)
    return [command for command in commands if command]


def read_python_code(page):
    if page.suffix == ".ipynb":
        cells = json.loads(page.read_text())["cells"]
        return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    return "\n".join(read_code_blocks(page, "python"))


def uses_output(command, earlier_command):
    """Return whether an argument of `command` is, or is inside, the other's `--out`."""
    if "--out" not in earlier_command:
        return False
    output_path = Path(earlier_command[earlier_command.index("--out") + 1])
    return any(Path(argument).is_relative_to(output_path) for argument in command[2:])


def select_new_commands(commands, covered_chains):
    """Drop the commands that have already run with the same inputs, unless another needs them.

    Args:
        commands: The commands of one page, in order.
        covered_chains: The chains of earlier pages, to which this page's are added. A chain is a
            command preceded by all commands whose outputs it depends on.
    """
    chain_indices, selected_indices = [], set()
    for index, command in enumerate(commands):
        indices = {index}
        for earlier_index in range(index):
            if uses_output(command, commands[earlier_index]):
                indices |= chain_indices[earlier_index]
        chain_indices.append(indices)
        chain = tuple(commands[chain_index] for chain_index in sorted(indices))
        if chain not in covered_chains:
            covered_chains.add(chain)
            selected_indices |= indices
    return [commands[index] for index in sorted(selected_indices)]


def collect_command_cases():
    covered_chains, cases = set(), []
    for page in [*CURRENT_PAGES, *V1_PAGES]:
        if commands := select_new_commands(read_commands(page), covered_chains):
            cases.append(pytest.param(commands, id=format_page_id(page)))
    return cases


def collect_python_cases():
    case_by_syntax_tree = {}
    for page in [*CURRENT_PAGES, *CURRENT_NOTEBOOKS, *V1_PAGES]:
        if code := read_python_code(page):
            case = pytest.param(code, id=format_page_id(page))
            case_by_syntax_tree.setdefault(ast.dump(ast.parse(code)), case)
    return list(case_by_syntax_tree.values())


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """A directory with the input files that the docs refer to."""
    directory = tmp_path_factory.mktemp("docs_inputs")
    Image.open(ASTRONAUT).save(directory / "photo.jpg")
    group_photo = Image.new("RGB", (600, 200))
    for index in range(3):
        group_photo.paste(load_face_crop(200), (200 * index, 0))
    group_photo.save(directory / "group.jpg")
    (directory / "photos").mkdir()
    load_face_crop().save(directory / "photos/a.jpg")
    shutil.copy(CASES / "stylegan2_ada.pkl", directory / "stylegan2.pkl")
    rayshift.prepare(
        directory / "photos", directory / "data.zip", size=64, cameras="faces", mirror=True
    )
    return directory


@pytest.fixture
def _docs_environment(input_directory, short_inversion, tmp_path, monkeypatch):
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(train, "dry_run", partial(train.dry_run, step_count=2))


@pytest.mark.usefixtures("_docs_environment")
@pytest.mark.parametrize("commands", collect_command_cases())
def test_docs_commands_run(commands, run_cli):
    for program, name, *arguments in commands:
        assert program == "rayshift"
        assert run_cli(name, *arguments, *SHORTENING_OPTIONS.get(name, "").split())


@pytest.mark.usefixtures("_docs_environment")
@pytest.mark.parametrize("code", collect_python_cases())
def test_docs_python_code_runs(code):
    exec(code, {})
    for fragment, path in EXPECTED_FILE_BY_CODE.items():
        if fragment in code:
            assert Path(path).exists()


@pytest.mark.parametrize("page", CURRENT_PAGES, ids=format_page_id)
def test_docs_relative_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [heading.replace(" ", "-") for heading in headings]


def test_select_new_commands_skips_only_commands_with_identical_inputs():
    train_a = ("rayshift", "train", "a.zip", "--out", "run")
    train_b = ("rayshift", "train", "b.zip", "--out", "run")
    info = ("rayshift", "info", "run/model.safetensors")
    export = ("rayshift", "export", "run", "--out", "car.glb")
    demo = ("rayshift", "demo")
    covered_chains = set()
    assert select_new_commands([train_a, info, demo], covered_chains) == [train_a, info, demo]
    assert select_new_commands([demo, train_a, info], covered_chains) == []
    assert select_new_commands([train_a, info, export], covered_chains) == [train_a, export]
    assert select_new_commands([train_b, demo, info], covered_chains) == [train_b, info]
