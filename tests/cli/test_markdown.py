from markdown_it import MarkdownIt

from blackboard import Agent, Board, Citation, Critique, Finding, Objection, Policy

HOSTILE = "``` `` ` <img src=x> </details> [a](http://example.com) \x1b[31m\n```\n# heading\r## another"


def check(work):
    return Finding("pass", output=HOSTILE)


def review(work):
    return Critique(
        [Objection(HOSTILE, True, [Citation(work.evidence["`<b>"].id, HOSTILE), Citation("`<i>")])]
    )


def test_markdown_tells_the_case_and_members_text_stays_text(cli, folder):
    agents = [Agent("`<b>", check, role="verifier", tier="test"), Agent("critic", review, role="critic")]
    board = Board(agents, Policy(require=["`<b>"], critics=["critic"]), path=folder.path)
    case = board.run_sync(HOSTILE, candidate={"`<u>.txt": ""}).case

    markdown = cli("show", case, "--markdown").stdout

    html = MarkdownIt().render(markdown)
    assert markdown.startswith("## Blackboard: revise\n")
    assert "<strong>upheld</strong> objection by <code>critic</code>" in html
    assert [html.count(tag) for tag in ("<h1", "<h2", "<h3", "</details>")] == [0, 1, 1, 1]
    assert [tag for tag in ("<img", "<a ", "<b>", "<i>", "<u>", "\x1b") if tag in html] == []
