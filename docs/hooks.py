"""MkDocs hooks: the README is the site's first page, and links into the rest of the repository become plain text."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files


def on_files(files: Files, config: Any) -> Files:
    readme = (Path(config.docs_dir).parent / "README.md").read_text(encoding="utf-8")
    outside = re.sub(r"\]\((?!docs/|#|http)", "](../", readme)
    content = outside.replace("](docs/", "](").replace('src="docs/', 'src="')
    files.append(File.generated(config, "index.md", content=content))
    return files


def on_page_markdown(markdown: str, **context: Any) -> str:
    return re.sub(r"\[([^]]+)]\(\.\./[^)]*\)", r"\1", markdown)
