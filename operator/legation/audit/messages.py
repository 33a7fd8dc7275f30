"""The words of a notification, and its delivery through Apprise."""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

from legation.api.text import printable
from legation.audit.notices import Notice, NoticeType
from legation.errors import Failure

_TITLES = {
    NoticeType.APPROVAL_WAITING: ("An approval is waiting", "{} approvals are waiting"),
    NoticeType.RUN_FAILED: ("A run has failed", "{} runs have failed"),
    NoticeType.CHANGE_FAILED: ("A change has failed", "{} changes have failed"),
    NoticeType.ROLLOUT_HALTED: ("A rollout has stopped", "{} rollouts have stopped"),
    NoticeType.HOST_IN_ERROR: ("A host is in Error", "{} hosts are in Error"),
    NoticeType.AGENT_SILENT: ("An agent has gone silent", "{} agents have gone silent"),
    NoticeType.EXPIRY_NEAR: ("A credential nears its end", "{} credentials near their end"),
}
_PAGES = {"AgentRun": "run", "ClusterChange": "change", "AgentHost": "host", "AgentTrust": "identity"}
_NAMED = 10
_TEXT_LIMIT = 600
_SECONDS = 20


@dataclass(frozen=True, slots=True)
class Item:
    """A notice that holds now, with its object."""

    notice: Notice
    kind: str
    namespace: str
    name: str
    uid: str
    labels: Mapping[str, str]

    @property
    def subject(self) -> str:
        return f"{self.kind} {'/'.join(filter(None, (self.namespace, self.name)))}"


@dataclass(frozen=True)
class Message:
    title: str
    """It holds nobody's words, since some services take markup there whatever the body's format."""
    body: str
    is_failure: bool


def compose(items: Sequence[Item], console_url: str) -> Message:
    """One message for items of one type: the whole story of one, or a summary of several."""
    first, type = items[0], items[0].notice.type
    if len(items) == 1:
        title, lines = _TITLES[type][0], [f"{first.subject}: {_as_text(first.notice.text)}"]
        page = _PAGES.get(first.kind, first.kind.lower())
        link = f"{first.namespace or '-'}/{page}?{urlencode({'namespace': first.namespace, 'name': first.name})}"
    else:
        title, link = _TITLES[type][1].format(len(items)), "-/fleet"
        lines = [item.subject for item in items[:_NAMED]]
        if len(items) > _NAMED:
            places = Counter(item.namespace for item in items).most_common(_NAMED)
            counts = ", ".join(f"{count} in {namespace}" for namespace, count in places)
            lines.append(f"and {len(items) - _NAMED} more ({counts}); see `legation status -A`")
    lines += [f"{console_url}/{link}"] if console_url else []
    is_warning = type in (NoticeType.APPROVAL_WAITING, NoticeType.EXPIRY_NEAR)
    return Message(f"Legation: {title}", "\n".join(lines), not is_warning)


def _as_text(text: str) -> str:
    """On one line, so that it cannot pose as ours. Apprise escapes markup, but a chat pings `@all` in any text."""
    return re.sub(r"(?<!\w)@", "@\u200b", printable(text[:_TEXT_LIMIT]))


async def deliver(url: str, message: Message) -> None:
    """Raises Failure, in words that never hold the URL: it is the destination's credential."""
    await asyncio.to_thread(_deliver, url, message)


def _deliver(url: str, message: Message) -> None:
    import apprise  # with its services it takes some 20 MB, which a hub that notifies nobody is spared

    logging.getLogger("apprise").disabled = True  # it logs a URL that it cannot parse
    sender = apprise.Apprise(asset=apprise.AppriseAsset(app_id="Legation", app_desc="Legation", image_url_mask=""))
    if not sender.add(url):
        raise Failure("Apprise does not take its URL")
    level = apprise.NotifyType.FAILURE if message.is_failure else apprise.NotifyType.WARNING
    if not sender.notify(message.body, message.title, level, apprise.NotifyFormat.TEXT, timeout=_SECONDS):
        raise Failure("its service cannot be reached, or has refused the message")
