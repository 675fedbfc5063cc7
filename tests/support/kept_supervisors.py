"""Keeps supervisors from one test to the next, as a session that stays open would.

Loading the SDKs is most of what a short test costs.
"""

from collections import OrderedDict
from dataclasses import replace

from ray_trackers.pipeline import messages
from ray_trackers.pipeline.client.link import Link

_MOST = 6
_join = Link.join


class _IdleSession:
    def __init__(self, like):
        self.setup, self.needs = replace(like.setup, sinks=[]), frozenset()

    def send_touched(self, *_):
        pass

    on_message = on_new_supervisor = on_no_supervisor = send_touched


class KeptSupervisors:
    def __init__(self):
        self._numbers = OrderedDict()

    def join(self, session):
        link, number = _join(session)
        if link not in self._numbers:
            with link.changed:
                self._numbers[link] = link._add(_IdleSession(session))
        self._numbers.move_to_end(link)
        self.release(but=_MOST)
        return link, number

    def release(self, but=0):
        while len(self._numbers) > but:
            link, number = self._numbers.popitem(last=False)
            link.leave(number, messages.Stop())
