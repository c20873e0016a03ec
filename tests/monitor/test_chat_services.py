import json
import re

import pytest

from crawl_pipeline.monitor import chat_services
from crawl_pipeline.monitor.alerts import post_alert
from crawl_pipeline.monitor.chat_services import body_for
from crawl_pipeline.monitor.timeline import Alert, AlertKind

USUAL = {"text": "usual", "kind": "paused"}
FOREIGN = "``` @everyone <users/all> [a](http://a.test) *b*"
DISCORD, GOOGLE = "discord.com/api/webhooks/1/token", "chat.googleapis.com/v1/spaces/A/messages"
CONNECTORS = ["lab.webhook.office.com/webhookb2/a@b/IncomingWebhook/c/d", "outlook.office.com/webhook/a"]
WORKFLOWS = [
    "prod-1.westeurope.logic.azure.com/workflows/a/triggers/manual/paths/invoke",
    "a.b.environment.api.powerplatform.com/powerautomate/automations/direct/workflows/c/triggers/manual/paths/invoke",
]


def is_one_code_block(text):
    return re.fullmatch(r"```\n[^`<>]+\n```", text)


@pytest.mark.parametrize("address", [DISCORD, "ptb.discordapp.com/api/v10/webhooks/1/token/"])
def test_discord_gets_content_that_mentions_nobody(address):
    body = body_for(address, FOREIGN, USUAL)
    assert is_one_code_block(body.pop("content")) and body == {"allowed_mentions": {"parse": []}}


def test_google_chat_gets_no_field_that_it_does_not_know():
    body = body_for(GOOGLE, FOREIGN, USUAL)
    assert list(body) == ["text"] and is_one_code_block(body["text"])


@pytest.mark.parametrize("address", CONNECTORS + WORKFLOWS)
def test_teams_gets_a_card_without_markdown_and_a_workflow_our_fields_too(address):
    body = body_for(address, FOREIGN, USUAL)
    (attachment,) = body.pop("attachments")
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert attachment["content"]["body"][0]["inlines"] == [{"type": "TextRun", "text": FOREIGN}]
    assert body == {"type": "message"} | (USUAL if address in WORKFLOWS else {})


@pytest.mark.parametrize("character", ["a", "\0", "😀", "\udc80"], ids=ascii)
def test_a_long_alert_is_cut_to_what_each_takes(character):
    text = "x" + character * 50_000
    content = body_for(DISCORD, text, USUAL)["content"]
    assert len(content.encode("utf-16-le")) <= 2 * 2000 and content.endswith("…\n```")
    assert all(len(json.dumps(body_for(address, text, {}))) < 28_000 for address in (GOOGLE, *CONNECTORS, *WORKFLOWS))


@pytest.mark.parametrize(
    "address", ["hooks.slack.com/services/a", f"{DISCORD}/slack", f"not{DISCORD}", f"a.test/{WORKFLOWS[0]}"]
)
def test_other_addresses_get_the_usual_form(address):
    assert body_for(address, FOREIGN, USUAL) == USUAL


def test_an_alert_is_posted_in_the_form_of_its_address(study, hook, monkeypatch):
    monkeypatch.setattr(chat_services, "_GOOGLE_CHAT", re.compile(r"127\.0\.0\.1/hook/s3cret"))
    settings = study([], monitoring={"webhook": f"{hook.url}?key=1"}).context().study
    assert post_alert(settings, "w1", Alert(AlertKind.PAUSED, 3, 0, "A & B")) is None
    assert hook.posts == [{"text": "```\ntrial, wave w1, shard 3: Alert (paused): A & B\n```"}]
