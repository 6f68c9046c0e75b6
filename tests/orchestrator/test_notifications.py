"""Notifications, sent to a real SMTP server and to stand-ins for chat services, all on loopback."""

import json
import logging
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import apprise
import pytest
import trustme

from ledgerflow import InvalidInput, Workflow, approval, each, escalate
from ledgerflow.models.stores import channels
from ledgerflow.orchestrator.beat import notifications
from ledgerflow.orchestrator.beat.webhooks import PAUSES, WebhookSender
from tests.apps import stale, values
from tests.support.cluster import cluster, until
from tests.support.command import Command
from tests.support.mailbox import smtp_server

SITE = "https://flows.example.com"
CUSTOMER = {"customer": "Private Person"}
TOKEN = "s3cr3tT0k3n"


@pytest.fixture(autouse=True)
def public_url(monkeypatch):
    monkeypatch.setenv("LEDGERFLOW_PUBLIC_URL", f"{SITE}/")


@pytest.fixture
def mailbox():
    with smtp_server() as mailbox:
        yield mailbox


@pytest.fixture
def chat():
    """Accepts any POST with its `status`, and keeps the bodies in `posts`."""

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(b"ok" if "slack" in self.path else b'{"code": 0, "errcode": 0}')

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.posts, server.status, server.host = [], 200, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def send(kit):
    for channel in kit.client.ops.channels():
        notifications.notify(kit.ledger.db, channel["name"], PAUSES)


def end_pauses(kit):
    kit.ledger.db.query("UPDATE ledgerflow.webhooks SET quiet_until = now()")


def request(kit, name="refund", **options):
    steps = [stale.draft, approval("check", of="draft", **options)]
    return kit.run(Workflow(name, input=stale.Refund, steps=steps), CUSTOMER)


def link(run):
    return f"{SITE}/approvals/{run.approvals()[0].id}"


@pytest.mark.parametrize(
    ("language", "title"), [("en", "refund: check needs a decision"), ("zh", "refund：check 等待处理")]
)
def test_a_lone_request_goes_out_at_once_with_its_link_and_none_of_its_data(kit, mailbox, language, title):
    kit.client.ops.add_channel("mail", mailbox.url(), language=language)
    run = request(kit)
    send(kit)
    assert [(subject, body.strip()) for subject, body in mailbox.of()] == [(title, f"{title}\n{link(run)}")]
    assert not any(b"Private" in (part.get_payload(decode=True) or b"") for part in mailbox.messages[0].walk())
    assert kit.client.ops.channels()[0]["pending"] == 0


@pytest.mark.parametrize("number", [25, pytest.param(1000, marks=pytest.mark.slow)])
def test_many_requests_make_one_digest_however_many_beats_there_are(kit, mailbox, number):
    kit.client.ops.add_channel("mail", mailbox.url())
    steps = [each("all", over="customers", item="customer", limit=number, do=[approval("check", of="customer")])]
    kit.run(Workflow("refunds", input=stale.Refunds, steps=steps), {"customers": ["Private"] * number})
    with ThreadPoolExecutor() as beats:
        list(beats.map(send, [kit] * 4))
    ((subject, body),) = mailbox.of()
    assert subject == f"Requests that need a decision: {number:,}"
    assert body.splitlines()[1:] == [f"- refunds: {number:,}", f"{SITE}/inbox"]


def test_pauses_grow_while_requests_keep_coming_and_start_again_after_a_lull(kit, mailbox):
    kit.client.ops.add_channel("mail", mailbox.url())

    def pause_after(runs):
        send(kit)
        assert all(link(run) in mailbox.of()[-1][1] for run in runs)
        return kit.ledger.db.query("SELECT pause FROM ledgerflow.webhooks")[0][0]

    pauses = [pause_after([request(kit)])]
    for sent in range(1, 7):
        runs = [request(kit), request(kit)]
        send(kit)
        assert len(mailbox.messages) == sent
        end_pauses(kit)
        pauses.append(pause_after(runs))
    end_pauses(kit)
    assert [*pauses, pause_after([request(kit)])] == [10, 20, 40, 80, 160, 300, 300, 10]


def test_an_edit_is_announced_if_it_voids_a_vote_and_not_if_it_is_refused(kit, mailbox):
    kit.client.ops.add_channel("mail", mailbox.url())
    steps = [values.proposal, approval("review", required=3)]
    run = kit.run(Workflow("payment", input=values.Payment, steps=steps), {"amount": 5})

    def edit(by, amount):
        run.approve(by=by, value={**run.approvals()[0].subject, "amount": amount})

    def messages():
        end_pauses(kit)
        send(kit)
        return len(mailbox.messages)

    assert messages() == 1
    with pytest.raises(InvalidInput):
        edit("ana", 13)
    edit("ana", 6)
    assert messages() == 1
    edit("ben", 7)
    assert messages() == 2
    assert link(run) in mailbox.of()[-1][1]


def test_a_group_hears_only_of_what_it_may_decide(kit, mailbox):
    for group in ("finance", "legal"):
        kit.client.ops.add_channel(group, mailbox.url(group), groups=[group])
    kit.client.ops.add_channel("all", mailbox.url("all"))
    request(kit, "plain", approvers=["finance", "bo"])
    request(kit, "prefixed", approvers=["group:finance"])
    request(kit, "open")
    request(kit, "late", approvers=["bo"], timeout=60, on_timeout=escalate(["legal"]))
    kit.run(stale.payment)
    kit.advance(61)
    send(kit)

    def heard(to):
        return [entry.partition(":")[0] for entry in mailbox.of(to)[0][1].strip().split("\n\n")]

    assert heard("finance") == ["plain", "prefixed", "open"]
    assert heard("legal") == ["open", "late"]
    assert heard("all") == ["plain", "prefixed", "open", "late", "payment"]


def test_a_request_that_comes_while_a_message_is_being_made_stays_with_its_group(kit, mailbox, monkeypatch):
    kit.client.ops.add_channel("legal", mailbox.url(), groups=["legal"])
    request(kit, "contract", approvers=["legal"])
    lock = channels._lock_channel

    def arrive():
        request(kit, "salaries", approvers=["board"])
        kit.ledger.db.query("UPDATE ledgerflow.deliveries SET due_at = due_at - interval '1 minute'")
        return lock()

    monkeypatch.setattr(channels, "_lock_channel", arrive)
    send(kit)
    assert mailbox.of()[0][1].splitlines()[::3] == ["contract: check needs a decision"]


def test_a_reminder_has_the_link_and_a_decided_request_is_not_told_of(kit, mailbox):
    kit.client.ops.add_channel("mail", mailbox.url())
    request(kit, "decided").approvals()[0].approve(by="ana")
    send(kit)
    assert (mailbox.messages, kit.client.ops.channels()[0]["pending"]) == ([], 0)
    run = request(kit, remind_every=60)
    kit.advance(61)
    send(kit)
    assert mailbox.of()[0][1].splitlines() == ["refund: check still needs a decision", link(run)]


def test_without_a_public_url_a_failure_names_the_run_but_not_the_error(kit, mailbox, monkeypatch):
    monkeypatch.delenv("LEDGERFLOW_PUBLIC_URL")
    kit.client.ops.add_channel("mail", mailbox.url(), ["failed"])
    request(kit)
    run = kit.run(Workflow("broken", steps=[stale.confirm]))
    send(kit)
    assert mailbox.of()[0][1].splitlines() == ["broken: a run has failed", f"Run {run.id}"]


def test_a_refused_message_is_kept_given_up_and_sent_again(kit, mailbox):
    ops = kit.client.ops
    ops.add_channel("mail", mailbox.url())
    mailbox.refusal = "451 Try later"
    run = request(kit)
    for counts in ((1, 0), (0, 1)):
        end_pauses(kit)
        notifications.notify(kit.ledger.db, "mail", [0])
        assert [(one["pending"], one["failed"], bool(one["error"])) for one in ops.channels()] == [(*counts, True)]
    mailbox.refusal = None
    assert ops.resend_webhook("mail") == 1
    end_pauses(kit)
    send(kit)
    assert link(run) in mailbox.of()[0][1]


@pytest.mark.parametrize(
    ("url", "attribute"),
    [
        (f"slack://T1JJ3T3L2/A1BRTD4JD/{TOKEN}", "webhook_url"),
        (f"feishu://{TOKEN}", "notify_url"),
        (f"dingtalk://{TOKEN}", "notify_url"),
    ],
)
def test_chat_services_get_the_link_and_their_urls_stay_secret(kit, chat, monkeypatch, caplog, url, attribute):
    # These services' hosts are constants of Apprise's.
    monkeypatch.setattr(type(apprise.Apprise.instantiate(url)), attribute, f"http://{chat.host}/{url[:5]}")
    caplog.set_level(logging.DEBUG, "ledgerflow")
    command = Command(kit.ledger.db.url)
    command("notify", "add", "chat", "-", input=f"{url}\n")
    run = request(kit)
    chat.status = 403
    send(kit)
    said = [command("notify", "test", "chat", code=1), command("notify", "list"), command("webhook", "failed")]
    assert all("403" in one.output and TOKEN not in one.output for one in said)
    assert "403" in caplog.text and TOKEN not in caplog.text
    chat.status = 200
    command("notify", "resend", "chat")
    end_pauses(kit)
    send(kit)
    assert link(run) in json.dumps(chat.posts[-1]) and "Private" not in json.dumps(chat.posts)
    assert command.json("notify", "list")[0]["pending"] == 0


def test_a_test_message_says_why_a_login_failed_but_not_the_password(kit, mailbox):
    kit.client.ops.add_channel("mail", mailbox.url().replace("://", f"://bo:{TOKEN}@") + "&mode=insecure")
    said = Command(kit.ledger.db.url)("notify", "test", "mail", code=1).output
    assert "AUTH" in said and TOKEN not in said


def test_teams_gets_the_link(kit, chat):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    accept = chat.get_request
    chat.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), ("127.0.0.1", 0))
    kit.client.ops.add_channel("teams", f"workflows://{chat.host}/workflowid/{TOKEN}?verify=no")
    run = request(kit)
    with pytest.warns(match="Unverified HTTPS"):
        send(kit)
    assert f"]({link(run)})" in json.dumps(chat.posts)


def test_webhooks_get_the_link_too(kit, chat):
    kit.client.ops.add_webhook("crm", f"http://{chat.host}/hook")
    waiting, failed = request(kit), kit.run(Workflow("broken", steps=[stale.confirm]))
    WebhookSender(kit.ledger.db).sweep()
    until(lambda: kit.client.ops.webhooks()[0]["pending"] == 0)
    assert {post["data"]["link"] for post in chat.posts} == {link(waiting), f"{SITE}/runs/{failed.id}"}


def test_the_commands_keep_channels_apart_from_webhooks(kit, mailbox):
    command = Command(kit.ledger.db.url)
    command("notify", "add", "mail", mailbox.url(), "--topic", "needs_person", "--group", "财务", "--language", "zh")
    command("notify", "test", "mail")
    assert mailbox.of()[0][0] == "通知渠道 mail 的测试消息"
    assert [(one["service"], one["groups"]) for one in command.json("notify", "list")] == [("E-Mail", ["财务"])]
    assert command.json("webhook", "list") == []
    command("webhook", "remove", "mail", code=5)
    command("notify", "add", "mail", mailbox.url(), code=6)
    assert "Did you mean 'mail'?" in command("notify", "test", "mial", code=5).output
    command("notify", "remove", "mail")
    assert command.json("notify", "list") == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"url": f"nosuch://{TOKEN}"}, "Apprise cannot use this URL"),
        ({"url": f"slack://{TOKEN}\0"}, "Apprise cannot use this URL"),
        ({"topics": ["faild"]}, "Did you mean 'failed'"),
        ({"topics": ["failed"], "groups": ["finance"]}, "needs the topic needs_person"),
        ({"groups": [""]}, "A group's name"),
        ({"language": "fr"}, "en, zh"),
    ],
)
def test_a_bad_channel_is_refused_without_quoting_its_url(kit, options, words):
    with pytest.raises(InvalidInput, match=words) as refusal:
        kit.client.ops.add_channel(**{"name": "chat", "url": "json://127.0.0.1/never-called", **options})
    assert TOKEN not in str(refusal.value)


@pytest.mark.slow
def test_the_beat_sends_notifications(mailbox):
    with cluster("tests.apps.stale", "worker", "orchestrator", "beat", lease=15) as engine:
        engine.client.ops.add_channel("mail", mailbox.url())
        run = engine.client.start("refund", CUSTOMER)
        assert until(mailbox.of)[0][1].splitlines()[1] == link(run)
