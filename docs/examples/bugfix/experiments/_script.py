"""What the scripted model says. Claude Code really runs each of these tool calls.

The script is written so that the skill helps with one bug. That is no evidence about a real model.
"""

from niceeval_testkit import Call, Conversation, Reply, ScriptedModel


def conversations(
    *,
    prompt: str,
    file: str,
    reproduce: str,
    edits: dict[str, str],
    further_edits: dict[str, str] | None = None,
) -> list[Conversation]:
    """Two ways to fix one bug: with the skill, if Claude Code offers it, and without."""

    def edit(changes: dict[str, str]) -> list[Call]:
        return [
            Call("Edit", {"file_path": file, "old_string": old, "new_string": new})
            for old, new in changes.items()
        ]

    read = Reply("I'll read the code.", Call("Read", {"file_path": file}))
    run = Call("Bash", {"command": f"python3 -B -c '{reproduce}'"})
    return [
        Conversation(
            Call("Skill", {"skill": "root-cause"}),
            Reply("First I'll reproduce it.", run),
            read,
            *edit(edits | (further_edits or {})),
            run,
            f"I fixed the cause in {file}, and the example now gives the right answer.",
            prompt=prompt,
            when="root-cause",
        ),
        Conversation(read, *edit(edits), f"I fixed it in {file}.", prompt=prompt),
    ]


model = ScriptedModel(
    *conversations(
        prompt="the last five results",
        file="pagination.py",
        reproduce="from pagination import page_count; print(page_count(25, 10))",
        edits={"total // per_page": "(total + per_page - 1) // per_page"},
    ),
    *conversations(
        prompt="1998 cents",
        file="prices.py",
        reproduce='from prices import to_cents; print(to_cents("19.99"))',
        edits={"int(float(price) * 100)": "round(float(price) * 100)"},
    ),
    *conversations(
        prompt="older than 1.9.0",
        file="versions.py",
        reproduce='from versions import latest; print(latest(["1.9.0", "1.10.0"]))',
        edits={
            "def latest(": (
                'def _parts(version):\n    return [int(n) for n in version.split(".")]\n\n\n'
                "def latest("
            ),
            "max(releases)": "max(releases, key=_parts)",
        },
        further_edits={"available > installed": "_parts(available) > _parts(installed)"},
    ),
)
