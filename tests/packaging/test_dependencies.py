"""pyproject.toml names what the code imports, and nothing else."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
# Lightning's logger imports one, and Lightning does not require it. `zoneinfo` reads the other.
INDIRECT = {"tensorboard", "tzdata"}


def required(lines):
    names = set()
    for requirement in map(Requirement, lines):
        if requirement.name == PROJECT["name"]:
            names |= required(line for extra in requirement.extras for line in EXTRAS[extra])
        elif not requirement.extras:  # gymnasium[mujoco] adds to a package that is there already
            names.add(canonicalize_name(requirement.name))
    return names


def imported(folder, statements=ast.walk):
    modules = set()
    for path in (ROOT / folder).rglob("*.py"):
        for node in statements(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    owners = packages_distributions()
    foreign = modules - sys.stdlib_module_names - {"pgo2_lightning"}
    return {canonicalize_name(owners.get(module, [module])[0]) for module in foreign}


def test_the_dependencies_are_what_the_package_imports_less_the_extras():
    needed = imported("pgo2_lightning") - required(EXTRAS["all"])
    assert needed | INDIRECT == required(PROJECT["dependencies"])


def test_no_module_needs_an_extra_to_be_imported():
    at_the_top = imported("pgo2_lightning", lambda module: module.body)
    assert at_the_top <= required(PROJECT["dependencies"])


def test_all_is_every_extra_but_dev_and_dev_includes_it():
    for_users = [line for name in EXTRAS.keys() - {"all", "dev"} for line in EXTRAS[name]]
    assert required(for_users) == required(EXTRAS["all"]) < required(EXTRAS["dev"])
