"""Package discovery. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    # The presets sit at the top of the checkout, where people look for them, and inside the package once installed.
    packages=[*find_packages(include=["koopmanrl*"]), "koopmanrl._configs"],
    package_dir={"koopmanrl._configs": "configs"},
    include_package_data=False,  # or setuptools takes the folders of data below for packages that were forgotten
    package_data={
        "koopmanrl": ["py.typed"],
        "koopmanrl._configs": ["*/*.json"],
        "koopmanrl.export": ["c/*"],
        "koopmanrl.environments": ["benchmarks/*"],
    },
)
