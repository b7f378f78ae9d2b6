import niceeval_core as ne


@ne.evaluation(group=ne.Group("notes", chain=True), cases={"1-first": "a\n", "2-next": "a\na\n"})
async def note(t, case):
    await t.send("Add a note.")
    t.only_changed("notes")
    assert await t.sandbox.read_text("notes") == case
