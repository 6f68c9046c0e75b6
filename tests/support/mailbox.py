"""A real SMTP server on loopback."""

import contextlib
import email
import email.policy

from aiosmtpd.controller import Controller

from ledgerflow.stack.servers import free_port


class Mailbox:
    def __init__(self):
        self.port = free_port()
        self.messages = []
        self.refusal = None  # The reply to give in place of accepting a message.

    def url(self, to="team"):
        return f"mailto://127.0.0.1:{self.port}?from=flows@example.com&to={to}@example.com"

    def of(self, to="team"):
        """The subject and the plain text of each message to this recipient."""
        return [
            (one["subject"], one.get_body(["plain"]).get_content().replace("\r\n", "\n"))
            for one in self.messages
            if f"{to}@example.com" in one["to"]
        ]

    async def handle_DATA(self, server, session, envelope):
        if self.refusal:
            return self.refusal
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@contextlib.contextmanager
def smtp_server():
    mailbox = Mailbox()
    controller = Controller(mailbox, hostname="127.0.0.1", port=mailbox.port, server_hostname="localhost")
    controller.start()
    try:
        yield mailbox
    finally:
        controller.stop()
