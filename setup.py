"""Lists the packages, with `configs/` as the recipes. The rest is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["lingsched*"]), "lingsched._recipes"],
    package_dir={"lingsched._recipes": "configs"},
)
