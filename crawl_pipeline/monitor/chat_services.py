"""What the chat services that refuse or drop our own JSON are sent instead. A webhook's address tells which it is."""

import re
from typing import Any

#: In UTF-16 units. Discord takes 2,000, which is the least of them.
MAX_LENGTH = 1900

_DISCORD = re.compile(r"([\w-]+\.)?discord(app)?\.com/api/(v\d+/)?webhooks/[^/]+/[^/]+/?")
_GOOGLE_CHAT = re.compile(r"chat\.googleapis\.com/.*")
_TEAMS_CONNECTOR = re.compile(r"([^/]+\.webhook|outlook)\.office(365)?\.(com|us)/.*")
_TEAMS_WORKFLOW = re.compile(r"[^/]+\.(logic\.azure|api\.powerplatform)\.(com|us)/.*")

# Neither service has a full set of escapes. These could end a code block, or make a mention or a link inside one.
_LOOKALIKES = str.maketrans("`<>", "'\u2039\u203a")


def body_for(address: str, text: str, usual: dict[str, Any]) -> dict[str, Any]:
    """Returns the JSON that shows `text` as plain text at `address`, a host and a path, or else the `usual` JSON."""
    units = text.encode("utf-16-le", "replace")
    text = units[: 2 * MAX_LENGTH].decode("utf-16-le", "ignore") + ("…" if len(units) > 2 * MAX_LENGTH else "")
    code_block = f"```\n{text.translate(_LOOKALIKES)}\n```"
    if _DISCORD.fullmatch(address):
        return {"content": code_block, "allowed_mentions": {"parse": []}}
    if _GOOGLE_CHAT.fullmatch(address):
        return {"text": code_block}
    if _TEAMS_CONNECTOR.fullmatch(address):
        return _adaptive_card(text)
    if _TEAMS_WORKFLOW.fullmatch(address):
        return usual | _adaptive_card(text)  # a flow of the user's own has the same address, and may read our fields
    return usual


def _adaptive_card(text: str) -> dict[str, Any]:
    # A TextBlock would be read as Markdown, and a TextRun is not.
    block = {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text}]}
    card = {"type": "AdaptiveCard", "version": "1.2", "body": [block]}
    return {
        "type": "message",
        "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}],
    }
