import re
import tomllib


def install_page(project, page, folder):
    """Write a manual page's files as an installed package, and return its `[project]` table."""
    for name, text in re.findall(r"^```\w+\n# (\S+)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL):
        project.write(folder / name, text)
    about = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    [(group, entries)] = about["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    project.write(folder / "acme-0.dist-info/entry_points.txt", "\n".join(lines))
    project.write(folder / "acme-0.dist-info/METADATA", f"Name: {about['name']}\nVersion: 0\n")
    return about
