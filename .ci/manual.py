"""MkDocs hooks. The site has the checkout's layout, so a relative link works in both."""

import itertools
import os
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
PLUGINS = sorted(file.parent for file in ROOT.glob("[!.]*/*/niceeval_*/__init__.py"))
CORE_MODULES = ["niceeval_core", *(f"niceeval_core.{n}" for n in ("expect", "extend", "reports"))]
IMAGES = (".png", ".svg")
# Fenced blocks and code spans match too, so that what looks like a link in them is passed over.
LINK = re.compile(r"^```.*?^```$|`[^`\n]*`|\]\((?!\w+:)([^)#\s]+)", re.MULTILINE | re.DOTALL)
# The first row of each group in the README's table of pages names the reader's goal.
CONTENTS_ROW = re.compile(r"^\| (?:\*\*(.+?)\*\* )?\| \[(.+?)\]\(([^)#]+\.md)\)", re.MULTILINE)


def name_of(path):
    return path.relative_to(ROOT).as_posix()


def reference_pages():
    """A page for each public module, with every name in its `__all__`."""
    loader = griffe.GriffeLoader(search_paths=[ROOT, *(each.parent for each in PLUGINS)])
    for source in (ROOT / "niceeval_core", *PLUGINS):
        loader.load(source.name, submodules=source.parent == ROOT, try_relative_path=False)
    for name in (*CORE_MODULES, *(each.name for each in PLUGINS)):
        module = loader.modules_collection[name]
        # The core's modules list their names as the imports of a stub.
        public = module.imports if name in CORE_MODULES else module.exports
        public = sorted(set(public) - {"exports"}, key=str.lower)
        if entries := [f"::: {name}.{each}" for each in public]:
            yield name, "\n\n".join([f"# {name}", module.docstring.value, *entries])


def source_page(path):
    """What a link to a source file or a folder shows, since the site may have no repository."""
    if path.is_dir():
        files = (each for each in sorted(path.rglob("[!.]*")) if "__pycache__" not in each.parts)
        text = "\n".join(str(each.relative_to(path)) for each in files if each.is_file())
    else:
        text = path.read_text()
    language = "python" if path.suffix == ".py" else "text"
    hidden = "---\nsearch: {exclude: true}\n---\n"
    return f"{hidden}# `{name_of(path)}`\n\n``````{language}\n{text}\n``````\n"


def unescape_pipes(text):
    """GitHub needs a pipe escaped even in a table's code span; Python-Markdown shows the escape."""

    def in_row(row):
        return re.sub(r"`[^`]*`", lambda span: span[0].replace(r"\|", "|"), row[0])

    return re.sub(r"^\|.*", in_row, text, flags=re.MULTILINE)


def contents():
    """Each page's goal, title and path, in the order of the README's table."""
    goal = None
    for new_goal, title, name in CONTENTS_ROW.findall((ROOT / "README.md").read_text()):
        goal = new_goal or goal
        yield goal, title, name


def on_files(files, config):
    readmes = {each.name.replace("_", "-"): name_of(each.parent / "README.md") for each in PLUGINS}
    manual = [row for row in contents() if row[-1] not in readmes.values()]
    reference = dict(reference_pages())
    site = {f"reference/{name}.md": text for name, text in reference.items()}
    sources = set()

    def follow(link, page):
        target = Path(os.path.normpath(page.parent / (link[1] or ".")))
        if not link[1] or target.suffix == ".md" or not target.exists():
            return link[0]
        if target.suffix in IMAGES:
            site[name_of(target)] = target.read_bytes()
            return link[0]
        sources.add(target)
        return f"]({link[1].rstrip('/')}.md"

    for name in ("README.md", *(row[-1] for row in manual), *readmes.values()):
        page = ROOT / name
        site[name] = unescape_pipes(
            LINK.sub(lambda link, at=page: follow(link, at), page.read_text())
        )
    site |= {f"{name_of(path)}.md": source_page(path) for path in sources}

    config.nav = [
        {"Overview": "README.md"},
        *(
            {goal: [{title: name} for _goal, title, name in rows]}
            for goal, rows in itertools.groupby(manual, key=lambda row: row[0])
        ),
        {"Packages": [{title: name} for title, name in readmes.items()]},
        {"API reference": [{name: f"reference/{name}.md"} for name in reference]},
    ]
    unlisted = {f"{name_of(path)}.md" for path in sources}
    ours = [
        File.generated(
            config,
            name,
            content=content,
            inclusion=InclusionLevel.NOT_IN_NAV if name in unlisted else InclusionLevel.INCLUDED,
        )
        for name, content in site.items()
    ]
    return Files([*(each for each in files if each.src_dir != config.docs_dir), *ours])
