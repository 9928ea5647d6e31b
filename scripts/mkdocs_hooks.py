"""MkDocs hooks that add the Markdown files of the repository's root to the site, beside those of docs/."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: MkDocsConfig) -> None:
    for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md"):
        files.append(File.generated(config, name, abs_src_path=str(ROOT / name)))


def on_page_markdown(markdown: str, **_: object) -> str:
    """On the site all pages share one folder."""
    return markdown.replace("](docs/", "](").replace("](../", "](")
